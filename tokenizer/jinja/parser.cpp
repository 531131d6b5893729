// Reads tokens, and parses the tags and the expressions among them, with Jinja's precedence.
#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "common/error.h"
#include "common/text.h"
#include "tokenizer/jinja/template.h"

namespace kvstress::jinja {
namespace {

class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, std::string_view name)
      : tokens_(std::move(tokens)), name_(name) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& expect(TokenKind kind, std::string_view what);
  // These take a name or an operator.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  [[noreturn]] void fail(std::string_view cause) const;

  Node node(Syntax syntax, std::string_view text = "") const;
  Node node(Syntax syntax, std::string_view text, Node first) const;
  Node node(Syntax syntax, std::string_view text, Node first, Node second) const;
  Node literal(Value value) const;
  void adopt(Node& parent, Node child) const;

  // Bounds the parser's recursion while it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    int& depth_;
  };

  Node expression();
  Node expression_or_tuple();
  Node disjunction();  // An expression without a trailing `if`.

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node signed_operand();
  Node primary();
  Node number();
  Node collection(Syntax syntax, std::string_view closer);
  Node with_postfixes(Node subject);
  Node with_filters(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  void add_arguments(Node& call);
  std::string accept_any(std::initializer_list<std::string_view> words);

  std::vector<Token> tokens_;
  std::string_view name_;
  size_t at_ = 0;
  int depth_ = 0;
};

constexpr int kMaxNesting = 100;
constexpr int kMaxTreeHeight = 300;  // a + b + c + ... is high without being nested.

std::string describe(const Token& token) {
  if (token.kind == TokenKind::kEnd) return "the end of the template";
  return fmt::format("\"{}\"", token.text.substr(0, 40));
}

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxNesting) {
    parser.fail(fmt::format("nested deeper than the limit of {}", kMaxNesting));
  }
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view what) {
  if (peek().kind != kind) fail(fmt::format("expected {}, but found {}", what, describe(peek())));
  return tokens_[at_++];
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kOperator) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++at_;
  return true;
}

std::string ExpressionParser::accept_any(std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (accept(word)) return std::string(word);
  }
  return "";
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail(fmt::format("expected \"{}\", but found {}", word, describe(peek())));
}

void ExpressionParser::fail(std::string_view cause) const {
  throw Error("{}, line {}: {}", name_, peek().line, cause);
}

Node ExpressionParser::node(Syntax syntax, std::string_view text) const {
  return {.syntax = syntax, .line = tokens_[at_ > 0 ? at_ - 1 : 0].line, .text = std::string(text)};
}

Node ExpressionParser::node(Syntax syntax, std::string_view text, Node first) const {
  Node parent = node(syntax, text);
  adopt(parent, std::move(first));
  return parent;
}

Node ExpressionParser::node(Syntax syntax, std::string_view text, Node first, Node second) const {
  Node parent = node(syntax, text, std::move(first));
  adopt(parent, std::move(second));
  return parent;
}

Node ExpressionParser::literal(Value value) const {
  Node leaf = node(Syntax::kLiteral);
  leaf.literal = std::move(value);
  return leaf;
}

void ExpressionParser::adopt(Node& parent, Node child) const {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxTreeHeight) {
    fail(fmt::format("an expression is longer than the limit of {} steps", kMaxTreeHeight));
  }
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::expression_or_tuple() {
  Node first = expression();
  if (!sees(",")) return first;
  Node tuple = node(Syntax::kTuple, "", std::move(first));
  while (accept(",") && !sees(")") && peek().kind != TokenKind::kTagEnd) adopt(tuple, expression());
  return tuple;
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node result = disjunction();
  while (accept("if")) {
    result = node(Syntax::kConditional, "", std::move(result), disjunction());
    adopt(result, accept("else") ? expression() : literal(Value()));
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (accept("or")) result = node(Syntax::kOr, "", std::move(result), conjunction());
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (accept("and")) result = node(Syntax::kAnd, "", std::move(result), negation());
  return result;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return node(Syntax::kNot, "", negation());
}

// a < b < c is a kCompare with the text "<,<" and three children.
Node ExpressionParser::comparison() {
  Node chain = node(Syntax::kCompare, "", arithmetic(0));
  while (true) {
    std::string sign = accept_any({"==", "!=", "<=", ">=", "<", ">", "in"});
    if (sign.empty() && sees("in", 1) && accept("not") && accept("in")) sign = "not in";
    if (sign.empty()) break;
    chain.text += chain.text.empty() ? sign : "," + sign;
    adopt(chain, arithmetic(0));
  }
  return chain.text.empty() ? std::move(chain.children[0]) : std::move(chain);
}

Node ExpressionParser::arithmetic(size_t level) {
  constexpr size_t kLevels = 4;
  if (level == kLevels) return with_filters(signed_operand());
  const auto accept_sign = [&] {
    if (level == 0) return accept_any({"+", "-"});
    if (level == 1) return accept_any({"~"});
    return level == 2 ? accept_any({"*", "/", "//", "%"}) : accept_any({"**"});
  };
  Node result = arithmetic(level + 1);
  for (std::string sign = accept_sign(); !sign.empty(); sign = accept_sign()) {
    result = node(Syntax::kCalculate, sign, std::move(result), arithmetic(level + 1));
  }
  return result;
}

Node ExpressionParser::signed_operand() {
  const std::string sign = accept_any({"-", "+"});
  if (sign.empty()) return with_postfixes(primary());
  const Nesting nesting(*this);
  Node operand = signed_operand();
  return node(Syntax::kCalculate, sign, literal(Value::integer(0)), std::move(operand));
}

Node ExpressionParser::primary() {
  if (peek().kind == TokenKind::kNumber) return number();
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += tokens_[at_++].text;
    return literal(Value::text(text));
  }
  if (accept("[")) return collection(Syntax::kList, "]");
  if (accept("{")) return collection(Syntax::kDict, "}");
  if (accept("(")) {
    Node inner = sees(")") ? node(Syntax::kTuple) : expression_or_tuple();
    expect(")");
    return inner;
  }
  const std::string& name = expect(TokenKind::kName, "a value").text;
  if (name == "true" || name == "True") return literal(Value(true));
  if (name == "false" || name == "False") return literal(Value(false));
  if (name == "none" || name == "None") return literal(Value::none());
  if (name == "varargs" || name == "kwargs" || name == "caller" || name == "self") {
    fail(fmt::format("the variable \"{}\" is not implemented", name));
  }
  return node(Syntax::kVariable, name);
}

