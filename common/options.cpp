#include "common/options.h"

#include <algorithm>
#include <filesystem>

#include "common/error.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMaxSpecBytes = 4096;

std::string key_of(std::string_view setting) {
  return ascii_lower(trim(setting.substr(0, setting.find('='))));
}

template <typename List>
auto find_key(const List& list, std::string_view key) {
  const std::string wanted = normal_key(key);
  return std::ranges::find_if(list, [&](const auto& one) { return normal_key(one.key) == wanted; });
}

std::vector<std::string> expand_swept_values(std::string_view spec) {
  const std::vector<std::string> parts = split(trim(spec), ':');
  std::vector<std::string> specs = {parts[0]};
  for (const std::string& setting : std::span(parts).subspan(1)) {
    const size_t start = setting.find('=') + 1;
    const std::string value = setting.substr(start);
    std::error_code error;
    const bool is_whole = parse_real(value) || std::filesystem::exists(value, error);
    const std::vector<std::string> values = is_whole ? std::vector{value} : split(value, '+');
    if (specs.size() * values.size() > kMaxListItems) {
      throw Error("\"{}\" sweeps more than the limit of {} combinations", spec, kMaxListItems);
    }
    const std::string key = ":" + setting.substr(0, start);
    std::vector<std::string> longer;
    for (std::string& shorter : specs) {
      shorter += key;
      for (size_t i = 0; i + 1 < values.size(); ++i) longer.push_back(shorter + values[i]);
      longer.push_back(std::move(shorter += values.back()));
    }
    specs = std::move(longer);
  }
  return specs;
}

SettingValue value_of(std::string_view kind, std::string_view spec, std::string_view key,
                      const std::string& typed) {
  return {fmt::format("{} \"{}\": {}", kind, spec, key), {typed}};
}

// The keys and values of `preset` that the policy takes and does not name itself.
std::vector<std::pair<std::string, std::string>> supplied(const std::string& preset,
                                                          const Options& policy) {
  const Options keys("policy default", preset);
  if (keys.name() != policy.name() && keys.name() != policy.given("base")) return {};
  std::vector<std::pair<std::string, std::string>> settings;
  const std::vector<std::string> parts = split(keys.spec(), ':');
  for (const std::string& part : std::span(parts).subspan(1)) {
    const std::string key = key_of(part);
    if (!policy.given(key)) settings.emplace_back(key, keys.given(key).value());
  }
  return settings;
}

}  // namespace

Options::Options(std::string_view kind, std::string_view spec) : kind_(kind), spec_(trim(spec)) {
  if (spec_.size() > kMaxSpecBytes) {
    throw Error("{} \"{}...\" is longer than the limit of {} bytes", kind_, spec_.substr(0, 40),
                kMaxSpecBytes);
  }
  const std::vector<std::string> parts = split(spec_, ':');
  name_ = ascii_lower(trim(parts[0]));
  if (name_.empty()) refuse("the name is missing");
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string_view part = parts[i];
    const size_t equals = part.find('=');
    if (equals == std::string_view::npos) refuse(fmt::format("write \"{}\" as key=value", part));
    KeyValue setting{key_of(part), std::string(trim(part.substr(equals + 1)))};
    if (find_key(settings_, setting.key) != settings_.end()) {
      refuse(fmt::format("{} is given twice", setting.key));
    }
    settings_.push_back(std::move(setting));
  }
}

void Options::prefer(std::string_view key, std::string_view value) {
  preferred_.push_back({std::string(key), std::string(value)});
}

std::optional<std::string> Options::given(std::string_view key) const {
  const auto setting = find_key(settings_, key);
  if (setting == settings_.end()) return std::nullopt;
  return ascii_lower(setting->value);
}

std::optional<std::string> Options::text(std::string_view key, std::string_view fallback,
                                         std::string_view help) {
  const auto preferred = find_key(preferred_, key);
  if (preferred != preferred_.end()) fallback = preferred->value;
  if (find_key(asked_, key) == asked_.end()) {
    asked_.push_back({std::string(key), std::string(fallback), std::string(help)});
  }
  if (const auto setting = find_key(settings_, key); setting != settings_.end())
    return setting->value;
  if (preferred == preferred_.end()) return std::nullopt;
  return preferred->value;
}

