// Chooses a data file's reader.
#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"
#include "datasets/records.h"

namespace kvstress {
namespace {

// A pipe can be read only once, and these formats need a real file anyway.
std::optional<ColumnarFormat> columnar_format_of(const DataFile& file) {
  if (!is_file(file.path)) return std::nullopt;
  return file.member.empty() ? columnar_format(open_bytes(file)->peek(10)) : std::nullopt;
}

RecordFormat detect_format(const DataFile& file, std::string_view first_line,
                           const ReadOptions& options) {
  const std::string extension = file.extension();
  const std::string_view start = trim(first_line);
  if (extension == ".csv" || extension == ".tsv") {
    const bool is_json = start.starts_with("{\"") || start.starts_with("[{") || start == "[";
    return is_json ? RecordFormat::kJson : RecordFormat::kTable;
  }
  if (extension == ".lst") return RecordFormat::kList;
  if (start.starts_with('{') || start.starts_with('[') || extension == ".json" ||
      extension == ".jsonl" || extension == ".ndjson") {
    return RecordFormat::kJson;
  }
  const bool is_table = !options.columns.empty() || start.find_first_of(",\t;|") != start.npos;
  return is_table ? RecordFormat::kTable : RecordFormat::kList;
}

void read_list(LineReader& lines, std::string_view first, const RecordVisitor& visit) {
  for (std::optional<std::string_view> line = first; line; line = lines.next_filled()) {
    if (!visit(Record(trim(*line), {.file = lines.name(), .line = lines.line()}))) return;
  }
}

// The records inside `{"data": [...]}` or `{"id1": {...}, "id2": {...}}`. Only the wanted columns
// can tell such a wrapper from a record, so without them, or if it is unclear, it is one record.
std::vector<Record> unwrap(const Record& outer, const std::vector<std::string>& columns) {
  const auto is_record = [&](const Record& value) {
    return value.json().is_object() && std::ranges::any_of(columns, [&](const std::string& column) {
             return value.has(column);
           });
  };
  if (columns.empty() || !outer.json().is_object() || is_record(outer)) return {outer};
  std::vector<Record> values = outer.values();
  if (values.size() > 1 && std::ranges::all_of(values, is_record)) return values;
  std::vector<std::vector<Record>> lists;
  for (const Record& value : values) {
    if (!value.is_list()) continue;
    std::vector<Record> items = value.items();
    if (std::ranges::any_of(items, is_record)) lists.push_back(std::move(items));
  }
  return lists.size() == 1 ? lists[0] : std::vector{outer};
}

// Only a file's sole value can be a wrapper, so a possible one waits until that is known.
void read_json_unwrapped(LineReader& lines, std::string_view first,
                         const std::vector<std::string>& columns, const RecordVisitor& visit) {
  std::optional<Record> held;
  bool is_first = !columns.empty();
  read_json_records(lines, first, [&](const Record& record) {
    if (std::exchange(is_first, false)) {
      held = record;
      return true;
    }
    return (!held || visit(*std::exchange(held, std::nullopt))) && visit(record);
  });
  if (!held) return;
  for (const Record& record : unwrap(*held, columns)) {
    if (!visit(record)) return;
  }
}

void read_text_records(const DataFile& file, const ReadOptions& options,
                       const RecordVisitor& visit) {
  LineReader lines(file);
  const std::optional<std::string_view> first = lines.next_filled();
  if (!first) return;
  const std::string opening = ascii_lower(trim(*first).substr(0, 14));
  if (opening == "<!doctype html" || opening.starts_with("<html")) {
    throw Error("{} is a web page, not data; download the raw file", file.name());
  }
  const RecordFormat format =
      options.format == RecordFormat::kAuto ? detect_format(file, *first, options) : options.format;
  if (format == RecordFormat::kJson) {
    read_json_unwrapped(lines, *first, options.columns, visit);
  } else if (format == RecordFormat::kTable) {
    check_data_text_size(least_bytes(file), file.name());
    read_table_records(lines, *first, options.columns, visit);
  } else {
    read_list(lines, *first, visit);
  }
}

}  // namespace

void for_each_record(const DataFile& file, const std::function<bool(const Record&)>& visit,
                     const ReadOptions& options) {
  bool found = false;
  const RecordVisitor noting = [&](const Record& record) {
    found = true;
    return visit(record);
  };
  if (const std::optional<ColumnarFormat> format = columnar_format_of(file)) {
    read_columnar(file.path, *format, noting);
  } else {
    read_text_records(file, options, noting);
  }
  if (!found) throw Error("{} holds no records", file.name());
}

std::vector<Record> read_records(const DataFile& file, const ReadOptions& options) {
  std::vector<Record> records;
  for_each_record(
      file,
      [&](const Record& record) {
        records.push_back(record);
        return true;
      },
      options);
  return records;
}

[[gnu::weak]] bool has_arrow_support() { return false; }

[[gnu::weak]] void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                                 const RecordVisitor& /*visit*/) {
  const bool is_parquet = format == ColumnarFormat::kParquet;
  throw Error(
      "{} is {} file, and this build has no Apache Arrow to read it. Convert it to JSON Lines (in "
      "Python: datasets.Dataset.{}(FILE).to_json(\"data.jsonl\")), or use the pip package "
      "kvstress[parquet], or build with Arrow as docs/installing.md shows",
      path.string(), is_parquet ? "a Parquet" : "an Arrow",
      is_parquet ? "from_parquet" : "from_file");
}

}  // namespace kvstress
