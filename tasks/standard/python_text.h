// Python's `str` operations on UTF-8, because lm-eval's prompts are defined by them.
#pragma once

#include <string>
#include <string_view>

namespace kvstress::python {

// len(text): characters, not bytes.
size_t length(std::string_view text);
// The bytes of text[0] and of text[-1]; 0 for an empty text.
size_t first_character_bytes(std::string_view text);
size_t last_character_bytes(std::string_view text);

std::string_view strip(std::string_view text);
// len(re.split(r"\s+", text)): white space at either end adds an empty piece.
size_t count_pieces_between_spaces(std::string_view text);

std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
// One pass from the left. `from` must not be empty.
std::string replace(std::string_view text, std::string_view from, std::string_view to);

}  // namespace kvstress::python