Node ExpressionParser::number() {
  const std::string& text = tokens_[at_++].text;
  if (const auto whole = parse_integer(text)) return literal(Value::integer(*whole));
  const std::optional<double> real = parse_real(text);
  if (!real || text.find_first_of(".eE") == std::string::npos) {
    fail(fmt::format("the number {} is too large", text.substr(0, 40)));
  }
  return literal(Value::real(*real));
}

Node ExpressionParser::collection(Syntax syntax, std::string_view closer) {
  Node result = node(syntax);
  while (!accept(closer)) {
    adopt(result, expression());
    if (syntax == Syntax::kDict) {
      expect(":");
      adopt(result, expression());
    }
    if (!sees(closer)) expect(",");
  }
  return result;
}

Node ExpressionParser::with_postfixes(Node subject) {
  while (true) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (sees("(")) {
      subject = node(Syntax::kCall, "", std::move(subject));
      add_arguments(subject);
    } else if (!accept(".")) {
      return subject;
    } else if (peek().kind == TokenKind::kNumber) {
      subject = node(Syntax::kIndex, "", std::move(subject), number());
    } else {
      const std::string& name = expect(TokenKind::kName, "a name").text;
      subject = node(Syntax::kAttribute, name, std::move(subject));
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(Value::none()) : expression(); };
  Node result = node(Syntax::kIndex, "", std::move(subject), sees(":") ? bound() : expression());
  if (accept(":")) {
    result.syntax = Syntax::kSlice;
    adopt(result, bound());
    adopt(result, accept(":") ? bound() : literal(Value::none()));
  }
  expect("]");
  return result;
}

