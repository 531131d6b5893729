// What was typed for one setting, after its flag or in a config file. Every reader throws an Error
// that names the setting and the bad value.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/lists.h"

namespace kvstress {

struct TypedSetting {
  std::span<const std::string> values;
  std::string_view what;  // Such as "--samples".

  std::string text() const;
  int whole(int min, int max) const;
  double real(double min, double max) const;
  double seconds(double max) const;
  int64_t bytes() const;
  std::string choice(const std::vector<std::string>& choices) const;
  // A switch has the value "", or a word such as "true" or "off".
  bool is_on() const;

  // Lists are never empty, and hold each item once.
  std::vector<std::string> texts() const;
  std::vector<int> wholes(int min, int max) const;
  // Also as 16k.
  std::vector<int> lengths(int min, int max) const;
  std::vector<std::string> choices(const std::vector<std::string>& choices) const;
  template <typename Parse>
  auto list(const Parse& parse) const {
    std::vector<decltype(parse(std::string()))> items;
    for (const std::string& item : texts()) add_new(items, parse(item));
    return items;
  }
};

}  // namespace kvstress
