// The readers of the formats, and what they share.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "datasets/data_file.h"
#include "datasets/records.h"

namespace kvstress {

// A data file's bytes after decompression, read piece by piece.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Appends the next piece to `out`. False, with nothing appended, only at the end.
  bool read_into(std::string& out);
  // The next `count` bytes, or all that are left, without consuming them.
  std::string_view peek(size_t count);

 private:
  // Returns how many bytes it wrote: 0 only at the end.
  virtual size_t produce(std::span<char> out) = 0;
  bool append_piece(std::string& out);

  std::string peeked_;
};

// Pipes work too, and "-" is standard input; a zip archive has to be a real file.
std::unique_ptr<ByteSource> open_bytes(const DataFile& file);

// What is known of a file's size without reading it: nothing, so 0, for a pipe or an archive's
// member.
uint64_t least_bytes(const DataFile& file);

// A string that doubles is held twice while it is copied. So a long one is given all the room that
// a line may need, which takes no memory until it is filled. True if that happened in this call.
bool reserve_for_longest_line(std::string& text);

using RecordVisitor = std::function<bool(const Record&)>;

// `first` is the line that `lines` has just returned.
void read_json_records(LineReader& lines, std::string_view first, const RecordVisitor& visit);
void read_table_records(LineReader& lines, std::string_view first,
                        const std::vector<std::string>& columns, const RecordVisitor& visit);

// Every record of a table holds a copy of the names.
constexpr size_t kMaxColumnNameBytes = 1024;

// The form in which columns' names are compared: lower case, without spaces, `_` and `-`.
std::string fold_name(std::string_view name);

// A list or an object as Python, NumPy, R or JSON prints it. Nothing for any other text.
std::optional<Json> parse_printed_value(std::string_view text);
// Whether a text that is not JSON was probably meant as such a value, readable or not.
bool looks_printed(std::string_view text);

enum class ColumnarFormat { kParquet, kArrowFile, kArrowStream };

// By the first 10 bytes. A text could begin with the magic alone, so what follows is checked too.
inline std::optional<ColumnarFormat> columnar_format(std::string_view start) {
  if (start.starts_with("PAR1\x15")) return ColumnarFormat::kParquet;
  if (start.starts_with(std::string_view("ARROW1\0\0", 8))) return ColumnarFormat::kArrowFile;
  if (start.starts_with("\xFF\xFF\xFF\xFF")) return ColumnarFormat::kArrowStream;
  return std::nullopt;
}

// This and has_arrow_support() have weak definitions, which refuse. A program replaces them by
// linking with_arrow.cpp, and the Python package by its calls to pyarrow.
void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                   const RecordVisitor& visit);

}  // namespace kvstress
