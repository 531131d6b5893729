#include <algorithm>
#include <charconv>

#include "common/error.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tokenizer/jinja/template.h"

namespace kvstress::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 256;
constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

// Jinja makes every line end a line feed, and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name) : source_(source), name_(name) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      const size_t tag = find_tag();
      emit_text_before(tag);
      if (tag < source_.size()) lex_tag();
    }
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char peek(size_t ahead) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : ' ';
  }
  bool is_digit(size_t ahead) const { return is_ascii_digit(peek(ahead)); }

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error("{}, line {}: {}", name_, line_, cause);
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest().substr(0, count);
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    at_ += taken.size();
    return taken;
  }

  bool accept(std::string_view text) {
    return rest().starts_with(text) && !take(text.size()).empty();
  }
  std::string_view take_all_of(std::string_view set) { return take(rest().find_first_not_of(set)); }
  void skip_space() { take(end_of_leading(rest(), is_python_space)); }

  void emit(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  size_t find_tag() const {
    for (size_t at = source_.find('{', at_); at != kNone; at = source_.find('{', at + 1)) {
      if (source_.substr(at + 1, 1).find_first_of("{%#") != kNone) return at;
    }
    return source_.size();
  }

  void emit_text_before(size_t tag) {
    const bool starts_line = at_ == 0 || source_[at_ - 1] == '\n';
    std::string_view text = take(tag - at_);
    if (tag < source_.size()) {
      const size_t blank_from = start_of_trailing(text, is_python_space);
      const size_t last_line = text.rfind('\n') + 1;
      const bool is_indent = (last_line > 0 || starts_line) && blank_from <= last_line;
      if (peek(2) == '-') {
        text = text.substr(0, blank_from);
      } else if (peek(2) != '+' && peek(1) != '{' && is_indent) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(TokenKind::kText, text);
  }

  bool accept_tag_end(const std::string& end) {
    if (accept("-" + end)) {
      skip_space();
      return true;
    }
    if (end == "}}") return accept(end);
    if (accept("+" + end)) return true;
    if (!accept(end)) return false;
    accept("\n");
    return true;
  }

  void lex_tag() {
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') {
      while (!accept_tag_end("#}")) {
        if (take(1).empty()) fail("a comment is never closed");
      }
      return;
    }
    emit(kind == '{' ? TokenKind::kOutputBegin : TokenKind::kBlockBegin, "");
    const std::string end = kind == '{' ? "}}" : "%}";
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !accept_tag_end(end); skip_space()) {
      if (at_ == source_.size()) fail("a tag is never closed with " + end);
      lex_token();
    }
    emit(TokenKind::kTagEnd, end);
  }

  void lex_token() {
    if (is_digit(0)) return lex_number();
    if (peek(0) == '"' || peek(0) == '\'') return lex_string();
    if (kNameCharacters.find(peek(0)) != kNone) {
      const std::string_view name = take_all_of(kNameCharacters);
      if (name.size() > kMaxNameBytes) {
        fail(fmt::format("a name is longer than the limit of {} letters", kMaxNameBytes));
      }
      return emit(TokenKind::kName, name);
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(TokenKind::kOperator, pair);
    }
    const std::string_view sign = take(decode_utf8(rest()).bytes);
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(sign) == kNone) {
      fail(fmt::format("unexpected character \"{}\"", sign));
    }
    if (sign == "{") ++open_braces_;
    if (sign == "}") --open_braces_;
    emit(TokenKind::kOperator, sign);
  }

  void lex_number() {
    const bool is_index = source_[at_ - 1] == '.';  // As in pair.0.1
    std::string number(take_all_of(kDigits));
    if (!is_index && peek(0) == '.' && is_digit(1)) {
      number += take(1);
      number += take_all_of(kDigits);
    }
    const bool has_sign = peek(1) == '+' || peek(1) == '-';
    if ((peek(0) == 'e' || peek(0) == 'E') && is_digit(has_sign ? 2 : 1)) {
      number += take(2);
      number += take_all_of(kDigits);
    }
    std::erase(number, '_');
    emit(TokenKind::kNumber, number);
  }

  void lex_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (at_ == source_.size()) fail("a string is never closed");
      if (accept("\\")) {
        append_escape(text);
      } else {
        text += take(1);
      }
    }
    emit(TokenKind::kString, text);
  }

  // As in Python, where an unknown escape keeps its backslash.
  void append_escape(std::string& text) {
    const char letter = peek(0);
    if (const size_t simple = std::string_view("ntrabfv\\'\"").find(letter); simple != kNone) {
      take(1);
      text += "\n\t\r\a\b\f\v\\'\""[simple];
    } else if (const size_t hex = std::string_view("xuU").find(letter); hex != kNone) {
      take(1);
      append_code_point(text, size_t{2} << hex, 16);
    } else if (letter >= '0' && letter <= '7') {
      append_code_point(text, std::min<size_t>(3, rest().find_first_not_of("01234567")), 8);
    } else if (letter == 'N') {
      fail("the escape \\N is not implemented");
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  void append_code_point(std::string& text, size_t digit_count, int base) {
    const std::string_view digits = take(digit_count);
    uint32_t value = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ptr;
    if (end != digits.data() + digit_count || value > 0x10FFFF || (value >> 11) == (0xD800 >> 11)) {
      fail("a string's escape does not give a character");
    }
    append_utf8(text, value);
  }

  std::string_view source_;
  std::string_view name_;
  size_t at_ = 0;
  int line_ = 1;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source, std::string_view name) {
  const std::string text = with_plain_line_ends(source);
  return Lexer(text, name).run();
}

}  // namespace kvstress::jinja
