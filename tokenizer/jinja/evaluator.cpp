#include <map>

#include "common/error.h"
#include "common/text.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/template.h"

namespace kvstress::jinja {
namespace {

constexpr int kMaxDepth = 500;

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string, Value> variables;
  HeldBytes held;

  void set(const std::string& name, const Value& value) {
    constexpr size_t kBytesPerVariable = 128;
    if (!variables.insert_or_assign(name, value).second) return;
    held.add(kBytesPerVariable + name.size());
  }
};

struct Output {
  TracedText text;
  HeldBytes held;
};

enum class Flow { kNext, kBreak, kContinue };

Value loop_state(const std::vector<Value>& items, size_t index) {
  const auto count = [](size_t number) { return Value::integer(static_cast<int64_t>(number)); };
  const size_t left = items.size() - index;
  std::vector<Value::Entry> fields;
  const auto add = [&](std::string_view name, const Value& value) {
    fields.emplace_back(Value::text(name), value);
  };
  add("index0", count(index));
  add("index", count(index + 1));
  add("first", Value(index == 0));
  add("last", Value(left == 1));
  add("length", count(items.size()));
  add("revindex0", count(left - 1));
  add("revindex", count(left));
  add("depth0", count(0));
  add("depth", count(1));
  if (index > 0) add("previtem", items[index - 1]);
  if (left > 1) add("nextitem", items[index + 1]);
  return Value::dict(fields);
}

// Any error ends the evaluation, so its counters need not be restored on the way out.
class Evaluator {
 public:
  TracedText run(const Node& body, const std::vector<Named>& variables) {
    for (const Named& variable : variables) globals_.set(variable.name, variable.value);
    return capture(body, globals_);
  }

  int line() const { return line_; }

 private:
  void descend() {
    if (++depth_ > kMaxDepth)
      throw Error("calls are nested deeper than the limit of {}", kMaxDepth);
    StepMeter::spend_steps(1);
  }

  TracedText capture(const Node& body, Scope& scope) {
    Output out;
    execute(body, scope, out);
    return std::move(out.text);
  }

  Flow execute(const Node& body, Scope& scope, Output& out) {
    descend();
    Flow flow = Flow::kNext;
    for (const Node& statement : body.children) {
      flow = execute_one(statement, scope, out);
      if (flow != Flow::kNext) break;
    }
    --depth_;
    return flow;
  }

