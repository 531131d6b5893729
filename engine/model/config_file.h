// Typed access to a JSON file of settings. Errors name the file and the key.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json_fwd.h"

namespace kvstress {

// Without a fallback a key is required. A null takes the fallback, except that a null flag is
// false, as it is in Python. Numbers and flags may be written as strings.
class ConfigFile {
 public:
  static constexpr int kMaxSize = 1 << 24;

  explicit ConfigFile(const std::filesystem::path& path);

  // The key is there and is not null.
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_null(std::string_view key) const;
  // Those that are not null.
  std::vector<std::string> keys() const;

  int integer(std::string_view key, std::optional<int> fallback, int min, int max) const;
  int size(std::string_view key, std::optional<int> fallback = {}) const {
    return integer(key, fallback, 1, kMaxSize);
  }
  double real(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  // A list, or one value by itself. Empty if the key is missing.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  // The values of all keys.
  std::vector<std::string> all_texts() const;
  // An object that is not empty.
  std::optional<ConfigFile> section(std::string_view key) const;

  // Throws "<file>: <key> <reason>".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  const Json* find(std::string_view key) const;
  std::vector<const Json*> items(std::string_view key) const;
  int as_integer(std::string_view key, const Json& value, int min, int max) const;
  std::string as_text(std::string_view key, const Json& value) const;
  [[noreturn]] void refuse_value(std::string_view key, const Json& value,
                                 std::string_view expected) const;

  std::string place_;  // The file and the enclosing keys, ready to be followed by a key.
  std::shared_ptr<const Json> object_;
};

}  // namespace kvstress
