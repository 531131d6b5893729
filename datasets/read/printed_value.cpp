// A CSV cell holds a list as its writer's language prints it: ['a', "b's"], ('a',), {'a', 'b'},
// NumPy's ['a' 'b'] and [np.str_('a')], {'text': array(['a'], dtype=object)}, or R's c("a", "b").
#include <algorithm>
#include <charconv>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kQuotes = "'\"";

std::optional<Json> parse_if_json(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string_view first_word(std::string_view text) {
  return text.substr(0, text.find_first_of(" \t\r\n,:()[]{}'\""));
}

// Whether `name(value)` only says what type the value has.
bool names_type(std::string_view name) {
  constexpr std::string_view kNames[] = {"array",  "list",  "tuple",     "set",        "frozenset",
                                         "tensor", "Index", "dict_keys", "dict_values"};
  return name.starts_with("np.") || name.starts_with("numpy.") || holds(kNames, name);
}

bool starts_with_bracket(std::string_view text) { return text.find_first_of("[({") == 0; }

// From its first bracket on, if the text starts as a printed value does.
std::string_view from_bracket(std::string_view text) {
  const std::string_view name = first_word(text);
  if (name == "c" || names_type(name)) text.remove_prefix(name.size());
  return starts_with_bracket(text) ? text : "";
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  std::optional<Json> whole() {
    std::optional<Json> parsed = value(0);
    return trim(rest_).empty() ? parsed : std::nullopt;
  }

 private:
  bool take(char c) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::optional<Json> value(int depth) {
    if (depth > kMaxJsonDepth) return std::nullopt;
    if (take('[')) return items(']', depth);
    if (take('(')) return items(')', depth);
    if (take('{')) return items('}', depth);
    const std::string word(first_word(rest_));
    rest_.remove_prefix(word.size());
    if (rest_.find_first_of(kQuotes) == 0) {
      return word.empty() || word == "u" || word == "b" ? string() : std::nullopt;
    }
    if (word == "c" && take('(')) return items(')', depth);
    if (names_type(word) && take('(')) return argument(depth);
    if (word == "None" || word == "nan") return Json();
    if (word == "True" || word == "np.True_") return Json(true);
    if (word == "False" || word == "np.False_") return Json(false);
    return parse_if_json(word.ends_with('.') ? word + '0' : word);  // NumPy's `1.`
  }

  // Of a list, tuple, set or dictionary.
  std::optional<Json> items(char close, int depth) {
    Json::array_t values;
    std::string members;  // As JSON, whose parser refuses a key that stands twice.
    bool has_comma = false;
    while (!take(close)) {
      std::optional<Json> item = value(depth + 1);
      if (!item) return std::nullopt;
      if (close == '}' && take(':')) {
        const std::optional<Json> member = value(depth + 1);
        if (!member) return std::nullopt;
        members += (members.empty() ? "" : ",") + dump_json(*item) + ':' + dump_json(*member);
      } else {
        values.push_back(std::move(*item));
      }
      const bool is_parted = take(',');
      has_comma |= is_parted;
      // Only NumPy leaves commas out, and only in square brackets.
      if (!is_parted && close != ']' && !rest_.starts_with(close)) return std::nullopt;
    }
    if (close == '}' && values.empty()) return parse_if_json('{' + members + '}');
    if (!members.empty() || (close == ')' && !has_comma)) return std::nullopt;
    return Json(std::move(values));
  }

  // What follows `array(`, which may end in `, dtype=object)`.
  std::optional<Json> argument(int depth) {
    std::optional<Json> inner = value(depth + 1);
    if (take(',') && trim(rest_).starts_with("dtype=")) {
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
    }
    return take(')') ? inner : std::nullopt;
  }

  std::optional<Json> string() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    std::string text;
    while (!rest_.empty() && rest_.front() != quote) {
      const char c = rest_.front();
      rest_.remove_prefix(1);
      if (c != '\\') {
        text += c;
      } else if (!read_escape(text)) {
        return std::nullopt;
      }
    }
    if (!take(quote) || find_invalid_utf8(text)) return std::nullopt;
    return Json(std::move(text));
  }

  bool read_escape(std::string& text) {
    if (rest_.empty()) return false;
    const char kind = rest_.front();
    rest_.remove_prefix(1);
    if (const size_t at = std::string_view("nrt\\'\"").find(kind); at != kNone) {
      text += "\n\r\t\\'\""[at];
      return true;
    }
    const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    if (digits == 0 || rest_.size() < digits) return false;
    uint32_t code = 0;
    const char* end = rest_.data() + digits;
    if (std::from_chars(rest_.data(), end, code, 16).ptr != end || code > 0x10FFFF) return false;
    rest_.remove_prefix(digits);
    append_utf8(text, code);
    return true;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Json> parse_printed_value(std::string_view text) {
  text = trim(text);
  const std::string_view body = from_bracket(text);
  if (body.empty()) return std::nullopt;
  if (std::optional<Json> value = parse_if_json(text)) return value;
  // (3, 4) and {1, 2} are answers in mathematics, so these take a sign of a program's hand.
  const bool is_printed =
      text.find_first_of("'\"[") != kNone || text.find("np.") != kNone || text.ends_with(",)");
  std::optional<Json> value = is_printed ? Parser(text).whole() : std::nullopt;
  return value && value->is_structured() ? value : std::nullopt;
}

bool looks_printed(std::string_view text) {
  text = trim(text);
  const std::string_view body = from_bracket(text);
  if (body.empty() || parse_if_json(text)) return false;
  const std::string_view inner = body.substr(std::min(body.find_first_not_of("[({ "), body.size()));
  const bool is_closed = std::string_view("])}").find(text.back()) != kNone;
  const bool is_named = body.size() < text.size() && text.front() != 'c';
  const std::string_view word = first_word(inner);
  // The first item is a text in quotes, or a call such as Decimal('1.5').
  const size_t quote = inner.find_first_of(kQuotes);
  const bool has_text =
      quote != kNone && quote <= word.size() + 1 && inner.rfind(inner[quote]) > quote;
  if (has_text) {
    const bool has_comma = text.find(',') != kNone;
    return is_closed ? body.front() != '(' || has_comma || is_named
                     : has_comma && body.front() == '[';
  }
  // [Paris, paris], as Spark and people write it, or [1 2 ... 9], which NumPy has cut short.
  const bool has_words =
      word.size() > 1 && std::string_view("0123456789+-.\\").find(word[0]) == kNone;
  return body.front() == '[' && text.back() == ']' &&
         ((has_words && text.find(',') != kNone) || text.find(" ... ") != kNone);
}

}  // namespace kvstress
