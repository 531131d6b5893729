// The one way in and out of JSON text.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include "common/json_fwd.h"

namespace kvstress {

constexpr int kMaxJsonDepth = 128;
constexpr uint64_t kMaxJsonFileBytes = uint64_t{1} << 30;

// Takes time linear in the text. Errors name `source`, the line (counted from `first_line`) and
// the column. A key that an object gives twice, with two values, is refused as ambiguous.
Json parse_json(std::string_view text, std::string_view source, size_t first_line = 1);
Json read_json_file(const std::filesystem::path& path);

// One line, or indented. Invalid UTF-8 becomes U+FFFD, and NaN becomes null.
std::string dump_json(const Json& value, int indent = -1);

// In a data set NaN is how pandas marks a missing value. In settings it must not mean the default.
enum class NanIs { kText, kNull };

// Python writes the bare words Infinity, -Infinity and NaN. This puts them in quotes, and they then
// stop only a reader that wants a number from them.
std::string quote_non_finite(std::string text, NanIs nan);

// Python writes half a surrogate pair, as of an emoji that a cap has cut, where JSON's readers want
// a whole one. It becomes U+FFFD, in as many bytes.
std::string replace_lone_surrogates(std::string text);

// For a model's files, which may hold those words.
Json read_python_json_file(const std::filesystem::path& path);

// Just past the string that opens before `at`; past the text's end if it is not closed.
size_t end_of_json_string(std::string_view text, size_t at);

}  // namespace kvstress
