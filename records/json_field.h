// Stored types declare each field once, and are written and read by that one declaration:
//
//   void fields(auto& json) {
//     json("n", n);
//     json("depth", depth, kShare | kIfSet);
//   }
//
// `json` is a JsonField. Keys are written in that order. Unknown ones are ignored, so that later
// versions may add some. `fields` is a template so that only those who call it compile it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/budget.h"
#include "common/json_fwd.h"

namespace kvstress {

// Without a rule, a field must be there, unless it is a std::optional: that is null for none.
// Whole numbers are at least 0.
enum FieldRule {
  kMayLack = 1,      // If it is missing or null, the member keeps its default.
  kIfSet = 2,        // The same, and it is left out if it is false, empty or none.
  kShare = 4,        // Its numbers lie in 0..1.
  kNotEmpty = 8,     // Of a list.
  kObjectText = 16,  // The member holds the text of a JSON object.
};

// An enum is stored by name: `enum_names(E)`, beside it, lists the names in the enum's order.
template <typename Enum>
std::string enum_name(Enum value) {
  return enum_names(value).at(static_cast<size_t>(value));
}

template <typename Enum>
std::optional<Enum> parse_enum(std::string_view name) {
  for (size_t index = 0; index < enum_names(Enum{}).size(); ++index) {
    if (name == enum_names(Enum{})[index]) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

// A place in a JSON document that is being read or written. It knows its own path, so that errors
// can name it.
class JsonField {
 public:
  // With `line`, the text is that one line of `source`. With `name`, it is that member of it.
  static JsonField parse(std::string_view text, std::string_view source,
                         std::optional<size_t> line = {}, std::string_view name = "");
  // A document to write into, and all that has been written.
  static JsonField blank();
  const Json& written() const;
  bool is_read() const;

  // A member of an object. It may be missing, which only reading it makes an error.
  JsonField operator[](std::string_view key) const;

  // What `fields` calls.

  template <typename Value>
  void operator()(std::string_view key, Value& value, int rules = 0) const {
    if (!is_read() && (rules & kIfSet) != 0 && !is_set(value)) return;
    const JsonField member = (*this)[key];
    if (is_read() && (rules & (kMayLack | kIfSet)) != 0 && !member.present()) return;
    member.bind(value, rules);
  }
  // Written only if `condition` holds, and read if it is there.
  template <typename Value>
  void only_if(bool condition, std::string_view key, Value& value) const {
    if (is_read() ? present() : condition) (*this)(key, value, kMayLack);
  }
  // It must be there, and null stands for `none`.
  template <typename Value>
  void nullable(std::string_view key, Value& value, std::type_identity_t<Value> none = {}) const {
    std::optional<Value> stored = value == none ? std::nullopt : std::optional<Value>(value);
    require(!is_read() || has(key), key, "is missing");
    (*this)(key, stored);
    if (is_read()) value = stored.value_or(none);
  }
  // Written for scripts, and never read, as it follows from other fields.
  template <typename Value>
  void derived(std::string_view key, Value value) const {
    if (!is_read()) (*this)(key, value);
  }
  // An object with a member for each item, under the item's `name`.
  template <typename Item>
  void named(std::string_view key, std::vector<Item>& items, std::string Item::*name) const {
    const JsonField member = (*this)[key];
    for (const std::string& found : member.open_object()) items.emplace_back().*name = found;
    for (Item& item : items) member[item.*name].bind(item);
  }
  // A list whose items `visit(json, item)` declares.
  template <typename Item, typename Visit>
  void each(std::vector<Item>& items, const Visit& visit) const {
    items.resize(open_list(items.size()));
    for (size_t index = 0; index < items.size(); ++index) visit(at(index), items[index]);
  }
  // Whether there is a `part`, whose fields stand among this object's own. `key` shows it.
  template <typename Part>
  bool includes(std::optional<Part>& part, std::string_view key) const {
    if (is_read() && (*this)[key].present()) part = Part{};
    return part.has_value();
  }
  // Unless they are `known`, the fields that `declare` declares are null, and are not read.
  void null_unless(bool known, const std::function<void()>& declare) const;
  // These two check what has been read. An Error that `check` throws gets the member's place.
  void require(bool condition, std::string_view key, std::string_view problem) const;
  void verify(std::string_view key, const std::function<void()>& check) const;

  // This place itself, and not a member of it.
  void bind(bool& value, int rules = 0) const;
  void bind(int& value, int rules = 0) const;
  void bind(int64_t& value, int rules = 0) const;
  void bind(double& value, int rules = 0) const;
  void bind(std::string& value, int rules = 0) const;
  void bind(Regime& value, int rules = 0) const;
  template <typename Value>
  void bind(std::optional<Value>& value, int rules = 0) const {
    if (is_read()) value = present() ? std::optional<Value>(Value{}) : std::nullopt;
    if (value) return bind(*value, rules);
    if (!is_read()) write_null();
  }
  template <typename Item>
  void bind(std::vector<Item>& items, int rules = 0) const {
    each(items, [&](const JsonField& json, Item& item) { json.bind(item, rules & kShare); });
    if (is_read() && (rules & kNotEmpty) != 0 && items.empty()) refuse("is empty");
  }
  template <typename Value>
  void bind(std::map<std::string, Value>& values, int rules = 0) const {
    for (const std::string& found : open_object()) values.try_emplace(found);
    for (auto& [name, value] : values) (*this)[name].bind(value, rules);
  }
  template <typename Value>
  void bind(Value& value, int /*rules*/ = 0) const {
    if constexpr (std::is_enum_v<Value>) {
      const size_t index = bind_name(static_cast<size_t>(value), enum_names(value));
      if (is_read()) value = static_cast<Value>(index);
    } else {
      value.fields(*this);
    }
  }

  template <typename Value>
  Value as() const {
    Value value{};
    bind(value);
    return value;
  }
  // `fields` changes nothing while it is written.
  template <typename Value>
  const JsonField& write(const Value& value) const {
    bind(const_cast<Value&>(value));
    return *this;
  }

  // Reading by hand.

  bool has(std::string_view key) const { return (*this)[key].value_ != nullptr; }
  // Neither missing nor null.
  bool present() const;
  bool is_list() const;
  bool is_text() const;
  // Each throws an Error if the value is missing or of another type. Numbers may be in quotes.
  std::string text() const;
  double number() const;
  int64_t count() const;  // A whole number, at least 0.
  int small_count() const;
  bool boolean() const;
  std::vector<std::string> keys() const;
  std::vector<JsonField> items() const;
  // Throws "samples.jsonl, line 3: scores.acc <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  struct Document;
  struct Step {
    std::string key;
    std::optional<size_t> index;  // In place of a key.
  };

  template <typename Value>
  static bool is_set(const Value& value) {
    if constexpr (requires { value.empty(); }) return !value.empty();
    if constexpr (std::is_constructible_v<bool, Value>) return static_cast<bool>(value);
    return true;
  }

  JsonField(std::shared_ptr<Document> document, const Json* value, std::vector<Step> path);
  JsonField child(const Json* value, Step step) const;
  JsonField at(size_t index) const;
  // Reading, they give the keys or the size that are there. Writing, they start an empty one.
  std::vector<std::string> open_object() const;
  size_t open_list(size_t size_to_write) const;
  size_t bind_name(size_t index, std::span<const char* const> names) const;
  void write_null() const;
  // Looked up anew each time, since adding a member moves its siblings.
  Json& slot() const;
  const Json& object() const;
  [[noreturn]] void refuse_type(std::string_view expected) const;

  std::shared_ptr<Document> document_;
  const Json* value_;  // What is read. Null if it is missing.
  std::vector<Step> path_;
};

// The caller includes common/json.h.
template <typename Value>
auto to_json(const Value& value) {
  return JsonField::blank().write(value).written();
}

}  // namespace kvstress
