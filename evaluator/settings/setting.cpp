#include "evaluator/settings/setting.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"

namespace kvstress {
namespace {

std::vector<std::string> as_typed(const Json& value, std::string_view what) {
  std::vector<std::string> values;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    if (item.is_structured() || item.is_null()) {
      throw Error("{} must be a text, a number or a list of those", what);
    }
    std::string text = item.is_string() ? item.get<std::string>() : dump_json(item);
    if (item.is_number_float() && text.ends_with(".0")) text.resize(text.size() - 2);
    values.push_back(std::move(text));
  }
  return values;
}

std::vector<std::string> names_of(const Settings& settings) {
  std::vector<std::string> names;
  for (const Setting& setting : settings) add_new(names, setting.name);
  return names;
}

}  // namespace

Settings operator+(Settings settings, const Settings& more) {
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

void reword(Settings& settings, std::string_view name, std::string help) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  assert(found != settings.end());
  found->help = std::move(help);
}

void read_settings(const Json& object, const Settings& settings, const SettingsFile& file) {
  if (!object.is_object()) {
    throw Error("{}: settings must be a JSON object, such as {{\"seed\": 1}}", file.name);
  }
  std::vector<std::string> seen;
  for (const auto& member : object.items()) {
    const std::string name = normal_key(member.key());
    SettingValue value{fmt::format("{}: \"{}\"", file.name, member.key()), {}, file.source};
    if (holds(seen, name)) throw Error("{} is given twice", value.what);
    seen.push_back(name);
    if (holds(file.skipped, member.key())) continue;
    if (!member.value().is_null()) value.values = as_typed(member.value(), value.what);
    const Setting* setting = find_named(settings, name);
    if (setting == nullptr) {
      const std::vector<std::string> names = names_of(settings);
      throw Error("{} is not {}{}\nThe settings are: {}", value.what, file.key_is,
                  suggest(name, names), join(names, ", "));
    }
    if (!member.value().is_null()) setting->read(value);
  }
}

}  // namespace kvstress
