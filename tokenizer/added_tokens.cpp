#include "tokenizer/added_tokens.h"

#include <algorithm>

#include "common/text.h"
#include "common/unicode.h"

namespace kvstress {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  const auto is_word_at = [&](size_t at) {
    return is_word_character(decode_utf8(text.substr(at)).value);
  };
  return (begin > 0 && is_word_at(floor_character(text, begin - 1))) ||
         (end < text.size() && is_word_at(end));
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::stable_sort(tokens_.begin(), tokens_.end(),
                   [](const AddedToken& a, const AddedToken& b) { return a.content < b.content; });
  for (const AddedToken& token : tokens_) {
    is_first_byte_[static_cast<unsigned char>(token.content[0])] = true;
  }
}

const AddedToken* AddedTokenMatcher::longest_at(const TracedText& text, size_t begin) const {
  const AddedToken* longest = nullptr;
  auto first = tokens_.begin();
  auto last = tokens_.end();
  // [first, last) holds the tokens that are longer than `depth` and match that far.
  for (size_t depth = 0; first != last && begin + depth < text.size(); ++depth) {
    const auto byte = static_cast<unsigned char>(text.bytes()[begin + depth]);
    const auto byte_of = [&](const AddedToken& token) {
      return static_cast<unsigned char>(token.content[depth]);
    };
    first = std::partition_point(first, last, [&](const auto& t) { return byte_of(t) < byte; });
    last = std::partition_point(first, last, [&](const auto& t) { return byte_of(t) == byte; });
    for (; first != last && first->content.size() == depth + 1; ++first) {
      if (!first->special || text.origin_of(begin, begin + depth + 1) == TextOrigin::kTemplate) {
        longest = &*first;
      }
    }
  }
  return longest;
}

std::vector<AddedTokenMatcher::Segment> AddedTokenMatcher::split(const TracedText& text) const {
  const std::string_view bytes = text.bytes();
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < bytes.size();) {
    const AddedToken* token =
        is_first_byte_[static_cast<unsigned char>(bytes[at])] ? longest_at(text, at) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->content.size();
    if (token->single_word && touches_word(bytes, begin, at)) continue;
    if (token->lstrip) {
      begin = done + start_of_trailing(bytes.substr(done, begin - done), is_unicode_space);
    }
    if (token->rstrip) at += end_of_leading(bytes.substr(at), is_unicode_space);
    if (begin > done) segments.push_back({done, begin, nullptr});
    segments.push_back({begin, at, token});
    done = at;
  }
  if (done < bytes.size()) segments.push_back({done, bytes.size(), nullptr});
  return segments;
}

}  // namespace kvstress
