#include "tokenizer/jinja/template.h"

#include <algorithm>

#include "common/error.h"
#include "tokenizer/jinja/expression_parser.h"

namespace kvstress::jinja {
namespace {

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
      } else if (std::any_of(closers.begin(), closers.end(), [&](auto c) { return in_.sees(c); })) {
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
