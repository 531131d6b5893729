#pragma once

#include <cstring>
#include <string_view>

namespace kvstress {

// As text.find(part, from), but in linear time, also where a long `part` nearly matches everywhere.
inline size_t find_text(std::string_view text, std::string_view part, size_t from = 0) {
  constexpr size_t kShortBytes = 16;
  if (part.size() <= kShortBytes || from >= text.size()) return text.find(part, from);
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace kvstress
