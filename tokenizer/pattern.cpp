#include "tokenizer/pattern.h"

#include <oniguruma.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <mutex>
#include <optional>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
// Fails once, and then matches nothing.
constexpr std::string_view kRetry = "(?:(*FAIL)|)";

[[noreturn]] void refuse(std::string_view rest) {
  throw Error("a pattern's syntax at \"{}\" is not implemented, as its work cannot be limited",
              replace_invalid_utf8(rest.substr(0, 12)));
}

bool is_one_of(std::string_view text, size_t at, std::string_view bytes) {
  return at < text.size() && bytes.find(text[at]) != std::string_view::npos;
}

size_t skip(std::string_view text, size_t at, std::string_view bytes) {
  return std::min(text.find_first_not_of(bytes, at), text.size());
}

// Each of the following gives the length of what `rest` starts with.

size_t escape_bytes(std::string_view rest) {
  if (rest.size() < 2) refuse(rest);
  if (!is_one_of(rest, 1, kNameLetters) || is_one_of(rest, 1, "sSwWdDhHRNObBAZzGKtnrfvae_")) {
    return 1 + decode_utf8(rest.substr(1)).bytes;
  }
  if (is_one_of(rest, 1, "pPx") && is_one_of(rest, 2, "{")) {
    const size_t close = rest[1] == 'x' ? skip(rest, 3, kHexDigits) : rest.find('}');
    if (is_one_of(rest, close, "}")) return close + 1;
  }
  const size_t digits_end = skip(rest, 2, kHexDigits);
  if (rest[1] == 'u' && digits_end >= 6) return 6;
  // Higher bytes would be parts of one character.
  if (rest[1] == 'x' && digits_end >= 4 && rest[2] < '8') return 4;
  refuse(rest);
}

size_t class_bytes(std::string_view rest) {
  size_t at = 0;
  for (int depth = 0; depth > 0 || at == 0;) {
    if (at >= rest.size()) refuse(rest);
    const std::string_view here = rest.substr(at);
    if (depth > 0 && here.starts_with("[:")) {
      const size_t end = skip(here, is_one_of(here, 2, "^") ? 3 : 2, kNameLetters);
      if (end > std::string_view("[:^xdigit").size() || !here.substr(end).starts_with(":]")) {
        refuse(here);
      }
      at += end + 2;
    } else if (here[0] == '[') {
      ++depth;
      at += is_one_of(here, 1, "^") ? 2 : 1;
      if (is_one_of(rest, at, "]")) ++at;  // In first place it is a member.
    } else if (here[0] == '\\') {
      if (is_one_of(here, 1, "cCM")) refuse(here);
      at += 2;
    } else {
      if (here[0] == ']') --depth;
      ++at;
    }
  }
  return at;
}

// Of `(`, `(?:`, `(?<name>` and the like. Of `(?i)`, all but the closing bracket.
size_t opening_bytes(std::string_view rest) {
  if (!is_one_of(rest, 1, "?*")) return 1;
  if (rest[1] == '*') refuse(rest);
  if (is_one_of(rest, 2, ":=!>")) return 3;
  if (is_one_of(rest, 2, "<")) {
    if (is_one_of(rest, 3, "=!")) return 4;
    if (const size_t end = skip(rest, 3, kNameLetters); is_one_of(rest, end, ">")) return end + 1;
  }
  const size_t end = skip(rest, 2, "imWDSP-");
  if (!is_one_of(rest, end, ":)")) refuse(rest);
  return rest[end] == ':' ? end + 1 : end;
}

// Of all that follow one another, as in `+?` or `{2}*`. A `{` that opens no count is a letter.
size_t quantifier_bytes(std::string_view rest) {
  for (size_t at = 0;; ++at) {
    at = skip(rest, at, "*+?");
    if (!is_one_of(rest, at, "{")) return at;
    size_t end = skip(rest, at + 1, kDigits);
    if (is_one_of(rest, end, ",")) end = skip(rest, end + 1, kDigits);
    if (!is_one_of(rest, end, "}") || skip(rest, at + 1, ",") == end) return at;
    at = end;
  }
}

// Oniguruma limits how often a search fails and retries, but not how far it reads: `(?=a*)a` reads
// the rest of the text at every place, and hardly ever fails. This gives a pattern with the same
// matches, in which each turn of a repetition costs a retry. `expression` must be valid. Throws on
// the rare syntax whose work cannot be counted so, as a back-reference's.
std::string with_counted_repetitions(std::string_view expression) {
  std::string counted;
  std::vector<size_t> open_groups;
  for (std::string_view rest = expression; !rest.empty();) {
    const auto copy = [&](size_t bytes) {
      counted += rest.substr(0, bytes);
      rest.remove_prefix(bytes);
    };
    size_t atom = counted.size();
    if (rest[0] == '(') {
      open_groups.push_back(atom);
      copy(opening_bytes(rest));
      continue;
    }
    if (rest[0] == ')') {
      if (open_groups.empty()) refuse(rest);
      atom = open_groups.back();
      open_groups.pop_back();
    }
    copy(rest[0] == '\\'  ? escape_bytes(rest)
         : rest[0] == '[' ? class_bytes(rest)
                          : decode_utf8(rest).bytes);

    const std::string_view quantifier = rest.substr(0, quantifier_bytes(rest));
    // What a last `+` or `*` reads becomes part of the match, so it is read once. That leaves
    // nearly all of a real tokenizer's pattern as it is, and as fast.
    const bool ends_match = open_groups.empty() && (quantifier == "+" || quantifier == "*") &&
                            (rest.size() == 1 || rest[1] == '|');
    if (!quantifier.empty() && quantifier != "?" && !ends_match) {
      counted.insert(atom, "(?:").append(kRetry).append(")");
    }
    copy(quantifier.size());
  }
  return counted;
}

