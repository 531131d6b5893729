// What a template can do with values: Python's operators, printing, filters, tests, methods and
// functions. Any that is not implemented is refused by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/error.h"
#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {

// + - * / // % ** ~
Value calculate(std::string_view sign, const Value& left, const Value& right);
// == != < <= > >= in, and "not in"
bool compare(std::string_view sign, const Value& left, const Value& right);

// Both a.key and a[key]. What is not there is undefined.
Value item_of(const Value& value, const Value& key);
// Each bound may be none.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);

// Python's str(). Here and in to_json, bytes that come from data keep their origin.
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

// From the template's own raise_exception().
class Raised : public Error {
 public:
  using Error::Error;
};

Value apply_filter(std::string_view name, const Value& subject, Arguments& arguments);
bool passes_test(std::string_view name, const Value& subject, Arguments& arguments);

// subject.name: a method, or else an item.
Value attribute_of(const Value& subject, std::string_view name);

// Undefined if there is none of that name.
Value global_function(std::string_view name);
// strftime_now() for the midnight that starts a day, given as YYYY-MM-DD.
Value fixed_clock(std::string_view date);

}  // namespace kvstress::jinja
