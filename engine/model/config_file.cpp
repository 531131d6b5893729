#include "engine/model/config_file.h"

#include <climits>
#include <cmath>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMaxQuotedBytes = 60;

std::optional<double> as_number(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return parse_real(trim(value.get_ref<const std::string&>()));
  return std::nullopt;
}

}  // namespace

ConfigFile::ConfigFile(const std::filesystem::path& path)
    : place_(path.string() + ": "),
      object_(std::make_shared<const Json>(read_python_json_file(path))) {
  if (!object_->is_object()) throw Error("{}expected a JSON object", place_);
}

const Json* ConfigFile::find(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool ConfigFile::is_null(std::string_view key) const {
  return !has(key) && object_->contains(std::string(key));
}

std::vector<std::string> ConfigFile::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) {
    if (!value.is_null()) names.push_back(key);
  }
  return names;
}

int ConfigFile::integer(std::string_view key, std::optional<int> fallback, int min, int max) const {
  if (const Json* value = find(key)) return as_integer(key, *value, min, max);
  if (!fallback) refuse(key, "is missing");
  return *fallback;
}

double ConfigFile::real(std::string_view key, std::optional<double> fallback) const {
  if (const Json* value = find(key)) {
    const std::optional<double> number = as_number(*value);
    if (!number || !std::isfinite(static_cast<float>(*number))) {
      refuse_value(key, *value, "a number within the range of f32");
    }
    return *number;
  }
  if (!fallback) refuse(key, "is missing");
  return *fallback;
}

double ConfigFile::positive(std::string_view key, std::optional<double> fallback) const {
  const double number = real(key, fallback);
  if (static_cast<float>(number) <= 0) refuse(key, fmt::format("must be above 0, not {}", number));
  return number;
}

bool ConfigFile::flag(std::string_view key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback && !is_null(key);
  if (value->is_boolean()) return value->get<bool>();
  const std::string word = value->is_string() ? ascii_lower(text(key)) : "";
  if (word == "true" || as_number(*value) == 1) return true;
  if (word == "false" || as_number(*value) == 0) return false;
  refuse_value(key, *value, "true or false");
}

std::string ConfigFile::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (const Json* value = find(key)) return std::string(trim(as_text(key, *value)));
  if (!fallback) refuse(key, "is missing");
  return std::string(*fallback);
}

std::vector<const Json*> ConfigFile::items(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> list;
  for (const Json& item : *value) list.push_back(&item);
  return list;
}

std::vector<int> ConfigFile::integers(std::string_view key) const {
  return list_of(items(key),
                 [&](const Json* item) { return as_integer(key, *item, INT_MIN, INT_MAX); });
}

std::vector<std::string> ConfigFile::texts(std::string_view key) const {
  return list_of(items(key), [&](const Json* item) { return as_text(key, *item); });
}

std::vector<std::string> ConfigFile::all_texts() const {
  std::vector<std::string> list;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) {
    list.push_back(as_text(key, value));
  }
  return list;
}

std::optional<ConfigFile> ConfigFile::section(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse_value(key, *value, "an object");
  if (value->empty()) return std::nullopt;
  ConfigFile inner = *this;
  inner.place_ = fmt::format("{}{}.", place_, key);
  inner.object_ = std::shared_ptr<const Json>(object_, value);
  return inner;
}

int ConfigFile::as_integer(std::string_view key, const Json& value, int min, int max) const {
  const std::optional<double> number = as_number(value);
  if (!number || *number != std::floor(*number) || *number < min || *number > max) {
    refuse_value(key, value, fmt::format("a whole number from {} to {}", min, max));
  }
  return static_cast<int>(*number);
}

std::string ConfigFile::as_text(std::string_view key, const Json& value) const {
  if (!value.is_string()) refuse_value(key, value, "a string");
  return value.get<std::string>();
}

void ConfigFile::refuse(std::string_view key, std::string_view reason) const {
  throw Error("{}{} {}", place_, key, reason);
}

void ConfigFile::refuse_value(std::string_view key, const Json& value,
                              std::string_view expected) const {
  const std::string quoted = replace_invalid_utf8(dump_json(value).substr(0, kMaxQuotedBytes));
  refuse(key, fmt::format("must be {}, not {}", expected, quoted));
}

}  // namespace kvstress
