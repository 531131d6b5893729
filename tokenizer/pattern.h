// Ways to find the places at which text is split or replaced.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

struct Match {
  size_t begin;
  size_t end;
};

// All matches in a text, from the left, not overlapping.
using Pattern = std::function<std::vector<Match>(std::string_view text)>;

Pattern literal_pattern(std::string literal);
// Each member of the class is a match of its own.
Pattern character_pattern(bool (*is_member)(char32_t));
// Oniguruma's syntax, as in `tokenizers`.
Pattern regex_pattern(const std::string& expression);

}  // namespace kvstress
