// Classes of characters, as the reference implementations define them. All text is valid UTF-8.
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
bool is_word_character(char32_t c);
bool is_printable(char32_t c);  // str.isprintable.

// One character for one, so not Python's "SS" for a sharp s.
char32_t to_upper(char32_t c);
char32_t to_lower(char32_t c);

using CharacterClass = std::function<bool(char32_t)>;

// Where the character that ends at `end` begins.
size_t previous_character(std::string_view text, size_t end);
// The offset past the leading members of the class, and that of the trailing ones.
size_t end_of_leading(std::string_view text, const CharacterClass& is_member);
size_t start_of_trailing(std::string_view text, const CharacterClass& is_member);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace kvstress
