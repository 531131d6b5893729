// What must hold of a report or a finding in any format, whatever text its file had.
#pragma once

#include "common/text.h"
#include "tests/fuzz/harness.h"

namespace kvstress::fuzz {

inline void check_shown_text(std::string_view text, std::string_view format) {
  expect(!find_invalid_utf8(text), "what is shown is UTF-8");
  expect(text.find('\x1B') == std::string::npos, "what is shown holds no terminal escape");
  // The mutations of JSON put this string in.
  expect((format != "html" && format != "svg") || text.find("<b>&\"") == std::string::npos,
         "a file's text never becomes markup");
}

}  // namespace kvstress::fuzz
