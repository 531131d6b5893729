// Filters, tests, methods and functions. Any that is not implemented is refused by name.
#pragma once

#include <string_view>

#include "common/error.h"
#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {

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
