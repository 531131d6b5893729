#include "tokenizer/steps.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  const auto is_word_at = [&](size_t at) {
    return is_word_character(decode_utf8(text.substr(at)).value);
  };
  return (begin > 0 && is_word_at(floor_character(text, begin - 1))) ||
         (end < text.size() && is_word_at(end));
}

constexpr const char* kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// GPT-2's printable stand-ins for bytes: visible Latin-1 stays, and the rest take 256 upward.
struct ByteAlphabet {
  std::array<char32_t, 256> letter_of{};
  std::array<int, 512> byte_of{};

  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    char32_t next = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      letter_of[byte] = visible ? static_cast<char32_t>(byte) : next++;
      byte_of[letter_of[byte]] = byte;
    }
  }
};
constexpr ByteAlphabet kAlphabet;

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

bool prepends_at(PrependScheme scheme, Place place) {
  if (scheme == PrependScheme::kAlways) return place != Place::kSeam;
  return scheme == PrependScheme::kFirst && place == Place::kInputStart;
}

std::string replace_matches(std::string_view text, const Pattern& pattern,
                            std::string_view content) {
  std::string result;
  size_t copied = 0;
  for (const Match match : pattern(text)) {
    result.append(text, copied, match.begin - copied).append(content);
    copied = match.end;
  }
  return result.append(text, copied);
}

PreTokenizer prefix_pre_tokenizer(std::string prefix, PrependScheme scheme) {
  return [prefix = std::move(prefix), scheme](std::string_view text, Place place,
                                              const PieceSink& next) {
    if (!prepends_at(scheme, place) || text.starts_with(prefix)) return next(text, place);
    next(prefix + std::string(text), place);
  };
}

bool joins_previous(SplitBehavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return matched && !previous_matched;
    case SplitBehavior::kMergedWithNext:
      return previous_matched && !matched;
    case SplitBehavior::kContiguous:
      return matched == previous_matched;
    default:
      return false;
  }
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

Normalizer unicode_normalizer(NormalForm form) {
  return [form](const TracedText& text, Place /*place*/) {
    // Nothing combines across the start of an ASCII character, so only the stretches between them
    // need the library, and the origins of all other bytes stay exact.
    const std::string_view bytes = text.bytes();
    TracedText result;
    size_t copied = 0;
    for (size_t end = 0; end < bytes.size(); ++end) {
      if (is_ascii(bytes[end])) continue;
      const size_t begin = end == 0 ? 0 : end - 1;
      while (end < bytes.size() && !is_ascii(bytes[end])) ++end;
      const std::string_view stretch = bytes.substr(begin, end - begin);
      const std::string normal = to_normal_form(stretch, form);
      if (normal == stretch) continue;
      const size_t same = normal[0] == stretch[0] && is_ascii(normal[0]) ? 1 : 0;
      result.append(text, copied, begin + same);
      result.append(std::string_view(normal).substr(same), text.origin_of(begin, end));
      copied = end;
    }
    result.append(text, copied, text.size());
    return result;
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const TracedText& text,
                                                                      Place /*place*/) {
    TracedText result;
    size_t copied = 0;
    for (const Match match : pattern(text.bytes())) {
      result.append(text, copied, match.begin);
      result.append(content, text.origin_of(match.begin, match.end));
      copied = match.end;
    }
    result.append(text, copied, text.size());
    return result;
  };
}

Normalizer prepend_normalizer(std::string prefix, PrependScheme scheme) {
  return [prefix = std::move(prefix), scheme](const TracedText& text, Place place) {
    TracedText result(prepends_at(scheme, place) && !text.empty() ? prefix : "");
    result.append(text);
    return result;
  };
}

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](std::string_view text, Place place,
                                                          const PieceSink& next) {
    Match piece{0, 0};
    bool previous_matched = false;
    const auto hand_on = [&] {
      const bool removed = behavior == SplitBehavior::kRemoved && previous_matched;
      if (removed || piece.begin == piece.end) return;
      next(text.substr(piece.begin, piece.end - piece.begin),
           piece.begin == 0 ? place : Place::kInside);
    };
    const auto extend_to = [&](size_t end, bool matched) {
      if (!joins_previous(behavior, previous_matched, matched)) {
        hand_on();
        piece.begin = piece.end;
      }
      piece.end = end;
      previous_matched = matched;
    };
    for (const Match match : pattern(text)) {
      if (match.begin > piece.end) extend_to(match.begin, invert);
      extend_to(match.end, !invert);
    }
    if (text.size() > piece.end) extend_to(text.size(), invert);
    hand_on();
  };
}

std::vector<PreTokenizer> byte_level_pre_tokenizers(bool add_prefix_space, bool use_regex) {
  std::vector<PreTokenizer> steps;
  if (add_prefix_space) steps.push_back(prefix_pre_tokenizer(" ", PrependScheme::kAlways));
  if (use_regex) {
    steps.push_back(
        split_pre_tokenizer(regex_pattern(kByteLevelPattern), SplitBehavior::kIsolated));
  }
  steps.emplace_back([](std::string_view text, Place place, const PieceSink& next) {
    std::string letters;
    for (const unsigned char byte : text) append_utf8(letters, kAlphabet.letter_of[byte]);
    next(letters, place);
  });
  return steps;
}

std::vector<PreTokenizer> metaspace_pre_tokenizers(const std::string& mark, PrependScheme scheme,
                                                   bool split) {
  std::vector<PreTokenizer> steps;
  steps.emplace_back([mark, space = literal_pattern(" ")](std::string_view text, Place place,
                                                          const PieceSink& next) {
    next(replace_matches(text, space, mark), place);
  });
  steps.push_back(prefix_pre_tokenizer(mark, scheme));
  if (split) {
    steps.push_back(split_pre_tokenizer(literal_pattern(mark), SplitBehavior::kMergedWithNext));
  }
  return steps;
}

bool tokens_stay_within_words(const std::vector<std::string>& tokens) {
  if (!holds(tokens, kSpaceMark)) return false;
  return std::ranges::all_of(tokens, [](std::string_view token) {
    while (token.starts_with(kSpaceMark)) token.remove_prefix(kSpaceMark.size());
    return token.find(kSpaceMark) == std::string_view::npos;
  });
}

PreTokenizer word_pre_tokenizer() {
  return [](std::string_view text, Place place, const PieceSink& next) {
    while (!text.empty()) {
      size_t letters = 0;
      while (text.substr(letters).starts_with(kSpaceMark)) letters += kSpaceMark.size();
      const std::string_view word = text.substr(0, text.find(kSpaceMark, letters));
      next(word, std::exchange(place, Place::kInside));
      text.remove_prefix(word.size());
    }
  };
}

Decoder byte_level_decoder() {
  return [](const std::string& token) {
    std::string bytes;
    for (std::string_view rest = token; !rest.empty();) {
      const CodePoint c = decode_utf8(rest);
      // An added token is written in plain text.
      if (c.value >= kAlphabet.byte_of.size() || kAlphabet.byte_of[c.value] < 0) return token;
      bytes += static_cast<char>(kAlphabet.byte_of[c.value]);
      rest.remove_prefix(c.bytes);
    }
    return bytes;
  };
}

Decoder byte_fallback_decoder() {
  return [](const std::string& token) {
    if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return token;
    unsigned char byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return token;
    return std::string(1, static_cast<char>(byte));
  };
}

Decoder replace_decoder(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const std::string& token) {
    return replace_matches(token, pattern, content);
  };
}

}  // namespace kvstress
