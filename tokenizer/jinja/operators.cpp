#include <algorithm>
#include <array>
#include <cmath>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {
namespace {

[[noreturn]] void refuse(std::string_view sign, const Value& left, const Value& right) {
  throw Error("\"{}\" between {} and {} is not implemented", sign, left.describe(),
              right.describe());
}

int64_t calculate_whole(std::string_view sign, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (sign == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (sign == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (sign == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (sign == "**") {
    overflow = b > 64;
    for (; b > 0 && !overflow; --b) overflow = __builtin_mul_overflow(result, a, &result);
  } else if (a == INT64_MIN) {
    overflow = true;
  } else {
    // Python rounds the quotient down, not towards zero.
    const bool adjust = a % b != 0 && (a < 0) != (b < 0);
    result = sign == "%" ? a % b + (adjust ? b : 0) : a / b - (adjust ? 1 : 0);
  }
  if (overflow) throw Error("an integer beyond 64 bits is not implemented");
  return result;
}

Value calculate_numbers(std::string_view sign, const Value& left, const Value& right) {
  const double a = left.as_real();
  const double b = right.as_real();
  if (b == 0 && (sign == "/" || sign == "//" || sign == "%")) throw Error("division by zero");
  if (left.is_whole() && right.is_whole() && sign != "/" && (sign != "**" || b >= 0)) {
    return Value::integer(calculate_whole(sign, left.as_integer(), right.as_integer()));
  }
  if (sign == "+") return Value::real(a + b);
  if (sign == "-") return Value::real(a - b);
  if (sign == "*") return Value::real(a * b);
  if (sign == "/") return Value::real(a / b);
  if (sign == "**") return Value::real(std::pow(a, b));
  refuse(sign, left, right);
}

// A list's items or a string's characters, by index. A long message is never taken apart.
class Elements {
 public:
  explicit Elements(const Value& whole) : whole_(whole) {
    if (!whole.is(Kind::kString)) return;
    const std::string& bytes = whole.as_text().bytes();
    StepMeter::spend_bytes(sizeof(uint32_t) * bytes.size());
    held_.add(sizeof(uint32_t) * bytes.size());
    bounds_.reserve(bytes.size() + 1);
    for (size_t at = 0; at <= bytes.size(); at = ceil_character(bytes, at + 1))
      bounds_.push_back(at);
  }

  int64_t size() const {
    return whole_.is(Kind::kString) ? std::ssize(bounds_) - 1 : std::ssize(whole_.items());
  }

  Value at(int64_t index) const {
    return whole_.is(Kind::kString) ? range(index, index + 1, 1) : whole_.items()[index];
  }

  Value range(int64_t begin, int64_t end, int64_t stride) const {
    if (whole_.is(Kind::kString) && stride == 1) {
      return Value(whole_.as_text().slice(bounds_[begin], bounds_[std::max(begin, end)]));
    }
    StepMeter::spend_characters(size());
    TracedText text;
    std::vector<Value> items;
    for (int64_t index = begin; stride > 0 ? index < end : index > end; index += stride) {
      if (whole_.is(Kind::kString)) {
        text.append(whole_.as_text(), bounds_[index], bounds_[index + 1]);
      } else {
        items.push_back(whole_.items()[index]);
      }
    }
    if (whole_.is(Kind::kString)) return Value(std::move(text));
    return Value::list(std::move(items), whole_.kind());
  }

 private:
  const Value& whole_;
  std::vector<uint32_t> bounds_;  // Of the characters, and of the end.
  HeldBytes held_;
};

Value repeat(const Value& value, int64_t times) {
  const size_t count = value.truthy() ? std::clamp<int64_t>(times, 0, kMaxValueBytes + 1) : 0;
  check_size(count * value.size_bytes());
  StepMeter::spend_characters(count);
  TracedText text;
  std::vector<Value> items;
  for (size_t i = 0; i < count; ++i) {
    if (value.is(Kind::kString)) {
      text.append(value.as_text());
    } else {
      items.insert(items.end(), value.items().begin(), value.items().end());
    }
  }
  return value.is(Kind::kString) ? Value(std::move(text))
                                 : Value::list(std::move(items), value.kind());
}

TracedText as_markup(const Value& value) {
  const TracedText& text = value.as_text();
  if (value.is_markup()) return text;
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  StepMeter::spend_characters(text.size());
  TracedText escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view byte(&text.bytes()[at], 1);
    const size_t entity = std::string_view("&<>'\"").find(byte);
    escaped.append(entity < kEntities.size() ? kEntities[entity] : byte, text.origin_at(at));
    check_size(escaped.size());
  }
  return escaped;
}

bool is_indexable(const Value& value) { return value.is(Kind::kString) || value.is_sequence(); }

bool is_less(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (!left.is(Kind::kString) || !right.is(Kind::kString)) refuse("<", left, right);
  return left.as_text().bytes() < right.as_text().bytes();
}

bool is_in(const Value& part, const Value& whole) {
  if (whole.is(Kind::kString)) {
    return find_text(whole.as_text().bytes(), part.as_text().bytes()) != std::string::npos;
  }
  return holds(whole.iterate(), part);
}

}  // namespace

Value calculate(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "+" && (left.is_markup() || right.is_markup())) {
    TracedText text = as_markup(left);
    text.append(as_markup(right));
    return Value::markup(std::move(text));
  }
  if (sign == "~" || (sign == "+" && left.is(Kind::kString) && right.is(Kind::kString))) {
    TracedText text = to_text(left);
    text.append(to_text(right));
    return Value(std::move(text));
  }
  if (left.is_number() && right.is_number()) return calculate_numbers(sign, left, right);
  if (sign == "+" && left.is_sequence() && left.kind() == right.kind()) {
    std::vector<Value> items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::list(std::move(items), left.kind());
  }
  if (sign == "*" && is_indexable(left) && right.is_whole())
    return repeat(left, right.as_integer());
  if (sign == "*" && is_indexable(right) && left.is_whole())
    return repeat(right, left.as_integer());
  refuse(sign, left, right);
}

bool compare(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return (left == right) == (sign == "==");
  if (sign == "in" || sign == "not in") return is_in(left, right) == (sign == "in");
  const bool strictly = sign[0] == '<' ? is_less(left, right) : is_less(right, left);
  return strictly || (sign.ends_with('=') && left == right);
}

Value item_of(const Value& value, const Value& key) {
  if (value.is(Kind::kUndefined)) throw Error("cannot look into {}", value.describe());
  if (value.is(Kind::kDict) || value.is(Kind::kNamespace)) {
    if (const Value* found = value.find(key)) return *found;
  } else if (is_indexable(value) && key.is_whole()) {
    const Elements elements(value);
    const int64_t size = elements.size();
    const int64_t index = key.as_integer();
    if (index >= -size && index < size) return elements.at(index < 0 ? index + size : index);
  }
  return Value::undefined(to_text(key).bytes());
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(value)) throw Error("cannot slice {}", value.describe());
  const Elements elements(value);
  const int64_t size = elements.size();
  const int64_t stride =
      step.is(Kind::kNone) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is(Kind::kNone)) return fallback;
    const int64_t index = given.as_integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  return elements.range(bound(start, stride > 0 ? lowest : highest),
                        bound(stop, stride > 0 ? highest : lowest), stride);
}

}  // namespace kvstress::jinja