Node ExpressionParser::with_filters(Node subject) {
  while (true) {
    if (accept("is")) {
      subject = accept("not") ? node(Syntax::kNot, "", test(std::move(subject)))
                              : test(std::move(subject));
    } else if (accept("|")) {
      const std::string& name = expect(TokenKind::kName, "a filter").text;
      subject = node(Syntax::kFilter, name, std::move(subject));
      if (sees("(")) add_arguments(subject);
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::test(Node subject) {
  const std::string& name = expect(TokenKind::kName, "a test").text;
  Node result = node(Syntax::kTest, name, std::move(subject));
  const TokenKind next = peek().kind;
  const bool sees_word = next == TokenKind::kName && !sees("else") && !sees("or") && !sees("and");
  if (sees("(")) {
    add_arguments(result);
  } else if (sees_word || next == TokenKind::kString || next == TokenKind::kNumber || sees("[") ||
             sees("{")) {
    adopt(result, node(Syntax::kArgument, "", with_postfixes(primary())));
  }
  return result;
}

void ExpressionParser::add_arguments(Node& call) {
  expect("(");
  while (!accept(")")) {
    if (sees("*") || sees("**")) fail("unpacking arguments with * is not implemented");
    std::string keyword;
    if (sees("=", 1)) {
      keyword = expect(TokenKind::kName, "a name").text;
      expect("=");
    }
    adopt(call, node(Syntax::kArgument, keyword, expression()));
    if (!sees(")")) expect(",");
  }
}

class StatementParser {
 public:
  StatementParser(std::string_view source, std::string_view name) : in_(lex(source, name), name) {}

  // Stops before the name of a closing tag; with no closers, at the end of the template.
  Node body(std::initializer_list<std::string_view> closers) {
    const ExpressionParser::Nesting nesting(in_);
    Node result = in_.node(Syntax::kBody);
    while (in_.peek().kind != TokenKind::kEnd) {
      const Token& token = in_.expect(in_.peek().kind, "");
      if (token.kind == TokenKind::kText) {
        in_.adopt(result, in_.node(Syntax::kOutput, "", in_.literal(Value::text(token.text))));
        continue;
      }
      if (token.kind == TokenKind::kOutputBegin) {
        in_.adopt(result, in_.node(Syntax::kOutput, "", in_.expression_or_tuple()));
      } else if (std::ranges::any_of(closers, [&](auto c) { return in_.sees(c); })) {
        return result;
      } else {
        in_.adopt(result, statement());
      }
      end_tag();
    }
    if (closers.size() > 0) in_.fail(fmt::format("{{% {} %}} is missing", *closers.begin()));
    return result;
  }

 private:
  void end_tag() { in_.expect(TokenKind::kTagEnd, "the end of the tag"); }
  std::string name() { return in_.expect(TokenKind::kName, "a name").text; }

  Node body_after_tag(std::initializer_list<std::string_view> closers) {
    end_tag();
    return body(closers);
  }

  // A body with variables of its own. `break` and `continue` work only in that of a loop.
  Node scoped_body(std::initializer_list<std::string_view> closers, bool is_loop) {
    const bool was_in_loop = std::exchange(in_loop_, is_loop);
    const bool was_at_top = std::exchange(at_top_, false);
    Node result = body_after_tag(closers);
    in_loop_ = was_in_loop;
    at_top_ = was_at_top;
    return result;
  }

  Node capture_until(std::string_view closer) {
    Node capture = in_.node(Syntax::kCapture, "", scoped_body({closer}, false));
    in_.expect(closer);
    return capture;
  }

  Node statement() {
    const std::string word = name();
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "set") return set_statement();
    if (word == "macro") return macro_statement();
    // transformers' mark for the assistant's words. It prints its body.
    if (word == "generation") return in_.node(Syntax::kOutput, "", capture_until("endgeneration"));
    if (in_loop_ && word == "break") return in_.node(Syntax::kBreak);
    if (in_loop_ && word == "continue") return in_.node(Syntax::kContinue);
    if (word.starts_with("end") || word.starts_with("el") || word == "break" ||
        word == "continue") {
      in_.fail(fmt::format("{{% {} %}} does not belong here", word));
    }
    in_.fail(fmt::format("the statement \"{}\" is not implemented", word));
  }

  Node if_statement() {
    Node result = in_.node(Syntax::kIf);
    do {
      in_.adopt(result, in_.expression());
      in_.adopt(result, body_after_tag({"endif", "elif", "else"}));
    } while (in_.accept("elif"));
    if (in_.accept("else")) {
      in_.adopt(result, in_.literal(Value(true)));
      in_.adopt(result, body_after_tag({"endif"}));
    }
    in_.expect("endif");
    return result;
  }

  // A name, a namespace's field, or names to unpack into.
  Node target() {
    const bool in_brackets = in_.accept("(");
    Node result = in_.node(Syntax::kVariable, name());
    if (in_.accept(".")) {
      result = in_.node(Syntax::kAttribute, name(), std::move(result));
    } else if (in_.sees(",")) {
      result = in_.node(Syntax::kTuple, "", std::move(result));
      while (in_.accept(",")) in_.adopt(result, in_.node(Syntax::kVariable, name()));
    }
    if (in_brackets) in_.expect(")");
    return result;
  }

  Node for_statement() {
    Node result = in_.node(Syntax::kFor, "", target());
    in_.expect("in");
    in_.adopt(result, in_.disjunction());
    in_.adopt(result, in_.accept("if") ? in_.expression() : in_.literal(Value(true)));
    if (in_.sees("recursive")) in_.fail("a recursive loop is not implemented");
    in_.adopt(result, scoped_body({"endfor", "else"}, true));
    in_.adopt(result,
              in_.accept("else") ? scoped_body({"endfor"}, false) : in_.node(Syntax::kBody));
    in_.expect("endfor");
    return result;
  }

  Node set_statement() {
    Node result = in_.node(Syntax::kSet, "", target());
    if (in_.sees("|")) in_.fail("a filter on a set block is not implemented");
    in_.adopt(result, in_.accept("=") ? in_.expression_or_tuple() : capture_until("endset"));
    return result;
  }

  Node macro_statement() {
    if (!at_top_) in_.fail("a macro inside a loop or a macro is not implemented");
    Node result = in_.node(Syntax::kMacro, name());
    in_.expect("(");
    while (!in_.accept(")")) {
      const std::string parameter = name();
      Node fallback = in_.accept("=") ? in_.expression() : in_.literal(Value::undefined(parameter));
      in_.adopt(result, in_.node(Syntax::kArgument, parameter, std::move(fallback)));
      if (!in_.sees(")")) in_.expect(",");
    }
    in_.adopt(result, capture_until("endmacro"));
    return result;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
  bool at_top_ = true;
};

}  // namespace

Program parse(std::string_view source, std::string_view name) {
  return {std::string(name), StatementParser(source, name).body({})};
}

}  // namespace kvstress::jinja
