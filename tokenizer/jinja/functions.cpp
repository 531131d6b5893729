// The functions that every template sees.
#include <array>
#include <clocale>
#include <ctime>

#include "common/text.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/printing.h"

namespace kvstress::jinja {
namespace {

Value raise_exception(Arguments& arguments) {
  throw Raised("the template refuses this conversation: {}",
               to_text(arguments.need("message")).bytes());
}

Value range(Arguments& arguments) {
  constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
  const int64_t first = arguments.need("stop").as_integer();
  const std::optional<Value> second = arguments.take_keyword("");
  const int64_t step = arguments.take("", Value::integer(1)).as_integer();
  if (step == 0) throw Error("a range's step is zero");
  const int64_t stop = second ? second->as_integer() : first;
  std::vector<Value> items;
  for (int64_t at = second ? first : 0; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kMaxRange) throw Error("a range is longer than the limit of {}", kMaxRange);
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::list(std::move(items));
}

Value make_dict(Arguments& arguments) {
  std::vector<Value::Entry> entries;
  if (const std::optional<Value> base = arguments.take_keyword("")) entries = base->entries();
  for (const Named& field : arguments.take_all()) {
    if (field.name.empty()) throw Error("a dict or a namespace takes one positional argument");
    entries.emplace_back(Value::text(field.name), field.value);
  }
  return Value::dict(entries);
}

Value make_namespace(Arguments& arguments) {
  const Value fields = make_dict(arguments);
  Value result = Value::new_namespace();
  for (const auto& [name, value] : fields.entries())
    result.set_field(name.as_text().bytes(), value);
  return result;
}

}  // namespace

Value global_function(std::string_view name) {
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "namespace") return Value::function(make_namespace);
  if (name == "range") return Value::function(range);
  if (name == "dict") return Value::function(make_dict);
  return Value::undefined(name);
}

Value fixed_clock(std::string_view date) {
  const std::vector<std::string> parts = split(date, '-');
  std::tm day{};
  day.tm_year = std::stoi(parts.at(0)) - 1900;
  day.tm_mon = std::stoi(parts.at(1)) - 1;
  day.tm_mday = std::stoi(parts.at(2));
  timegm(&day);  // Fills in the weekday.
  return Value::function([day](Arguments& arguments) {
    const std::string format = arguments.need("format").as_text().bytes();
    for (const char* code : {"%z", "%Z", "%f", "%s"}) {  // Python and C differ on these.
      if (format.find(code) == std::string::npos) continue;
      throw Error("strftime_now with {} is not implemented", code);
    }
    std::array<char, 1024> text{};
    // A host program's locale must not change the month's name, and with it the prompt.
    static const auto kEnglish = newlocale(LC_ALL_MASK, "C", nullptr);
    const size_t size = strftime_l(text.data(), text.size(), format.c_str(), &day, kEnglish);
    if (size == 0 && !format.empty()) throw Error("the format of strftime_now is too long");
    return Value::text({text.data(), size});
  });
}

}  // namespace kvstress::jinja
