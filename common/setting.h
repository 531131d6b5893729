// The one reader of what users write for a setting: after a flag, in a config file or in a spec.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/lists.h"

namespace kvstress {

// Of any list setting, as typed and as expanded.
constexpr size_t kMaxListItems = 10'000;

// Every reader throws an Error that names the setting and the bad value.
struct SettingValue {
  enum class Source { kFile, kFlag, kStored };  // kStored: by kvstress, in a report or a finding.

  std::string what;  // Names the setting in errors, such as "--samples".
  std::vector<std::string> values;
  Source source = Source::kFile;

  std::string text() const;
  int whole(int min, int max) const { return static_cast<int>(whole64(min, max)); }
  int64_t whole64(int64_t min, int64_t max) const;
  // A number of tokens: 16384, or 16k or 1M in powers of two, as context windows are named.
  int length(int min, int max) const;
  double real(double min, double max) const;
  double seconds(double max) const;
  // 512M, 4G, 1.5GiB. As in Slurm and Docker, G and GB both mean 2^30.
  int64_t bytes() const;
  // One of `names`, given in any letter case.
  std::string choice(const std::vector<std::string>& names) const { return names[index_in(names)]; }
  // The same as an enumerator, whose names stand in its order.
  template <typename Enum>
  Enum choice(const std::vector<std::string>& names) const {
    return static_cast<Enum>(index_in(names));
  }
  // A switch has the value "", or a word such as "true" or "off".
  bool is_on() const;

  // The comma-separated items of all values. A list is never empty, and holds each item once.
  std::vector<std::string> texts() const;
  std::vector<int> wholes(int min, int max) const;
  // What was stored was accepted once. Anything else goes through refuse_split_length.
  std::vector<int> lengths(int min, int max) const;
  template <typename Enum>
  std::vector<Enum> choices(const std::vector<std::string>& names) const {
    return list([&](const SettingValue& item) { return item.choice<Enum>(names); });
  }
  // `read` takes each item as a SettingValue.
  template <typename Read>
  auto list(const Read& read) const {
    std::vector<decltype(read(*this))> items;
    for (const std::string& item : texts()) add_new(items, read(SettingValue{what, {item}}));
    return items;
  }

 private:
  const std::string& only() const;
  size_t index_in(const std::vector<std::string>& names) const;
};

// Refuses neighbours that spell one usual length with its commas, as 16,384 does and 256,512 does
// not.
void refuse_split_length(std::string_view what, std::span<const int> numbers);

// A key may be written in any letter case, and with `_` for `-`. This is its spelling as a flag.
std::string normal_key(std::string_view key);

// "; did you mean NAME?" if one of the names is close to what was typed, and otherwise nothing.
std::string suggest(std::string_view typed, std::span<const std::string> names);

}  // namespace kvstress
