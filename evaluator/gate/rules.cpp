#include "evaluator/gate/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/files.h"
#include "common/setting.h"
#include "common/text.h"
#include "records/json_field.h"

namespace kvstress {
namespace {

constexpr uint64_t kMaxRulesBytes = uint64_t{1} << 20;

bool matches_pattern(std::string_view text, const std::string& pattern) {
  const std::vector<std::string> pieces = split(pattern, '*');
  if (pieces.size() == 1) return text == pattern;
  if (!text.starts_with(pieces.front())) return false;
  text.remove_prefix(pieces.front().size());
  for (size_t i = 1; i + 1 < pieces.size(); ++i) {
    const size_t at = text.find(pieces[i]);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + pieces[i].size());
  }
  return text.ends_with(pieces.back());
}

bool is_plain_name(const std::string& pattern) {
  return !pattern.empty() && pattern.find('*') == std::string::npos;
}

struct Coordinate {
  const char* name;
  std::vector<std::string> CellSelector::*patterns;
  std::string (*of)(const CellKey&);

  bool matches(const CellKey& key, const std::string& pattern) const {
    if (matches_pattern(ascii_lower(of(key)), ascii_lower(pattern))) return true;
    if (patterns == &CellSelector::policy && pattern == key.shown_policy()) return true;
    if (patterns == &CellSelector::task && pattern == key.shown_task()) return true;
    return patterns == &CellSelector::budget && key.budget && is_plain_name(pattern) &&
           Budget(pattern).rank() == Budget(*key.budget).rank();
  }
};

constexpr std::array kCoordinates = {
    Coordinate{"task", &CellSelector::task, [](const CellKey& key) { return key.task; }},
    Coordinate{"length", &CellSelector::length,
               [](const CellKey& key) { return key.length ? std::to_string(*key.length) : ""; }},
    Coordinate{"policy", &CellSelector::policy, [](const CellKey& key) { return key.policy; }},
    Coordinate{"budget", &CellSelector::budget,
               [](const CellKey& key) { return key.budget.value_or(""); }},
    Coordinate{"regime", &CellSelector::regime,
               [](const CellKey& key) { return key.regime ? to_string(*key.regime) : ""; }},
};

// The members of an object, with keys in any letter case and with `-` or `_`. A key that is never
// asked for is refused: a misspelt limit would otherwise let everything through.
class Members {
 public:
  explicit Members(JsonField object) : object_(std::move(object)), keys_(object_.keys()) {}

  std::optional<JsonField> take(const std::string& name) {
    asked_.push_back(name);
    std::optional<JsonField> found;
    for (const std::string& key : keys_) {
      if (normal_key(key) != normal_key(name)) continue;
      if (found) object_[key].refuse("is given twice");
      found = object_[key];
    }
    return found;
  }

  void refuse_unknown_keys() const {
    for (const std::string& key : keys_) {
      const auto is_key = [&](const auto& name) { return normal_key(name) == normal_key(key); };
      if (is_key("comment") || std::ranges::any_of(asked_, is_key)) continue;
      object_[key].refuse("is not a known key; the keys here are: comment, " + join(asked_, ", "));
    }
  }

 private:
  JsonField object_;
  std::vector<std::string> keys_;
  std::vector<std::string> asked_;
};

double amount(const JsonField& field) {
  if (field.number() < 0) field.refuse("should not be negative");
  return field.number();
}

double share(const JsonField& field) {
  if (amount(field) > 1) field.refuse("should lie in 0..1");
  return field.number();
}

// A number of bytes, or a size as flags take it.
double byte_count(const JsonField& field) {
  if (!field.is_text() || parse_real(trim(field.text()))) return amount(field);
  try {
    return static_cast<double>(SettingValue{"", {field.text()}}.bytes());
  } catch (const Error&) {
    field.refuse("should be a number of bytes, or a size with a unit, such as \"64M\" or \"1GiB\"");
  }
}

Limits take_limits(Members& members) {
  Limits limits;
  const auto take = [&](const char* name, auto& limit, auto read) {
    if (const auto field = members.take(name)) limit = std::invoke(read, *field);
  };
  take("metric", limits.metric, &JsonField::text);
  take("max_drop", limits.max_drop, amount);
  take("min_reference", limits.min_reference, share);
  take("floor", limits.floor, amount);
  take("ceiling", limits.ceiling, amount);
  take("max_peak_bytes", limits.max_peak_bytes, byte_count);
  take("max_mean_bytes", limits.max_mean_bytes, byte_count);
  take("max_memory_ratio", limits.max_memory_ratio, amount);
  take("observed", limits.observed, &JsonField::boolean);
  take("skip", limits.skip, &JsonField::boolean);
  return limits;
}

std::vector<std::string> take_patterns(Members& members, const std::string& name) {
  const std::optional<JsonField> field = members.take(name);
  if (!field) return {};
  std::vector<std::string> patterns;
  for (const JsonField& item : field->is_list() ? field->items() : std::vector{*field}) {
    const bool is_number = name == "length" && !item.is_text();
    for (const std::string& part :
         split(is_number ? std::to_string(item.count()) : item.text(), ',')) {
      patterns.emplace_back(trim(part));
    }
  }
  if (patterns.empty()) field->refuse("is an empty list, which would choose no cell");
  return patterns;
}

GateRule parse_rule(const JsonField& json, std::string place) {
  Members members(json);
  GateRule rule{.place = std::move(place)};
  for (const Coordinate& coordinate : kCoordinates) {
    rule.cells.*coordinate.patterns = take_patterns(members, coordinate.name);
  }
  for (std::string& length : rule.cells.length) {
    if (!is_plain_name(length)) continue;
    length = std::to_string(SettingValue{rule.place + ".length", {length}}.length(1, INT32_MAX));
  }
  for (const std::string& budget : rule.cells.budget) {
    if (is_plain_name(budget)) within(rule.place, [&] { return Budget(budget); });
  }
  rule.limits = take_limits(members);
  members.refuse_unknown_keys();
  return rule;
}

}  // namespace

