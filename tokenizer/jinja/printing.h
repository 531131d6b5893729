// Values as text. Bytes that come from data keep their origin.
#pragma once

#include <optional>
#include <string>

#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {

// Python's str().
TracedText to_text(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};
TracedText to_json(const Value& value, const JsonStyle& style);

}  // namespace kvstress::jinja