constexpr size_t kMaxExpressionBytes = 64 << 10;

const OnigUChar* onig_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

std::string onig_message(int code, OnigErrorInfo* info) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), code, info);
  return reinterpret_cast<const char*>(message.data());
}

std::shared_ptr<OnigRegexType> compile(const std::string& expression) {
  // Oniguruma searches from any number of threads, but sets up and compiles from one at a time.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const OnigUChar* begin = onig_bytes(expression.data());
  const int status = onig_new(&regex, begin, begin + expression.size(), ONIG_OPTION_NONE, encoding,
                              ONIG_SYNTAX_DEFAULT, &info);
  if (status != ONIG_NORMAL) {
    throw Error("the pattern \"{}\" is not valid: {}", expression, onig_message(status, &info));
  }
  return {regex, onig_free};
}

// Searches one text, with work in proportion to its length. The library limits only a
// single search and does not tell what one took, so a search that needs more than a little is
// repeated with twice the allowance, which comes out of one budget.
class Searcher {
 public:
  Searcher(OnigRegex regex, std::string_view text)
      : regex_(regex), text_(text), spare_(retries_for(text.size())) {
    if (!region_ || !limits_) throw std::bad_alloc();
    // The library's fixed limit would refuse a long run of spaces.
    onig_set_retry_limit_in_match_of_match_param(limits_.get(), ULONG_MAX);
    const size_t entries = kBaseStackEntries + kStackEntriesPerByte * text.size();
    onig_set_match_stack_limit_size_of_match_param(limits_.get(),
                                                   std::min<size_t>(entries, UINT_MAX));
  }

  std::optional<Match> next_from(size_t at) {
    int found = search(at, kFreeRetries);
    for (size_t retries = 2 * kFreeRetries;
         found == ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER && spare_ > 0; retries *= 2) {
      // If the next attempt could not be twice as long, this is the last, and gets all that is
      // left.
      if (3 * retries > spare_) retries = spare_;
      spare_ -= retries;
      found = search(at, retries);
    }
    if (found == ONIG_MISMATCH) return std::nullopt;
    if (found < 0) {
      OnigErrorInfo none{};
      throw Error("the tokenizer's pattern gave up on this text, at the limit of its work ({})",
                  onig_message(found, &none));
    }
    const Match match{static_cast<size_t>(region_->beg[0]), static_cast<size_t>(region_->end[0])};
    if (match.begin < at || match.begin > match.end) {
      throw Error("the tokenizer's pattern moves the start of a match out of it, with \\K");
    }
    return match;
  }

 private:
  static constexpr size_t kFreeRetries = 512;
  static constexpr size_t kStackEntriesPerByte = 4;
  static constexpr size_t kBaseStackEntries = 1 << 18;

  // Some real patterns group digits from the right, and so are quadratic in a number's length.
  static size_t retries_for(size_t bytes) {
    constexpr size_t kBase = 1 << 18;
    constexpr size_t kPerByte = 32;
    constexpr size_t kLongestNumber = 4096;
    const size_t digits = std::min(bytes, kLongestNumber);
    return kBase + kPerByte * bytes + 2 * digits * digits;
  }

  int search(size_t at, size_t retries) {
    const OnigUChar* begin = onig_bytes(text_.data());
    const OnigUChar* end = begin + text_.size();
    onig_set_retry_limit_in_search_of_match_param(limits_.get(), retries);
    return onig_search_with_param(regex_, begin, end, begin + at, end, region_.get(),
                                  ONIG_OPTION_NONE, limits_.get());
  }

  OnigRegex regex_;
  std::string_view text_;
  size_t spare_;
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region_{
      onig_region_new(), [](OnigRegion* used) { onig_region_free(used, 1); }};
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(),
                                                                     onig_free_match_param};
};

std::vector<Match> search_all(OnigRegex regex, std::string_view text) {
  // A decoder may be given part of a character, past whose end the library would read.
  if (find_invalid_utf8(text)) return {};
  Searcher searcher(regex, text);
  std::vector<Match> matches;
  for (size_t at = 0; at < text.size();) {
    const std::optional<Match> found = searcher.next_from(at);
    if (!found) break;
    const Match match = *found;
    // An empty match counts, unless it touches the one before.
    if (match.end == at && !matches.empty() && matches.back().end == at) {
      at += decode_utf8(text.substr(at)).bytes;
      continue;
    }
    matches.push_back(match);
    at = match.end;
  }
  return matches;
}

}  // namespace

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) throw Error("a pattern is empty");
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Match> matches;
    for (size_t at = find_text(text, literal); at != std::string_view::npos;
         at = find_text(text, literal, at + literal.size())) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Pattern character_pattern(bool (*is_member)(char32_t)) {
  return [is_member](std::string_view text) {
    std::vector<Match> matches;
    for (size_t at = 0; at < text.size();) {
      const CodePoint c = decode_utf8(text.substr(at));
      if (is_member(c.value)) matches.push_back({at, at + c.bytes});
      at += c.bytes;
    }
    return matches;
  };
}

Pattern regex_pattern(const std::string& expression) {
  if (expression.size() > kMaxExpressionBytes) {
    throw Error("a pattern is longer than the limit of {}", format_bytes(kMaxExpressionBytes));
  }
  compile(expression);  // So that an error shows the pattern as it was written.
  return [regex = compile(with_counted_repetitions(expression))](std::string_view text) {
    return search_all(regex.get(), text);
  };
}

}  // namespace kvstress
