// Python's `str` operations on UTF-8, because lm-eval's prompts are defined by them.
#pragma once

#include <string>
#include <string_view>

namespace kvstress::python {

std::string_view strip(std::string_view text);
// len(re.split(r"\s+", text)): white space at either end adds an empty piece.
size_t count_pieces_between_spaces(std::string_view text);

// One pass from the left. `from` must not be empty.
std::string replace(std::string_view text, std::string_view from, std::string_view to);

}  // namespace kvstress::python
