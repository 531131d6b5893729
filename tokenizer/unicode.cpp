#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

bool in_categories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
  return category >= first && category <= last;
}

bool is_ascii_digit(char32_t c) { return c >= '0' && c <= '9'; }

// The library sorts a run of combining marks in quadratic time. Unicode's stream-safe text has at
// most 30 in a row.
void refuse_long_runs_of_marks(std::string_view text) {
  constexpr size_t kMaxMarks = 1000;
  constexpr char32_t kHalfwidthVoicing = 0xFF9E;  // This and the next letter decompose to marks.
  if (text.size() <= kMaxMarks) return;
  for (size_t marks = 0; !text.empty();) {
    const CodePoint c = decode_utf8(text);
    const bool is_mark = in_categories(c.value, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ||
                         (c.value & ~1U) == kHalfwidthVoicing;
    marks = is_mark ? marks + 1 : 0;
    if (marks > kMaxMarks) {
      throw Error("cannot normalise text with more than the limit of {} combining marks in a row",
                  kMaxMarks);
    }
    text.remove_prefix(c.bytes);
  }
}

}  // namespace

bool is_unicode_space(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 ||
         in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_python_space(char32_t c) { return (c >= 0x1C && c <= 0x1F) || is_unicode_space(c); }

bool is_unicode_number(char32_t c) {
  if (c < 0x80) return is_ascii_digit(c);
  return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_unicode_punctuation(char32_t c) {
  return in_categories(c, UTF8PROC_CATEGORY_PC,
                       c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_word_character(char32_t c) {
  constexpr char32_t kNonJoiner = 0x200C;
  constexpr char32_t kJoiner = 0x200D;
  return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_categories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || c == kNonJoiner ||
         c == kJoiner;
}

bool is_printable(char32_t c) {
  return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

char32_t to_upper(char32_t c) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(c)); }
char32_t to_lower(char32_t c) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(c)); }

size_t previous_character(std::string_view text, size_t end) {
  size_t at = end - 1;
  while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

size_t end_of_leading(std::string_view text, const CharacterClass& is_member) {
  size_t at = 0;
  while (at < text.size()) {
    const CodePoint c = decode_utf8(text.substr(at));
    if (!is_member(c.value)) break;
    at += c.bytes;
  }
  return at;
}

size_t start_of_trailing(std::string_view text, const CharacterClass& is_member) {
  size_t end = text.size();
  while (end > 0) {
    const size_t begin = previous_character(text, end);
    if (!is_member(decode_utf8(text.substr(begin)).value)) break;
    end = begin;
  }
  return end;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  refuse_long_runs_of_marks(text);
  int options = UTF8PROC_STABLE;
  const bool composed = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  options |= composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
  if (form == NormalForm::kNfkc || form == NormalForm::kNfkd) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             static_cast<utf8proc_ssize_t>(text.size()), &result,
                                             static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) throw Error("cannot normalise text: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(size)};
}

}  // namespace kvstress
