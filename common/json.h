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

}  // namespace kvstress
