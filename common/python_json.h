// JSON as Python writes it, with the bare words Infinity, -Infinity and NaN.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/json_fwd.h"

namespace kvstress {

// In a data set NaN is how pandas marks a missing value. In settings it must not mean the default.
enum class NanIs { kText, kNull };

// Puts those words in quotes. They then stop only a reader that wants a number from them.
std::string quote_non_finite(std::string text, NanIs nan);

// Python writes half a surrogate pair, as of an emoji that a cap has cut, where JSON's readers want
// a whole one. It becomes U+FFFD, in as many bytes.
std::string replace_lone_surrogates(std::string text);

// For a model's files.
Json read_python_json_file(const std::filesystem::path& path);

// Just past the string that opens before `at`; past the text's end if it is not closed.
size_t end_of_json_string(std::string_view text, size_t at);

}  // namespace kvstress
