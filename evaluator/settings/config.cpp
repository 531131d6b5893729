// The table of settings.
#include "evaluator/settings/config.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/policy_defaults.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/settings/typed_setting.h"
#include "kernels/kv_format.h"

namespace kvstress {
namespace {

constexpr int kMaxThreads = 4096;
constexpr int kMaxShots = 10'000;
constexpr int kMaxConcurrency = 256;
constexpr int kMaxRetries = 1000;
constexpr double kMaxTimeoutSeconds = 86'400;

using Typed = TypedSetting;

std::string checked_budget(const std::string& typed) { return Budget(typed).text(); }

std::string checked_kv(Typed typed) {
  std::vector<std::string> names = run_kv_names();
  names.insert(names.begin(), "auto");
  const std::string name = typed.choice(names);
  return name == "auto" ? "" : name;
}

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
    {"tasks", [](RunConfig& c, Typed t) { set_all(c, &Grid::tasks, t.texts()); }},
    {"lengths",
     [](RunConfig& c, Typed t) { set_all(c, &Grid::lengths, t.lengths(1, kMaxLength)); }},
    {"policies", [](RunConfig& c, Typed t) { set_all(c, &Grid::policies, t.texts()); }},
    {"budgets", [](RunConfig& c, Typed t) { set_all(c, &Grid::budgets, t.list(checked_budget)); }},
    {"regimes", [](RunConfig& c, Typed t) { set_all(c, &Grid::regimes, t.list(parse_regime)); }},
    {"samples", [](RunConfig& c, Typed t) { set_all(c, &Grid::samples, t.whole(1, kMaxSamples)); }},
    {"kv", [](RunConfig& c, Typed t) { c.kv = checked_kv(t); }},
    {"policy-defaults", [](RunConfig& c, Typed t) { c.policy_defaults = t.texts(); }},
    {"seed",
     [](RunConfig& c, Typed t) { c.seed = parse_whole_setting(t.what, t.text(), 0, INT64_MAX); }},
    {"filler", [](RunConfig& c, Typed t) { c.filler = t.text(); }},
    {"data-dir", [](RunConfig& c, Typed t) { c.data_dir = t.text(); }},
    {"fewshot", [](RunConfig& c, Typed t) { c.fewshot = t.whole(0, kMaxShots); }},
    {"chat",
     [](RunConfig& c, Typed t) {
       c.chat = t.choice({"auto", "on", "off"});
     }},
    {"thinking", [](RunConfig& c, Typed t) { c.thinking = t.is_on(); }},
    {"beyond-window", [](RunConfig& c, Typed t) { c.beyond_window = t.is_on(); }},
    {"shard", [](RunConfig& c, Typed t) { c.shard = parse_shard(t.text()); }},
    {"device", [](RunConfig& c, Typed t) { c.execution.device = ascii_lower(trim(t.text())); }},
    {"precision",
     [](RunConfig& c, Typed t) {
       c.execution.precision = t.choice({"stored", "f32"});
     }},
    {"simd", [](RunConfig& c, Typed t) { c.execution.simd = ascii_lower(trim(t.text())); }},
    {"threads", [](RunConfig& c, Typed t) { c.execution.threads = t.whole(1, kMaxThreads); }},
    {"memory-limit", [](RunConfig& c, Typed t) { c.execution.memory_limit_bytes = t.bytes(); }},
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

std::vector<std::string> run_kv_names() {
  std::vector<std::string> names;
  for (size_t type = 0; type < std::size(kKvTypes); ++type) {
    const KvFormat format{static_cast<KvType>(type)};
    if (!format.is_kivi()) names.emplace_back(format.name());
  }
  return names;
}

std::vector<std::string> setting_names() {
  std::vector<std::string> names;
  for (const Setting& setting : kSettings) names.emplace_back(setting.name);
  return names;
}

std::vector<std::string> defaults_in_use(const std::vector<std::string>& defaults,
                                         const RunConfig& config) {
  std::vector<std::string> used;
  for (const Grid& grid : config.grids) add_all_new(used, defaults_in_use(defaults, grid.policies));
  std::sort(used.begin(), used.end());
  return used;
}

void join_defaults(RunConfig& config, const RunConfig& other) {
  config.policy_defaults = defaults_in_use(config.policy_defaults, config);
  add_all_new(config.policy_defaults, defaults_in_use(other.policy_defaults, other));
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
