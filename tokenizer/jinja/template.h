// A template: its syntax tree, parsing and rendering.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {

// Beside each kind: its `text`, if it has one, and its children.
enum class Syntax {
  kLiteral,
  kVariable,     // name
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, key, value...
  kAttribute,    // name; object
  kIndex,        // object, key
  kSlice,        // object, start, stop, step
  kArgument,     // keyword or nothing; value
  kCall,         // function, arguments...
  kFilter,       // name; subject, arguments...
  kTest,         // name; subject, arguments...
  kNot,          // operand
  kAnd,          // left, right
  kOr,           // left, right
  kCalculate,    // sign; left, right
  kCompare,      // signs, with commas between; operands...
  kConditional,  // then, condition, otherwise

  kBody,     // statements...
  kOutput,   // value
  kIf,       // condition, body, condition, body...
  kFor,      // target, items, condition, body, body if there are none
  kSet,      // target, value
  kCapture,  // body, whose output is the value
  kMacro,    // name; parameters as arguments with their defaults..., capture
  kBreak,
  kContinue
};

struct Node {
  Syntax syntax;
  int line = 0;
  std::string text;
  Value literal;
  std::vector<Node> children;
  int height = 1;
};

struct Program {
  std::string name;  // For messages.
  Node body;
};

// Errors give `name` and the line. A statement that is not implemented is refused by name.
Program parse(std::string_view source, std::string_view name);

// Errors give the template's name and line. One that the template raised itself is a Raised.
TracedText render(const Program& program, const std::vector<Named>& variables,
                  size_t max_steps = kMaxSteps);

// Cuts a template into tokens, with the white-space rules that transformers switches on.

enum class TokenKind {
  kText,
  kOutputBegin,
  kBlockBegin,
  kTagEnd,
  kName,
  kString,
  kNumber,
  kOperator,
  kEnd
};

struct Token {
  TokenKind kind;
  std::string text;  // A string's escapes are resolved.
  int line;
};

// The last token is kEnd. `name` names the template in errors.
std::vector<Token> lex(std::string_view source, std::string_view name);

}  // namespace kvstress::jinja
