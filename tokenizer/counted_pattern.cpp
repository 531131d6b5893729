#include "tokenizer/counted_pattern.h"

#include <algorithm>
#include <vector>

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

}  // namespace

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

}  // namespace kvstress
