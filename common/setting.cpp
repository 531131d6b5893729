#include "common/setting.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// Whether a comma between these is plainly inside a number: "2,048", or "depth=0,5".
bool is_one_number(std::string_view before, std::string_view after) {
  const std::string_view digits = after.substr(0, after.find(':'));
  if (!parse_integer(digits)) return false;
  if (parse_integer(before)) return digits.size() == 3 && digits[0] == '0';
  return parse_integer(before.substr(before.rfind('=') + 1)).has_value();
}

// Such as 16,384, 40,960, 32,767 or 7,500. Other multiples of 512 are left alone: 64,512 is a list.
bool is_usual_length(uint64_t tokens) {
  const bool is_binary = tokens % 512 == 0 && tokens >> std::countr_zero(tokens) < 16;
  return is_binary || std::has_single_bit(tokens + 1) || (tokens % 500 == 0 && tokens < 50'000);
}

}  // namespace

const std::string& SettingValue::only() const {
  if (values.size() != 1) throw Error("{} takes one value", what);
  return values[0];
}

std::string SettingValue::text() const {
  if (trim(only()).empty()) throw Error("{} takes one value", what);
  return only();
}

int64_t SettingValue::whole64(int64_t min, int64_t max) const {
  const std::optional<int64_t> value = parse_integer(trim(only()));
  if (value && *value >= min && *value <= max) return *value;
  throw Error("{} must be a whole number from {} to {}, not \"{}\"", what, min, max, only());
}

int SettingValue::length(int min, int max) const {
  const std::string word = ascii_lower(trim(only()));
  if (!word.ends_with('k') && !word.ends_with('m')) return whole(min, max);
  const std::optional<double> units = parse_real(word.substr(0, word.size() - 1));
  const double tokens = std::ldexp(units.value_or(0), word.ends_with('k') ? 10 : 20);
  if (!units || tokens != std::floor(tokens) || tokens < min || tokens > max) {
    throw Error("{} must be a whole number from {} to {}, where 1k is 1024, not \"{}\"", what, min,
                max, only());
  }
  return static_cast<int>(tokens);
}

double SettingValue::real(double min, double max) const {
  const std::optional<double> value = parse_real(trim(only()));
  if (value && *value >= min && *value <= max) return *value;
  throw Error("{} must be a number from {} to {}, not \"{}\"", what, min, max, only());
}

double SettingValue::seconds(double max) const {
  const double value = parse_real(trim(only())).value_or(0);
  if (value > 0 && value <= max) return value;
  throw Error("{} must be a number of seconds, above 0 and up to {:g}, not \"{}\"", what, max,
              only());
}

int64_t SettingValue::bytes() const {
  const std::string size = ascii_lower(trim(only()));
  constexpr std::string_view kUnits = "kmgt";
  if (const size_t unit = size.find_first_of(kUnits); unit != std::string::npos) {
    const std::string ending = size.substr(unit + 1);
    const double value = std::ldexp(parse_real(trim(size.substr(0, unit))).value_or(0),
                                    10 * static_cast<int>(kUnits.find(size[unit]) + 1));
    if ((ending.empty() || ending == "b" || ending == "i" || ending == "ib") && value >= 1 &&
        value < 0x1p62) {
      return static_cast<int64_t>(value);
    }
  }
  throw Error("{} must be a size with a unit, such as 800M or 4G, not \"{}\"", what, only());
}

size_t SettingValue::index_in(const std::vector<std::string>& names) const {
  const auto found = std::find(names.begin(), names.end(), ascii_lower(trim(only())));
  if (found != names.end()) return found - names.begin();
  throw Error("{} must be one of {}, not \"{}\"", what, join(names, ", "), only());
}

bool SettingValue::is_on() const {
  if (only().empty()) return true;
  if (const std::optional<bool> on = parse_switch(only())) return *on;
  throw Error("{} must be one of true, false, on, off, yes, no, 1, 0, not \"{}\"", what, only());
}

std::vector<std::string> SettingValue::texts() const {
  std::vector<std::string> items;
  for (const std::string& value : values) {
    std::string previous;
    if (items.size() + std::count(value.begin(), value.end(), ',') >= kMaxListItems) {
      throw Error("{} has more than the limit of {} items", what, kMaxListItems);
    }
    for (const std::string& item : split(value, ',')) {
      if (is_one_number(std::exchange(previous, item), item)) {
        throw Error("{} \"{}\": a comma starts a new item, so write numbers as 2048 or 0.5", what,
                    value);
      }
      // Often an unset shell variable, which must not shrink a sweep unnoticed.
      if (trim(item).empty()) throw Error("{} \"{}\" has an empty item", what, value);
      items.emplace_back(trim(item));
    }
  }
  if (items.empty()) throw Error("{} is empty", what);
  std::vector<std::string> distinct;
  add_all_new(distinct, items);
  return distinct;
}

std::vector<int> SettingValue::wholes(int min, int max) const {
  return list([&](const SettingValue& item) { return item.whole(min, max); });
}

std::vector<int> SettingValue::lengths(int min, int max) const {
  std::vector<int> numbers = list([&](const SettingValue& item) { return item.length(min, max); });
  if (source != Source::kStored) refuse_split_length(what, numbers);
  return numbers;
}

void refuse_split_length(std::string_view what, std::span<const int> numbers) {
  constexpr size_t kMostGroups = 3;
  for (size_t first = 0; first < numbers.size(); ++first) {
    if (numbers[first] < 1 || numbers[first] > 999) continue;
    uint64_t whole = numbers[first];
    std::string spelt = std::to_string(whole);
    for (size_t next = first + 1; next < std::min(first + kMostGroups, numbers.size()); ++next) {
      if (numbers[next] < 100 || numbers[next] > 999) break;
      whole = whole * 1000 + numbers[next];
      spelt += fmt::format(",{}", numbers[next]);
      if (!is_usual_length(whole)) continue;
      throw Error(
          "{}: a comma starts a new item, so {} is not {}. Write {}; or, if you mean them apart, "
          "give them in another order",
          what, spelt, whole, whole);
    }
  }
}

std::string normal_key(std::string_view key) {
  std::string name = ascii_lower(trim(key));
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

std::string suggest(std::string_view typed, std::span<const std::string> names) {
  constexpr size_t kMaxEdits = 3;
  const std::string lower = ascii_lower(typed);
  std::string hint;
  size_t least = kMaxEdits + 1;
  for (const std::string& name : names) {
    if (lower.size() > name.size() + kMaxEdits) continue;
    const size_t edits = name.starts_with(lower) ? 1 : edit_distance(lower, name);
    if (edits >= least || 2 * edits > name.size() + 1) continue;
    least = edits;
    hint = fmt::format("; did you mean {}?", name);
  }
  return hint;
}

}  // namespace kvstress