void Limits::override_with(const Limits& other) {
  const auto take = [&](auto... limit) {
    ((this->*limit = other.*limit ? other.*limit : this->*limit), ...);
  };
  take(&Limits::metric, &Limits::max_drop, &Limits::min_reference, &Limits::floor, &Limits::ceiling,
       &Limits::max_peak_bytes, &Limits::max_mean_bytes, &Limits::max_memory_ratio,
       &Limits::observed, &Limits::skip);
}

bool Limits::demands_anything() const {
  return max_drop || floor || ceiling || max_peak_bytes || max_mean_bytes || max_memory_ratio;
}

const MetricDescription& judged_metric(const TaskDescription& task, const Limits& limits) {
  const MetricDescription* metric = task.find_metric(limits.metric.value_or(task.metrics[0].name));
  if (metric == nullptr) {
    throw Error("{} has no metric \"{}\"; its metrics are: {}", task.name, *limits.metric,
                join(names_in(task.metrics), ", "));
  }
  if (metric->is_bounded() && *limits.max_drop >= 1) {
    throw Error("--max-drop is {:g}, but {} lies in 0..1; write 0.05 for 5%", *limits.max_drop,
                metric->name);
  }
  return *metric;
}

bool CellSelector::matches(const CellKey& key) const {
  return std::ranges::all_of(kCoordinates, [&](const Coordinate& coordinate) {
    const std::vector<std::string>& patterns = this->*coordinate.patterns;
    const auto is_match = [&](const std::string& one) { return coordinate.matches(key, one); };
    return patterns.empty() || std::ranges::any_of(patterns, is_match);
  });
}

bool GateRules::compares() const {
  const auto has_drop = [](const GateRule& rule) { return rule.limits.max_drop.has_value(); };
  return defaults.max_drop || std::ranges::any_of(rules, has_drop);
}

void GateRules::refuse_idle_names(std::span<const CellKey> cells) const {
  if (cells.empty()) return;
  for (const GateRule& rule : rules) {
    if (std::ranges::none_of(cells, [&](const CellKey& key) { return rule.cells.matches(key); })) {
      throw Error(
          "{} chooses no cell of the run, whose cells are such as \"{}\"; a name must match in "
          "full, or end in *",
          rule.place, cells.back().name());
    }
    for (const Coordinate& coordinate : kCoordinates) {
      for (const std::string& pattern : rule.cells.*coordinate.patterns) {
        const auto is_match = [&](const CellKey& key) { return coordinate.matches(key, pattern); };
        if (std::ranges::any_of(cells, is_match)) continue;
        throw Error("{}: no cell has the {} \"{}\"; a name must match in full, or end in *",
                    rule.place, coordinate.name, pattern);
      }
    }
  }
}

Limits GateRules::limits_for(const CellKey& key) const {
  Limits limits = defaults;
  for (const GateRule& rule : rules) {
    if (rule.cells.matches(key)) limits.override_with(rule.limits);
  }
  return limits;
}

GateRules parse_gate_rules(std::string_view text, std::string_view source) {
  Members members(JsonField::parse(text, source));
  GateRules rules{.defaults = take_limits(members)};
  if (const std::optional<JsonField> list = members.take("rules")) {
    for (const JsonField& rule : list->items()) {
      rules.rules.push_back(
          parse_rule(rule, fmt::format("{}: rules[{}]", source, rules.rules.size())));
    }
  }
  members.refuse_unknown_keys();
  return rules;
}

GateRules read_gate_rules(const std::filesystem::path& file) {
  return parse_gate_rules(read_text_file(file, kMaxRulesBytes), file.string());
}

}  // namespace kvstress
