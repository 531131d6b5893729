// Reads tokens, and parses the expressions among them with Jinja's precedence.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/jinja/lexer.h"
#include "tokenizer/jinja/template.h"

namespace kvstress::jinja {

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

}  // namespace kvstress::jinja
