// A place in a JSON document that knows its own path, so that a reader's errors can name it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/json_fwd.h"

namespace kvstress {

class JsonField {
 public:
  // With `line`, the text is that one line of `source`.
  static JsonField parse(std::string_view text, std::string_view source,
                         std::optional<size_t> line = {});

  // A member of an object. It may be missing, which only reading it makes an error.
  JsonField operator[](std::string_view key) const;
  bool has(std::string_view key) const { return (*this)[key].value_ != nullptr; }
  // Neither missing nor null.
  bool present() const;
  bool is_list() const;
  bool is_text() const;

  // Each throws an Error if the value is missing or of another type. Numbers may be in quotes.
  std::string text() const;
  double number() const;
  double share() const;   // From 0 to 1.
  int64_t count() const;  // A whole number, at least 0.
  int small_count() const;
  bool boolean() const;
  std::vector<std::string> keys() const;
  std::vector<JsonField> items() const;
  std::string object_text() const;

  // `read` is one of the readers above, or a function of a field.
  template <typename Read>
  auto if_present(Read read) const -> std::optional<std::invoke_result_t<Read, JsonField>> {
    if (!present()) return std::nullopt;
    return std::invoke(read, *this);
  }
  // A missing list is empty.
  template <typename Read>
  auto list(Read read) const {
    std::vector<std::invoke_result_t<Read, JsonField>> values;
    if (!present()) return values;
    for (const JsonField& item : items()) values.push_back(std::invoke(read, item));
    return values;
  }

  // Throws "samples.jsonl, line 3: scores.acc <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  struct Document;

  JsonField(std::shared_ptr<const Document> document, const Json* value, std::string path);
  [[noreturn]] void refuse_type(std::string_view expected) const;
  const Json& object() const;

  std::shared_ptr<const Document> document_;
  const Json* value_;  // Null if missing.
  std::string path_;
};

}  // namespace kvstress
