#include "tokenizer/traced_text.h"

namespace kvstress {

TracedText::TracedText(std::string_view bytes, TextOrigin origin) { append(bytes, origin); }

TextOrigin TracedText::origin_of(size_t begin, size_t end) const {
  for (size_t at = begin; at < end; ++at) {
    if (origin_at(at) != TextOrigin::kTemplate) return origin_at(at);
  }
  return TextOrigin::kTemplate;
}

TracedText TracedText::slice(size_t begin, size_t end) const {
  TracedText part;
  part.append(*this, begin, end);
  return part;
}

void TracedText::append(std::string_view bytes, TextOrigin origin) {
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void TracedText::append(const TracedText& other, size_t begin, size_t end) {
  bytes_.append(other.bytes_, begin, end - begin);
  origins_.append(other.origins_, begin, end - begin);
}

}  // namespace kvstress
