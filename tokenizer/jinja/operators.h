// Python's operators, and Jinja's ways to reach into a value.
#pragma once

#include <string_view>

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

}  // namespace kvstress::jinja
