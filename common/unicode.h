// Classes of characters, letter case and normal forms, as the reference implementations define
// them. All text is valid UTF-8.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace kvstress {

bool is_unicode_space(char32_t c);  // White_Space, as in Rust.
bool is_python_space(char32_t c);   // str.isspace: also U+001C to U+001F.
bool is_unicode_number(char32_t c);
bool is_unicode_punctuation(char32_t c);  // Category P, and ASCII's symbols.
bool is_decimal_digit(char32_t c);
bool is_letter_or_number(char32_t c);  // Python's \w, without the underscore.
bool is_word_character(char32_t c);    // Also marks and joiners, as in Rust.
bool is_printable(char32_t c);         // str.isprintable.
bool is_cased(char32_t c);
// On a terminal: 2 for East Asian wide characters and emoji, and otherwise 1.
int columns_of(char32_t c);

// Python's lower(), upper(), capitalize() and isupper().
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string capitalized(std::string_view text);
bool is_all_capitals(std::string_view text);
// One character for one, whatever stands around it.
char32_t to_lower(char32_t c);

using CharacterClass = std::function<bool(char32_t)>;

// The offset past the leading members of the class, and that of the trailing ones.
size_t end_of_leading(std::string_view text, const CharacterClass& is_member);
size_t start_of_trailing(std::string_view text, const CharacterClass& is_member);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace kvstress
