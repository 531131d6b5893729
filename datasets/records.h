// Records of data files: JSON, JSON Lines, CSV, TSV, lists of labels, Parquet and Arrow.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json_fwd.h"
#include "datasets/data_file.h"

namespace kvstress {

// Where a record stands.
struct RecordOrigin {
  std::string file;
  size_t line = 0;           // Where it starts, from 1. In Parquet and Arrow files, the row.
  bool counts_rows = false;  // Whether `line` is a row.
  bool is_table = false;     // Whether it is from CSV or TSV, where every cell is a text.
};

// A record, or a value inside one. Every error names the file, the line and the column. Copies are
// cheap and share the record.
//
// A path is a column's name, or names joined by dots: `question.stem`. A number picks from a list
// (`endings.0`, `endings[0]`), and a name applied to a list picks from each item (`choices.text`).
// Names match exactly or else without regard to letter case, spaces, `_` and `-`. A text that holds
// a list or an object, in JSON or as Python prints it, serves as one: that is how CSV stores them.
class Record {
 public:
  Record(Json value, RecordOrigin origin);

  // Nothing if the column is missing or null.
  std::optional<Record> find(std::string_view path) const;
  bool has(std::string_view path) const { return find(path).has_value(); }
  // Throws if the column is missing or null, and lists the columns that there are.
  Record at(std::string_view path) const;

  // In all of these, the empty path means this value itself.
  // Text exactly as stored. A number or a boolean is spelled out.
  std::string text(std::string_view path = {}) const;
  // 3, 3.0, "3" and " 3 " are all 3.
  int64_t integer(std::string_view path = {}) const;
  double real(std::string_view path = {}) const;
  // true/false, yes/no or 1/0.
  bool flag(std::string_view path = {}) const;
  std::vector<Record> items(std::string_view path = {}) const;
  std::vector<std::string> texts(std::string_view path = {}) const;
  // A table's cell counts if it spells out a list. Elsewhere a text is a text.
  bool is_list(std::string_view path = {}) const;
  // The texts of a list, or the one text. Refuses a cell that may be a list, but cannot be read.
  std::vector<std::string> one_or_more_texts(std::string_view path = {}) const;
  // The names in an object, and their values, in the file's order.
  std::vector<std::string> columns() const;
  std::vector<Record> values() const;

  const Json& json() const { return *value_; }
  const RecordOrigin& origin() const { return *origin_; }
  size_t line() const { return origin_->line; }
  // `dev.jsonl, line 12`, and for a value inside a record `dev.jsonl, line 12, column "label"`.
  std::string place() const;
  // Throws an Error that names the place.
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  Record inner(std::shared_ptr<const Json> value, std::string_view name) const;
  Record opened() const;
  bool is_cell() const;
  std::optional<Record> member(std::string_view name) const;

  std::shared_ptr<const Json> value_;
  std::shared_ptr<const RecordOrigin> origin_;
  std::string path_;
};

enum class RecordFormat {
  kAuto,   // By content, helped by the extension.
  kJson,   // An array of records, one object, or one value after another as in JSON Lines.
  kTable,  // CSV or TSV with a header. Every cell is a text.
  kList,   // One value a line, such as a label: read it with the empty path.
};

struct ReadOptions {
  RecordFormat format = RecordFormat::kAuto;
  // Columns that the records may have; they need not have all. These tell a table's header from a
  // title above it, and find the records inside a JSON wrapper such as {"data": [...]}.
  std::vector<std::string> columns;
};

// Hands over every record in order, until `visit` returns false. Only blank lines and a table's
// title are passed over; anything else that is no record is an error, and so is a file with none.
// JSON Lines are streamed, so stopping early is cheap.
void for_each_record(const DataFile& file, const std::function<bool(const Record&)>& visit,
                     const ReadOptions& options = {});
std::vector<Record> read_records(const DataFile& file, const ReadOptions& options = {});

// Whether this program reads Parquet and Arrow files.
bool has_arrow_support();

}  // namespace kvstress
