// Jinja's tests, as in `x is defined`.
#include <array>

#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/operators.h"
#include "tokenizer/jinja/step_meter.h"

namespace kvstress::jinja {
namespace {

using Alias = std::pair<std::string_view, std::string_view>;
constexpr std::array kComparisons = {
    Alias{"==", "=="}, Alias{"eq", "=="}, Alias{"equalto", "=="},    Alias{"!=", "!="},
    Alias{"ne", "!="}, Alias{"<", "<"},   Alias{"lessthan", "<"},    Alias{"lt", "<"},
    Alias{">", ">"},   Alias{"gt", ">"},  Alias{"greaterthan", ">"}, Alias{"<=", "<="},
    Alias{"le", "<="}, Alias{">=", ">="}, Alias{"ge", ">="},         Alias{"in", "in"}};

using KindName = std::pair<std::string_view, Kind>;
constexpr std::array kKinds = {
    KindName{"undefined", Kind::kUndefined}, KindName{"none", Kind::kNone},
    KindName{"boolean", Kind::kBool},        KindName{"integer", Kind::kInteger},
    KindName{"float", Kind::kReal},          KindName{"string", Kind::kString},
    KindName{"mapping", Kind::kDict}};

bool passes(std::string_view name, const Value& subject, Arguments& arguments) {
  for (const auto& [alias, sign] : kComparisons) {
    if (alias == name) return compare(sign, subject, arguments.need("other"));
  }
  for (const auto& [kind_name, kind] : kKinds) {
    if (kind_name == name) return subject.is(kind);
  }
  if (name == "defined") return !subject.is(Kind::kUndefined);
  if (name == "number") return subject.is_number();
  if (name == "true" || name == "false") {
    return subject.is(Kind::kBool) && subject.truthy() == (name == "true");
  }
  if (name == "sequence" || name == "iterable") {
    return subject.is_sequence() || subject.is(Kind::kString) || subject.is(Kind::kDict) ||
           subject.is(Kind::kUndefined) || (subject.is(Kind::kIterator) && name == "iterable");
  }
  if (name == "odd" || name == "even" || name == "divisibleby") {
    const Value divisor = name == "divisibleby" ? arguments.need("num") : Value::integer(2);
    return calculate("%", subject, divisor).truthy() == (name == "odd");
  }
  throw Error("the test \"{}\" is not implemented", name);
}

}  // namespace

bool passes_test(std::string_view name, const Value& subject, Arguments& arguments) {
  StepMeter::spend_steps(1);
  const bool result = passes(name, subject, arguments);
  arguments.refuse_rest(name);
  return result;
}

}  // namespace kvstress::jinja
