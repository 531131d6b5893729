#include <algorithm>
#include <cmath>

#include "common/error.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/value.h"

namespace kvstress::jinja {
namespace {

std::string real_text(double number) {
  if (!std::isfinite(number))
    throw Error("printing a number that is not finite is not implemented");
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

// Writes JSON in the given style, or without one Python's repr().
class Writer {
 public:
  explicit Writer(const JsonStyle* json) : json_(json) {}

  TracedText run(const Value& value) {
    write(value, 0);
    return std::move(out_);
  }

 private:
  void put(std::string_view bytes, TextOrigin origin = TextOrigin::kTemplate) {
    check_size(out_.size() + bytes.size());
    StepMeter::spend_characters(1);
    StepMeter::spend_bytes(bytes.size());
    out_.append(bytes, origin);
  }

  void write(const Value& value, int depth) {
    switch (value.kind()) {
      case Kind::kNone:
        return put(json_ ? "null" : "None");
      case Kind::kBool:
        if (value.truthy()) return put(json_ ? "true" : "True");
        return put(json_ ? "false" : "False");
      case Kind::kInteger:
        return put(std::to_string(value.as_integer()));
      case Kind::kReal:
        return put(real_text(value.as_real()));
      case Kind::kString:
        return write_string(value.as_text());
      case Kind::kList:
      case Kind::kTuple:
        return write_list(value, depth);
      case Kind::kDict:
        return write_dict(value.entries(), depth);
      default:
        throw Error("cannot print {}", value.describe());
    }
  }

  void break_line(int depth) {
    if (!json_ || !json_->indent) return;
    put("\n");
    for (int level = 0; level < depth; ++level) put(*json_->indent);
  }

  void begin_item(size_t index, int depth) {
    if (index > 0) put(json_ ? json_->item_separator : ", ");
    break_line(depth + 1);
  }

  void write_list(const Value& list, int depth) {
    const bool round = !json_ && list.is(Kind::kTuple);
    const std::vector<Value>& items = list.items();
    put(round ? "(" : "[");
    for (size_t i = 0; i < items.size(); ++i) {
      begin_item(i, depth);
      write(items[i], depth + 1);
    }
    if (!items.empty()) break_line(depth);
    if (round && items.size() == 1) put(",");
    put(round ? ")" : "]");
  }

  void write_dict(const std::vector<Value::Entry>& entries, int depth) {
    std::vector<const Value::Entry*> order;
    order.reserve(entries.size());
    for (const Value::Entry& entry : entries) order.push_back(&entry);
    if (json_ && json_->sort_keys) {
      std::sort(order.begin(), order.end(), [](const auto* a, const auto* b) {
        return a->first.as_text().bytes() < b->first.as_text().bytes();
      });
    }
    put("{");
    for (size_t i = 0; i < order.size(); ++i) {
      begin_item(i, depth);
      const Value& key = order[i]->first;
      write(json_ && !key.is(Kind::kString) ? Value(Writer(json_).run(key)) : key, depth + 1);
      put(json_ ? json_->key_separator : ": ");
      write(order[i]->second, depth + 1);
    }
    if (!order.empty()) break_line(depth);
    put("}");
  }

  void write_string(const TracedText& text) {
    const std::string_view bytes = text.bytes();
    const auto holds = [&](char c) { return bytes.find(c) != std::string_view::npos; };
    const std::string_view quote = json_ || (holds('\'') && !holds('"')) ? "\"" : "'";
    put(quote);
    for (size_t at = 0; at < bytes.size();) {
      const CodePoint c = decode_utf8(bytes.substr(at));
      const std::string escaped = escape(c.value, quote[0]);
      put(escaped.empty() ? bytes.substr(at, c.bytes) : escaped, text.origin_at(at));
      at += c.bytes;
    }
    put(quote);
  }

  // Empty if the character stands for itself.
  std::string escape(uint32_t c, char quote) const {
    if (c == '\\' || c == static_cast<uint32_t>(quote)) return {'\\', static_cast<char>(c)};
    const std::string_view controls = json_ ? "\n\r\t\b\f" : "\n\r\t";
    if (const size_t at = controls.find(static_cast<char>(c)); c < ' ' && at < controls.size()) {
      return {'\\', "nrtbf"[at]};
    }
    if (json_ ? c >= ' ' && (c < 0x7F || !json_->ensure_ascii) : is_printable(c)) return "";
    StepMeter::spend_steps(1);
    if (!json_) {
      if (c > 0xFFFF) return fmt::format("\\U{:08x}", c);
      return c > 0xFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\x{:02x}", c);
    }
    if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
  }

  const JsonStyle* json_;
  TracedText out_;
};

}  // namespace

TracedText to_text(const Value& value) {
  if (value.is(Kind::kUndefined)) return {};
  return value.is(Kind::kString) ? value.as_text() : Writer(nullptr).run(value);
}

TracedText to_json(const Value& value, const JsonStyle& style) { return Writer(&style).run(value); }

}  // namespace kvstress::jinja
