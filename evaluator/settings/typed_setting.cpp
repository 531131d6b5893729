#include "evaluator/settings/typed_setting.h"

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"

namespace kvstress {

std::string TypedSetting::text() const {
  if (values.size() != 1 || trim(values[0]).empty()) throw Error("{} takes one value", what);
  return values[0];
}

int TypedSetting::whole(int min, int max) const {
  return static_cast<int>(parse_whole_setting(what, text(), min, max));
}

double TypedSetting::real(double min, double max) const {
  const std::optional<double> value = parse_real(trim(text()));
  if (value && *value >= min && *value <= max) return *value;
  throw Error("{} must be a number from {} to {}, not \"{}\"", what, min, max, text());
}

double TypedSetting::seconds(double max) const {
  const double value = parse_real(trim(text())).value_or(0);
  if (value > 0 && value <= max) return value;
  throw Error("{} must be a number of seconds, above 0 and up to {:g}, not \"{}\"", what, max,
              text());
}

int64_t TypedSetting::bytes() const { return parse_size_setting(what, text()); }

std::string TypedSetting::choice(const std::vector<std::string>& choices) const {
  return parse_choice_setting(what, text(), choices);
}

bool TypedSetting::is_on() const {
  if (values.size() == 1 && values[0].empty()) return true;
  const std::string word = choice({"true", "false", "on", "off", "yes", "no", "1", "0"});
  return word == "true" || word == "on" || word == "yes" || word == "1";
}

std::vector<std::string> TypedSetting::texts() const {
  std::vector<std::string> items;
  add_all_new(items, parse_list_setting(what, values));
  if (items.empty()) throw Error("{} is empty", what);
  return items;
}

std::vector<int> TypedSetting::wholes(int min, int max) const {
  return list([&](const std::string& item) {
    return static_cast<int>(parse_whole_setting(what, item, min, max));
  });
}

std::vector<int> TypedSetting::lengths(int min, int max) const {
  return list([&](const std::string& item) { return parse_length_setting(what, item, min, max); });
}

std::vector<std::string> TypedSetting::choices(const std::vector<std::string>& choices) const {
  return list([&](const std::string& item) { return parse_choice_setting(what, item, choices); });
}

}  // namespace kvstress
