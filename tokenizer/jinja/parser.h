#pragma once

#include <string_view>

#include "tokenizer/jinja/syntax.h"

namespace kvstress::jinja {

// Errors give `name` and the line. A statement that is not implemented is refused by name.
Program parse(std::string_view source, std::string_view name);

}  // namespace kvstress::jinja
