// pandas and `datasets` store a list in a CSV cell as Python prints it: ['a', "b's"], or NumPy's
// ['a' 'b'], or {'text': array(['a', 'b'], dtype=object)}.
#include <charconv>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

// Rewrites the text as JSON, token by token, and leaves judging its structure to parse_json.
class JsonRewriter {
 public:
  explicit JsonRewriter(std::string_view text) : rest_(text) {}

  std::optional<std::string> run() {
    while (!(rest_ = trim(rest_)).empty()) {
      if (!rewrite_token()) return std::nullopt;
    }
    return json_;
  }

 private:
  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool rewrite_token() {
    if (take("array(")) return ++open_arrays_ > 0;
    if (open_arrays_ > 0 && json_.ends_with(']') && close_array()) return true;
    const char c = rest_.front();
    if (c == ',' || c == ':' || c == ']' || c == '}') {
      json_ += c;
      rest_.remove_prefix(1);
      return true;
    }
    // NumPy writes no commas between items.
    if (!json_.empty() && std::string_view("[{,:").find(json_.back()) == std::string_view::npos) {
      json_ += ',';
    }
    if (c == '\'' || c == '"') return rewrite_string();
    const size_t length = c == '[' || c == '{' ? 1 : rest_.find_first_of(" \n,:]}");
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(word.size());
    json_ += word == "None" ? "null" : word == "True" ? "true" : word == "False" ? "false" : word;
    if (json_.ends_with('.')) json_ += '0';  // NumPy's `1.`
    return true;
  }

  // Takes `)` or `, dtype=object)`.
  bool close_array() {
    constexpr size_t kLongestEnding = 256;
    const bool has_type = rest_.starts_with(',') && trim(rest_.substr(1)).starts_with("dtype=");
    const size_t end =
        has_type || rest_.starts_with(')') ? rest_.substr(0, kLongestEnding).find(')') : rest_.npos;
    if (end == rest_.npos) return false;
    rest_.remove_prefix(end + 1);
    --open_arrays_;
    return true;
  }

  bool rewrite_string() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    std::string text;
    while (!rest_.empty() && rest_.front() != quote) {
      if (take("\\")) {
        if (!read_escape(text)) return false;
      } else {
        text += rest_.front();
        rest_.remove_prefix(1);
      }
    }
    json_ += dump_json(text);
    return take({&quote, 1}) && !find_invalid_utf8(text);
  }

  bool read_escape(std::string& text) {
    if (rest_.empty()) return false;
    const char kind = rest_.front();
    rest_.remove_prefix(1);
    if (const size_t at = std::string_view("nrt\\'\"").find(kind); at != std::string_view::npos) {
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
  std::string json_;
  int open_arrays_ = 0;
};

std::optional<Json> parse_if_json(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Json> parse_printed_value(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('[') && !text.starts_with('{')) return std::nullopt;
  if (std::optional<Json> value = parse_if_json(text)) return value;
  const std::optional<std::string> rewritten = JsonRewriter(text).run();
  return rewritten ? parse_if_json(*rewritten) : std::nullopt;
}

}  // namespace kvstress
