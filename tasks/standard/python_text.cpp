#include "tasks/standard/python_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "common/text.h"
#include "tokenizer/unicode.h"

namespace kvstress::python {
namespace {

constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;
constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kIota = 0x3B9;
constexpr char32_t kIotaSubscript = 0x345;

bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const CodePoint first = decode_utf8(text);
    characters += first.value;
    text.remove_prefix(first.bytes);
  }
  return characters;
}

// Unicode's Case_Ignorable: marks, modifiers, and the punctuation that may stand inside a word.
bool is_case_ignorable(char32_t c) {
  constexpr std::u32string_view kInsideWords =
      U"'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A";
  const utf8proc_category_t category = utf8proc_category(c);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || kInsideWords.find(c) != std::u32string_view::npos;
}

// Unicode's Cased: letters with a case, ordinal indicators, Roman numerals and enclosed letters.
bool is_cased(char32_t c) {
  const auto within = [c](char32_t first, char32_t last) { return first <= c && c <= last; };
  const utf8proc_category_t category = utf8proc_category(c);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
         category == UTF8PROC_CATEGORY_LT || c == 0xAA || c == 0xBA || within(0x2160, 0x217F) ||
         within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) || within(0x1F150, 0x1F169) ||
         within(0x1F170, 0x1F189);
}

bool ends_a_word(std::u32string_view text, size_t index) {
  const auto reaches_cased = [](auto from, auto end) {
    from = std::find_if_not(from, end, is_case_ignorable);
    return from != end && is_cased(*from);
  };
  const auto here = text.begin() + index;
  return reaches_cased(std::make_reverse_iterator(here), text.rend()) &&
         !reaches_cased(here + 1, text.end());
}

void append_lower_from(size_t first, std::u32string_view text, std::string& out) {
  for (size_t i = first; i < text.size(); ++i) {
    if (text[i] == kDottedCapitalI) {
      out += "i\u0307";
    } else if (text[i] == kCapitalSigma && ends_a_word(text, i)) {
      append_utf8(out, kFinalSigma);
    } else {
      append_utf8(out, utf8proc_tolower(text[i]));
    }
  }
}

// utf8proc maps one character to one. A small letter with no capital of its own, such as a
// ligature, is spelled out as case folding spells it, and its first letter is then raised.
void append_title(char32_t c, std::string& out) {
  std::array<utf8proc_int32_t, 4> folded{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(c, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const char32_t simple = utf8proc_totitle(c);
  if (count < 2 || utf8proc_category(c) != UTF8PROC_CATEGORY_LL ||
      utf8proc_category(simple) == UTF8PROC_CATEGORY_LT) {
    append_utf8(out, simple);
    return;
  }
  bool raised = false;
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    const char32_t part = folded[i];
    if (!raised && is_cased(part)) {
      append_utf8(out, utf8proc_totitle(part));
      raised = true;
    } else {
      append_utf8(out, part == kIota ? kIotaSubscript : part);
    }
  }
}

}  // namespace

size_t length(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation_byte);
}

size_t first_character_bytes(std::string_view text) {
  return text.empty() ? 0 : decode_utf8(text).bytes;
}

size_t last_character_bytes(std::string_view text) {
  return text.empty() ? 0 : text.size() - previous_character(text, text.size());
}

std::string_view strip(std::string_view text) {
  text.remove_prefix(end_of_leading(text, is_python_space));
  return text.substr(0, start_of_trailing(text, is_python_space));
}

size_t count_pieces_between_spaces(std::string_view text) {
  size_t pieces = 1;
  bool after_space = false;
  for (const char32_t c : characters_of(text)) {
    const bool space = is_python_space(c);
    if (space && !after_space) ++pieces;
    after_space = space;
  }
  return pieces;
}

std::string lower(std::string_view text) {
  std::string out;
  append_lower_from(0, characters_of(text), out);
  return out;
}

std::string capitalize(std::string_view text) {
  const std::u32string characters = characters_of(text);
  std::string out;
  if (!characters.empty()) append_title(characters[0], out);
  append_lower_from(1, characters, out);
  return out;
}

std::string replace(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

}  // namespace kvstress::python
