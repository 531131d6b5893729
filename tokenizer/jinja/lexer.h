// Cuts a template into tokens, with the white-space rules that transformers switches on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvstress::jinja {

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
