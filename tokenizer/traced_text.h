// Text that remembers where each byte came from. A template may trim or rewrite a message, and the
// result still shows which bytes are data and where the question starts.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kvstress {

enum class TextOrigin : char { kTemplate, kData, kContext, kQuestion };

class TracedText {
 public:
  static constexpr size_t kNowhere = std::string::npos;

  TracedText() = default;
  explicit TracedText(std::string_view bytes, TextOrigin origin = TextOrigin::kTemplate);

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  TextOrigin origin_at(size_t offset) const { return static_cast<TextOrigin>(origins_[offset]); }
  // kTemplate only if every byte of the range is the template's.
  TextOrigin origin_of(size_t begin, size_t end) const;
  size_t first_from(TextOrigin origin) const { return origins_.find(static_cast<char>(origin)); }
  size_t last_from(TextOrigin origin) const { return origins_.rfind(static_cast<char>(origin)); }

  TracedText slice(size_t begin, size_t end) const;
  void append(std::string_view bytes, TextOrigin origin = TextOrigin::kTemplate);
  void append(const TracedText& other) { append(other, 0, other.size()); }
  void append(const TracedText& other, size_t begin, size_t end);

 private:
  std::string bytes_;
  std::string origins_;  // One for each byte.
};

}  // namespace kvstress