std::optional<int> Options::optional_integer(std::string_view key, std::string_view fallback,
                                             int min, int max, std::string_view help) {
  const std::optional<std::string> typed = text(key, fallback, help);
  if (!typed) return std::nullopt;
  return value_of(kind_, spec_, key, *typed).whole(min, max);
}

int Options::integer(std::string_view key, int fallback, int min, int max, std::string_view help) {
  return optional_integer(key, std::to_string(fallback), min, max, help).value_or(fallback);
}

std::optional<double> Options::optional_real(std::string_view key, std::string_view fallback,
                                             double min, double max, std::string_view help) {
  const std::optional<std::string> typed = text(key, fallback, help);
  if (!typed) return std::nullopt;
  return value_of(kind_, spec_, key, *typed).real(min, max);
}

double Options::real(std::string_view key, double fallback, double min, double max,
                     std::string_view help) {
  return optional_real(key, fmt::format("{}", fallback), min, max, help).value_or(fallback);
}

std::string Options::choice(std::string_view key, const std::vector<std::string_view>& choices,
                            std::string_view help) {
  const std::vector<std::string> names(choices.begin(), choices.end());
  const std::string described = fmt::format("{} ({})", help, join(names, ", "));
  const std::string typed = ascii_lower(text(key, names[0], described).value_or(names[0]));
  return value_of(kind_, spec_, key, typed).choice(names);
}

bool Options::flag(std::string_view key, bool fallback, std::string_view help) {
  const std::optional<std::string> typed = text(key, fallback ? "on" : "off", help);
  if (!typed) return fallback;
  if (const std::optional<bool> on = parse_switch(*typed)) return *on;
  refuse(fmt::format("{} must be on or off, not \"{}\"", key, *typed));
}

void Options::refuse_unknown_keys() const {
  for (const KeyValue& setting : settings_) {
    if (find_key(asked_, setting.key) != asked_.end()) continue;
    std::vector<std::string> keys =
        list_of(asked_, [](const OptionInfo& option) { return option.key; });
    refuse(fmt::format("unknown key \"{}\"; the keys of {} are: {}", setting.key, name_,
                       keys.empty() ? "none" : join(keys, ", ")));
  }
}

void Options::refuse(std::string_view reason) const {
  throw Error("{} \"{}\": {}", kind_, spec_, reason);
}

std::string with_settings(std::string_view spec, std::span<const std::string> settings) {
  std::vector<std::string> parts = split(trim(spec), ':');
  for (const std::string& setting : settings) {
    const auto same_key = [&](const std::string& part) {
      return normal_key(key_of(part)) == normal_key(key_of(setting));
    };
    parts.erase(std::remove_if(parts.begin() + 1, parts.end(), same_key), parts.end());
    parts.push_back(setting);
  }
  return join(parts, ":");
}

void SpecList::add_swept(std::string_view spec) {
  const std::vector<std::string> swept = expand_swept_values(spec);
  if ((offered_ += swept.size()) > kMaxListItems) {
    throw Error("with \"{}\" the list sweeps more than the limit of {} combinations", spec,
                kMaxListItems);
  }
  add_all_new(specs_, swept);
}

void prefer_defaults(Options& policy, std::span<const std::string> defaults) {
  for (const std::string& preset : defaults) {
    for (const auto& [key, value] : supplied(preset, policy)) policy.prefer(key, value);
  }
}

std::vector<std::string> defaults_in_use(std::span<const std::string> defaults,
                                         std::span<const std::string> policies) {
  std::vector<std::string> used;
  for (const std::string& preset : defaults) {
    const auto takes_it = [&](const std::string& spec) {
      return !supplied(preset, Options("policy", spec)).empty();
    };
    if (std::ranges::any_of(policies, takes_it)) used.push_back(preset);
  }
  return used;
}

}  // namespace kvstress
