// Small operations on UTF-8 text that do not depend on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// These take a byte or a code point.
constexpr bool is_ascii_digit(char32_t c) { return c >= '0' && c <= '9'; }
constexpr bool is_ascii_lower(char32_t c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_ascii_upper(char32_t c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_ascii_letter(char32_t c) { return is_ascii_lower(c) || is_ascii_upper(c); }
constexpr bool is_ascii_letter_or_digit(char32_t c) {
  return is_ascii_letter(c) || is_ascii_digit(c);
}

std::string_view trim(std::string_view text);
std::string ascii_lower(std::string_view text);
// Keeps empty pieces, so "a,,b" has three.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> pieces, std::string_view separator);
// As text.find(part, from), but in linear time, also where a long `part` nearly matches everywhere.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

// The whole text must be the number. parse_real refuses NaN and infinities.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);
// on/off, true/false, yes/no or 1/0, in any letter case.
std::optional<bool> parse_switch(std::string_view text);

struct CodePoint {
  char32_t value;  // U+FFFD when invalid.
  int bytes;       // At least 1. When invalid: the maximal ill-formed prefix, as in Python.
  bool valid;
};
// The first character of a text that is not empty.
CodePoint decode_utf8(std::string_view text);
void append_utf8(std::string& text, char32_t code_point);
std::u32string code_points(std::string_view text);
size_t count_characters(std::string_view text);
// The nearest offset, at or before `at` and at or after it, that is not inside a character.
size_t floor_character(std::string_view text, size_t at);
size_t ceil_character(std::string_view text, size_t at);
// The offset of the first invalid byte, if there is one.
std::optional<size_t> find_invalid_utf8(std::string_view text);
std::string replace_invalid_utf8(std::string_view bytes);

// "1.5 GiB", "312 KiB", "40 B".
std::string format_bytes(double bytes);

}  // namespace kvstress
