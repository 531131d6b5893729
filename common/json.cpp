#include "common/json.h"
#include <algorithm>
#include <clocale>
#include <numeric>
#include <vector>
#include "common/error.h"
#include "common/files.h"
#include "common/text.h"

namespace kvstress {
namespace {

// What people write by hand, and JSON forbids. The parser stopped between the two texts.
std::string_view name_slip(std::string_view before, std::string_view after) {
  if (after.starts_with('#') || after.starts_with("//") || after.starts_with("/*")) {
    return "; JSON has no comments";
  }
  if (after.starts_with('\'') || after.starts_with("\u201C") || after.starts_with("\u201E")) {
    return "; JSON takes straight double quotes";
  }
  const bool closes = after.starts_with('}') || after.starts_with(']');
  return closes && trim(before).ends_with(',') ? "; remove the comma before it" : "";
}

// The library reads fractions with strtod, and mistakes a decimal sign of more than one byte in the
// locale that a host program may have set.
class PlainLocale {
 public:
  PlainLocale() {
    static const auto kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
    outer_ = uselocale(kPlain);
  }
  ~PlainLocale() { uselocale(outer_); }
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;

 private:
  locale_t outer_;
};

// Builds the tree from the parser's events. The library's own builder has no limit on nesting, and
// is quadratic in the size of an ordered object, such as a vocabulary.
class TreeBuilder {
 public:
  TreeBuilder(std::string_view text, std::string_view source, size_t first_line)
      : text_(text), source_(source), first_line_(first_line), open_(1) {}

  Json take_root() { return std::move(open_[0].values[0]); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() {
    Json array = Json::array();
    array.get_ref<Json::array_t&>() = std::move(open_.back().values);
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() {
    Container members = std::move(open_.back());
    open_.pop_back();
    const std::vector<bool> repeated = find_repeats(members);
    Json object = Json::object();
    auto& entries = object.get_ref<Json::object_t&>();
    entries.reserve(members.keys.size());
    for (size_t i = 0; i < members.keys.size(); ++i) {
      if (repeated[i]) continue;
      entries.emplace_back(std::move(members.keys[i]), std::move(members.values[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/, const Json::exception& error) {
    const std::string_view before = text_.substr(0, bytes_read > 0 ? bytes_read - 1 : 0);
    const size_t line = first_line_ + std::count(before.begin(), before.end(), '\n');
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const size_t dash = cause.find(" - "); dash != std::string_view::npos) {
      cause.remove_prefix(dash + 3);
    }
    throw Error("{}, line {}, column {}: not valid JSON: {}{}", source_, line,
                before.size() - before.rfind('\n'), cause.substr(0, 200),
                name_slip(before, text_.substr(before.size())));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth) {
      throw Error("{}: JSON is nested deeper than the limit of {}", place(), kMaxJsonDepth);
    }
    open_.emplace_back();
    return true;
  }

  std::vector<bool> find_repeats(const Container& members) const {
    std::vector<size_t> order(members.keys.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return members.keys[a] < members.keys[b]; });
    std::vector<bool> repeated(order.size());
    for (size_t i = 1; i < order.size(); ++i) {
      if (members.keys[order[i]] != members.keys[order[i - 1]]) continue;
      if (members.values[order[i]] != members.values[order[i - 1]]) {
        throw Error("{}: the key \"{}\" stands twice in one object, with different values", place(),
                    members.keys[order[i]]);
      }
      repeated[order[i]] = true;
    }
    return repeated;
  }

  // Events carry no offset, so the line is known only for a text of one line.
  std::string place() const {
    if (text_.find('\n') != std::string_view::npos) return std::string(source_);
    return fmt::format("{}, line {}", source_, first_line_);
  }

  std::string_view text_;
  std::string_view source_;
  size_t first_line_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, size_t first_line) {
  const PlainLocale plain;
  TreeBuilder builder(text, source, first_line);
  Json::sax_parse(text.begin(), text.end(), &builder);
  // The library takes one for the end of the text, and ignores all that follows.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw Error("{}, line {}: not valid JSON: a zero byte follows the value", source,
                first_line + std::count(text.begin(), text.begin() + zero, '\n'));
  }
  return builder.take_root();
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_text_file(path, kMaxJsonFileBytes), path.string());
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

size_t end_of_json_string(std::string_view text, size_t at) {
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

std::string quote_non_finite(std::string text, NanIs nan) {
  if (text.find("NaN") == text.npos && text.find("Infinity") == text.npos) return text;
  std::string quoted;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = text[at] == '"' ? end_of_json_string(text, at + 1)
                          : std::max(text.find_first_of("\" \t\r\n,:[]{}", at), at + 1);
    const std::string_view word = std::string_view(text).substr(at, end - at);
    if (word == "NaN" && nan == NanIs::kNull) {
      quoted += "null";
    } else if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      quoted += fmt::format("\"{}\"", word);
    } else {
      quoted += word;
    }
  }
  return quoted;
}

std::string replace_lone_surrogates(std::string text) {
  constexpr size_t kEscapeBytes = 6;
  // The first half is D800 to DBFF, and the second DC00 to DFFF.
  const auto is_half = [&](size_t at, std::string_view second_digits) {
    return at + kEscapeBytes <= text.size() && text.compare(at, 2, "\\u") == 0 &&
           (text[at + 2] == 'd' || text[at + 2] == 'D') &&
           second_digits.find(text[at + 3]) != std::string_view::npos &&
           text.find_first_not_of("0123456789abcdefABCDEF", at + 4) >= at + kEscapeBytes;
  };
  for (size_t at = text.find('\\'); at != text.npos; at = text.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + kEscapeBytes, "cdefCDEF")) {
      at += kEscapeBytes;
    } else if (is_half(at, "89abcdefABCDEF")) {
      text.replace(at, kEscapeBytes, "\\ufffd");
    }
  }
  return text;
}

Json read_python_json_file(const std::filesystem::path& path) {
  // The index of a model with a hundred thousand tensors takes about 10 MB.
  constexpr uint64_t kMaxFileBytes = 64 << 20;
  return parse_json(quote_non_finite(read_text_file(path, kMaxFileBytes), NanIs::kText),
                    path.string());
}

}  // namespace kvstress
