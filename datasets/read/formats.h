// The readers of the formats, and what they share.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "datasets/records.h"

namespace kvstress {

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
