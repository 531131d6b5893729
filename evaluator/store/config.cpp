// The table of settings.
#include "evaluator/store/config.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr int kMaxThreads = 4096;
constexpr int kMaxShots = 10'000;
constexpr int kMaxConcurrency = 256;
constexpr int kMaxRetries = 1000;
constexpr double kMaxTimeoutSeconds = 86'400;

// What was typed for one setting.
struct Typed {
  std::span<const std::string> values;
  std::string_view what;

  std::string text() const {
    if (values.size() != 1 || trim(values[0]).empty()) throw Error("{} takes one value", what);
    return values[0];
  }
  int whole(int min, int max) const {
    return static_cast<int>(parse_whole_setting(what, text(), min, max));
  }
  double seconds(double max) const {
    const double value = parse_real(trim(text())).value_or(0);
    if (value > 0 && value <= max) return value;
    throw Error("{} must be a number of seconds, above 0 and up to {:g}, not \"{}\"", what, max,
                text());
  }
  bool is_on() const {
    if (values.size() == 1 && values[0].empty()) return true;
    const std::string word =
        parse_choice_setting(what, text(), {"true", "false", "on", "off", "yes", "no", "1", "0"});
    return word == "true" || word == "on" || word == "yes" || word == "1";
  }
  template <typename Parse>
  auto list(Parse parse) const {
    std::vector<decltype(parse(std::string()))> items;
    for (const std::string& item : parse_list_setting(what, values)) add_new(items, parse(item));
    if (items.empty()) throw Error("{} is empty", what);
    return items;
  }
  std::vector<std::string> specs() const {
    return list([](const std::string& item) { return item; });
  }
  std::vector<std::string> budgets() const {
    return list([](const std::string& item) { return Budget(item).text(); });
  }
  std::vector<int> lengths() const {
    return list([&](const std::string& item) {
      return static_cast<int>(parse_whole_setting(what, item, 1, kMaxLength));
    });
  }
};

template <typename Field, typename Value>
void set_all(RunConfig& config, Field Grid::*field, const Value& value) {
  for (Grid& grid : config.grids) grid.*field = value;
}

struct Setting {
  std::string_view name;
  void (*apply)(RunConfig&, Typed);
};

constexpr Setting kSettings[] = {
    {"model", [](RunConfig& c, Typed t) { c.model = t.text(); }},
    {"tasks", [](RunConfig& c, Typed t) { set_all(c, &Grid::tasks, t.specs()); }},
    {"lengths", [](RunConfig& c, Typed t) { set_all(c, &Grid::lengths, t.lengths()); }},
    {"policies", [](RunConfig& c, Typed t) { set_all(c, &Grid::policies, t.specs()); }},
    {"budgets", [](RunConfig& c, Typed t) { set_all(c, &Grid::budgets, t.budgets()); }},
    {"regimes", [](RunConfig& c, Typed t) { set_all(c, &Grid::regimes, t.list(parse_regime)); }},
    {"samples", [](RunConfig& c, Typed t) { set_all(c, &Grid::samples, t.whole(1, kMaxSamples)); }},
    {"seed",
     [](RunConfig& c, Typed t) { c.seed = parse_whole_setting(t.what, t.text(), 0, INT64_MAX); }},
    {"filler", [](RunConfig& c, Typed t) { c.filler = t.text(); }},
    {"data-dir", [](RunConfig& c, Typed t) { c.data_dir = t.text(); }},
    {"fewshot", [](RunConfig& c, Typed t) { c.fewshot = t.whole(0, kMaxShots); }},
    {"chat",
     [](RunConfig& c, Typed t) {
       c.chat = parse_choice_setting(t.what, t.text(), {"auto", "on", "off"});
     }},
    {"thinking", [](RunConfig& c, Typed t) { c.thinking = t.is_on(); }},
    {"beyond-window", [](RunConfig& c, Typed t) { c.beyond_window = t.is_on(); }},
    {"shard", [](RunConfig& c, Typed t) { c.shard = parse_shard(t.text()); }},
    {"device", [](RunConfig& c, Typed t) { c.execution.device = ascii_lower(trim(t.text())); }},
    {"precision",
     [](RunConfig& c, Typed t) {
       c.execution.precision = parse_choice_setting(t.what, t.text(), {"stored", "f32"});
     }},
    {"simd", [](RunConfig& c, Typed t) { c.execution.simd = ascii_lower(trim(t.text())); }},
    {"threads", [](RunConfig& c, Typed t) { c.execution.threads = t.whole(1, kMaxThreads); }},
    {"memory-limit",
     [](RunConfig& c, Typed t) {
       c.execution.memory_limit_bytes = parse_size_setting(t.what, t.text());
     }},
    {"endpoint", [](RunConfig& c, Typed t) { c.endpoints = parse_endpoints(t.values, t.what); }},
    {"concurrency",
     [](RunConfig& c, Typed t) { c.execution.concurrency = t.whole(1, kMaxConcurrency); }},
    {"timeout",
     [](RunConfig& c, Typed t) { c.execution.timeout_seconds = t.seconds(kMaxTimeoutSeconds); }},
    {"retries", [](RunConfig& c, Typed t) { c.execution.retries = t.whole(0, kMaxRetries); }},
    {"allow-mixed", [](RunConfig& c, Typed t) { c.execution.allow_mixed = t.is_on(); }},
    {"out", [](RunConfig& c, Typed t) { c.execution.out = t.text(); }},
};

}  // namespace

std::vector<std::string> setting_names() {
  std::vector<std::string> names;
  for (const Setting& setting : kSettings) names.emplace_back(setting.name);
  return names;
}

void apply_setting(RunConfig& config, std::string_view name, std::span<const std::string> values,
                   std::string_view what) {
  for (const Setting& setting : kSettings) {
    if (setting.name != name) continue;
    setting.apply(config, {values, what});
    return add_new(config.given, std::string(name));
  }
  const std::vector<std::string> names = setting_names();
  throw Error("{} is not a setting{}\nThe settings are: {}", what, suggest(name, names),
              join(names, ", "));
}

}  // namespace kvstress