  Flow execute_one(const Node& node, Scope& scope, Output& out) {
    const std::vector<Node>& parts = node.children;
    switch (node.syntax) {
      case Syntax::kOutput: {
        const TracedText text = to_text(evaluate(parts[0], scope));
        StepMeter::spend_bytes(text.size());
        check_size(out.text.size() + text.size());
        out.held.add_text(text.size());
        out.text.append(text);
        break;
      }
      case Syntax::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i], scope).truthy()) return execute(parts[i + 1], scope, out);
        }
        break;
      case Syntax::kFor:
        execute_loop(parts, scope, out);
        break;
      case Syntax::kSet:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Syntax::kMacro:
        scope.set(node.text, Value::function([this, &node](Arguments& arguments) {
                    return call_macro(node, arguments);
                  }));
        break;
      default:
        return node.syntax == Syntax::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

  void execute_loop(const std::vector<Node>& parts, const Scope& scope, Output& out) {
    const std::vector<Value> candidates = evaluate(parts[1], scope).iterate();
    const HeldBytes held(2 * sizeof(Value) * candidates.size());
    std::vector<Value> items;
    for (const Value& item : candidates) {
      Scope pass{&scope};
      assign(parts[0], item, pass);
      if (evaluate(parts[2], pass).truthy()) items.push_back(item);
    }
    bool finished_a_pass = false;
    for (size_t index = 0; index < items.size(); ++index) {
      Scope pass{&scope};
      assign(parts[0], items[index], pass);
      pass.set("loop", loop_state(items, index));
      const Flow flow = execute(parts[3], pass, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass = finished_a_pass || flow == Flow::kNext;
    }
    Scope otherwise{&scope};
    if (!finished_a_pass) execute(parts[4], otherwise, out);
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.syntax == Syntax::kVariable) {
      StepMeter::spend_steps(1);
      scope.set(target.text, value);
    } else if (target.syntax == Syntax::kAttribute) {
      evaluate(target.children[0], scope).set_field(target.text, value);
    } else {
      const std::vector<Value> items = value.iterate();
      if (items.size() != target.children.size()) {
        throw Error("cannot unpack {} values into {} names", items.size(), target.children.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
    }
  }

  Value call_macro(const Node& macro, Arguments& arguments) {
    Scope scope{&globals_};
    for (size_t i = 0; i + 1 < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      StepMeter::spend_steps(2);
      const std::optional<Value> given = arguments.take(parameter.text);
      const Value value = given ? *given : evaluate(parameter.children[0], scope);
      scope.set(parameter.text, value);
    }
    return evaluate(macro.children.back(), scope);
  }

  static Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      StepMeter::spend_characters(1);
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return global_function(name);
  }

  Value evaluate(const Node& node, const Scope& scope) {
    descend();
    line_ = node.line;
    Value value = evaluate_lazily(node, scope);
    --depth_;
    return value;
  }

  // The nodes that may leave some of their children alone.
  Value evaluate_lazily(const Node& node, const Scope& scope) {
    const std::vector<Node>& parts = node.children;
    switch (node.syntax) {
      case Syntax::kLiteral:
        return node.literal;
      case Syntax::kVariable:
        return look_up(node.text, scope);
      case Syntax::kArgument:
        return evaluate(parts[0], scope);
      case Syntax::kAnd:
      case Syntax::kOr: {
        const Value left = evaluate(parts[0], scope);
        return left.truthy() == (node.syntax == Syntax::kOr) ? left : evaluate(parts[1], scope);
      }
      case Syntax::kConditional:
        return evaluate(parts[evaluate(parts[1], scope).truthy() ? 0 : 2], scope);
      case Syntax::kCompare:
        return Value(holds(node, scope));
      case Syntax::kCapture: {
        Scope inner{&scope};
        return Value(capture(parts[0], inner));
      }
      default:
        return evaluate_eagerly(node, scope);
    }
  }

  bool holds(const Node& chain, const Scope& scope) {
    Value left = evaluate(chain.children[0], scope);
    size_t next = 1;
    StepMeter::spend_steps(chain.children.size());
    for (const std::string& sign : split(chain.text, ',')) {
      const Value right = evaluate(chain.children[next++], scope);
      StepMeter::spend_bytes(right.size_bytes());
      if (!compare(sign, left, right)) return false;
      left = right;
    }
    return true;
  }

  Value evaluate_eagerly(const Node& node, const Scope& scope) {
    const HeldBytes held(sizeof(Value) * node.children.size());
    std::vector<Value> operands;
    operands.reserve(node.children.size());
    for (const Node& child : node.children) operands.push_back(evaluate(child, scope));
    line_ = node.line;
    // Reaching into a container copies nothing, however much it holds.
    const bool looks_up = node.syntax == Syntax::kAttribute || node.syntax == Syntax::kIndex ||
                          (node.syntax == Syntax::kFilter && node.text == "length");
    for (const Value& operand : operands) {
      if (!looks_up || operand.is(Kind::kString)) StepMeter::spend_bytes(operand.size_bytes());
    }
    return combine(node, operands);
  }

  static Value combine(const Node& node, const std::vector<Value>& operands) {
    switch (node.syntax) {
      case Syntax::kList:
      case Syntax::kTuple:
        return Value::list(operands, node.syntax == Syntax::kList ? Kind::kList : Kind::kTuple);
      case Syntax::kDict: {
        std::vector<Value::Entry> entries;
        for (size_t i = 0; i < operands.size(); i += 2) {
          entries.emplace_back(operands[i], operands[i + 1]);
        }
        return Value::dict(entries);
      }
      case Syntax::kAttribute:
        return attribute_of(operands[0], node.text);
      case Syntax::kIndex:
        return item_of(operands[0], operands[1]);
      case Syntax::kSlice:
        return slice_of(operands[0], operands[1], operands[2], operands[3]);
      case Syntax::kNot:
        return Value(!operands[0].truthy());
      case Syntax::kCalculate:
        return calculate(node.text, operands[0], operands[1]);
      default:
        return call(node, operands);
    }
  }

  static Value call(const Node& node, const std::vector<Value>& operands) {
    std::vector<Named> given;
    for (size_t i = 1; i < operands.size(); ++i)
      given.push_back({node.children[i].text, operands[i]});
    Arguments arguments(std::move(given));
    if (node.syntax == Syntax::kFilter) return apply_filter(node.text, operands[0], arguments);
    if (node.syntax == Syntax::kTest) return Value(passes_test(node.text, operands[0], arguments));
    Value result = operands[0].call(arguments);
    arguments.refuse_rest(node.children[0].text);
    return result;
  }

  Scope globals_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

TracedText render(const Program& program, const std::vector<Named>& variables, size_t max_steps) {
  const StepMeter meter(max_steps);
  Evaluator evaluator;
  try {
    return evaluator.run(program.body, variables);
  } catch (const Raised& raised) {
    throw Raised("{}, line {}: {}", program.name, evaluator.line(), raised.what());
  } catch (const Error& error) {
    throw Error("{}, line {}: {}", program.name, evaluator.line(), error.what());
  }
}

}  // namespace kvstress::jinja
