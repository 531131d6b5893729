#include "common/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/stringoptions.h>
#include <unicode/uchar.h>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

bool in_categories(char32_t c, uint32_t mask) { return (U_GET_GC_MASK(c) & mask) != 0; }

// `transform` takes ICU's forms of the text, of where the result goes, and of the status.
template <typename Transform>
std::string transformed(std::string_view text, std::string_view verb, Transform transform) {
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode status = text.size() > INT32_MAX ? U_INPUT_TOO_LONG_ERROR : U_ZERO_ERROR;
  transform(icu::StringPiece(text.data(), static_cast<int32_t>(text.size())), sink, status);
  if (U_FAILURE(status)) throw Error("cannot {} text: {}", verb, u_errorName(status));
  return result;
}

// The library sorts a run of combining marks in quadratic time. Unicode's stream-safe text has at
// most 30 in a row.
void refuse_long_runs_of_marks(std::string_view text) {
  constexpr size_t kMaxMarks = 1000;
  constexpr char32_t kHalfwidthVoicing = 0xFF9E;  // This and the next letter decompose to marks.
  if (text.size() <= kMaxMarks) return;
  for (size_t marks = 0; !text.empty();) {
    const CodePoint c = decode_utf8(text);
    const bool is_mark =
        in_categories(c.value, U_GC_M_MASK) || (c.value & ~1U) == kHalfwidthVoicing;
    marks = is_mark ? marks + 1 : 0;
    if (marks > kMaxMarks) {
      throw Error("cannot normalise text with more than the limit of {} combining marks in a row",
                  kMaxMarks);
    }
    text.remove_prefix(c.bytes);
  }
}

}  // namespace

bool is_unicode_space(char32_t c) { return u_isUWhiteSpace(c) != 0; }
bool is_python_space(char32_t c) { return (c >= 0x1C && c <= 0x1F) || is_unicode_space(c); }
bool is_unicode_number(char32_t c) { return in_categories(c, U_GC_N_MASK); }
bool is_decimal_digit(char32_t c) { return in_categories(c, U_GC_ND_MASK); }
bool is_letter_or_number(char32_t c) { return in_categories(c, U_GC_L_MASK | U_GC_N_MASK); }
bool is_cased(char32_t c) { return u_hasBinaryProperty(c, UCHAR_CASED) != 0; }

bool is_unicode_punctuation(char32_t c) {
  return in_categories(c, c < 0x80 ? U_GC_P_MASK | U_GC_S_MASK : U_GC_P_MASK);
}

bool is_word_character(char32_t c) {
  return in_categories(c, U_GC_L_MASK | U_GC_M_MASK | U_GC_ND_MASK | U_GC_NL_MASK | U_GC_PC_MASK) ||
         u_hasBinaryProperty(c, UCHAR_JOIN_CONTROL) != 0;
}

bool is_printable(char32_t c) { return c == ' ' || !in_categories(c, U_GC_C_MASK | U_GC_Z_MASK); }

int columns_of(char32_t c) {
  const int width = u_getIntPropertyValue(c, UCHAR_EAST_ASIAN_WIDTH);
  return width == U_EA_WIDE || width == U_EA_FULLWIDTH ? 2 : 1;
}

// The locale "" has no language's own rules, such as those for the Turkish i.
std::string to_lower(std::string_view text) {
  return transformed(text, "lower", [](auto in, auto& out, auto& status) {
    icu::CaseMap::utf8ToLower("", 0, in, out, nullptr, status);
  });
}

std::string to_upper(std::string_view text) {
  return transformed(text, "raise", [](auto in, auto& out, auto& status) {
    icu::CaseMap::utf8ToUpper("", 0, in, out, nullptr, status);
  });
}

std::string capitalized(std::string_view text) {
  return transformed(text, "capitalise", [](auto in, auto& out, auto& status) {
    icu::CaseMap::utf8ToTitle("", U_TITLECASE_WHOLE_STRING | U_TITLECASE_NO_BREAK_ADJUSTMENT,
                              nullptr, in, out, nullptr, status);
  });
}

bool is_all_capitals(std::string_view text) {
  uint32_t found = 0;
  for (const char32_t c : code_points(text)) found |= U_GET_GC_MASK(c);
  return (found & U_GC_LC_MASK) == U_GC_LU_MASK;
}

char32_t to_lower(char32_t c) { return u_tolower(c); }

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
    const size_t begin = floor_character(text, end - 1);
    if (!is_member(decode_utf8(text.substr(begin)).value)) break;
    end = begin;
  }
  return end;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  refuse_long_runs_of_marks(text);
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const bool composed = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  return transformed(text, "normalise", [&](auto in, auto& out, auto& status) {
    const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
        nullptr, compatible ? "nfkc" : "nfc", composed ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, status);
    if (normalizer != nullptr) normalizer->normalizeUTF8(0, in, out, nullptr, status);
  });
}

}  // namespace kvstress
