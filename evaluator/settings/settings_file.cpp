#include "evaluator/settings/settings_file.h"

#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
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

}  // namespace

void for_each_setting(const Json& object, std::string_view source, const SettingVisitor& visit,
                      std::span<const std::string_view> skipped) {
  if (!object.is_object()) {
    throw Error("{}: settings must be a JSON object, such as {{\"seed\": 1}}", source);
  }
  std::vector<std::string> seen;
  for (const auto& member : object.items()) {
    std::string name = ascii_lower(trim(member.key()));
    std::replace(name.begin(), name.end(), '_', '-');
    const std::string what = fmt::format("{}: \"{}\"", source, member.key());
    if (holds(seen, name)) throw Error("{} is given twice", what);
    seen.push_back(name);
    if (std::find(skipped.begin(), skipped.end(), member.key()) != skipped.end()) continue;
    const bool is_null = member.value().is_null();
    visit(name, is_null ? std::vector<std::string>() : as_typed(member.value(), what), what,
          is_null);
  }
}

}  // namespace kvstress
