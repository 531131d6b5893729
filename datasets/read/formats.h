// The readers of the text formats, and what they share.
#pragma once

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

}  // namespace kvstress
