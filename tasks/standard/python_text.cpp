#include "tasks/standard/python_text.h"

#include "common/text.h"
#include "common/unicode.h"

namespace kvstress::python {

std::string_view strip(std::string_view text) {
  text.remove_prefix(end_of_leading(text, is_python_space));
  return text.substr(0, start_of_trailing(text, is_python_space));
}

size_t count_pieces_between_spaces(std::string_view text) {
  size_t pieces = 1;
  bool after_space = false;
  for (const char32_t c : code_points(text)) {
    const bool space = is_python_space(c);
    if (space && !after_space) ++pieces;
    after_space = space;
  }
  return pieces;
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
