// What users type or keep in config files: `budget`, `policy`, `task`, `run.json` and `gate.json`.
#include "common/files.h"
#include "common/options.h"
#include "common/text.h"
#include "datasets/filler.h"
#include "engine/policies/policy.h"
#include "evaluator/gate/rules.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/settings/run_settings.h"
#include "tasks/registry.h"
#include "tests/fuzz/harness.h"
#include "tests/support/support.h"
#include "tokenizer/chat.h"

namespace kvstress::fuzz {
namespace {

constexpr size_t kMostSpecsTried = 3;

void check_budget(const std::string& text) {
  const Budget budget(text);
  expect(Budget(budget.text()).share() == budget.share(), "a budget's text reads back");
  const double number =
      std::strtod(budget.text().substr(0, budget.text().size() - 1).c_str(), nullptr);
  for (const int tokens : {1, 100, 4097, kMaxLength}) {
    const char unit = ascii_lower(budget.text()).back();
    const double exact = unit == 't' ? number : tokens * (unit == '%' ? number / 100 : 1 / number);
    const int entries = budget.entries(tokens);
    expect(entries >= 1 && entries <= std::max(1.0, exact + 1e-6) && entries > exact - 1 - 1e-6,
           "a budget is its share rounded down, and at least 1");
  }
}

void check_policy(const std::string& spec) {
  const Policy policy(spec);
  if (!policy.evicts()) return;
  policy.cache_spec();
  const std::string& name = policy.name();
  expect(defaults_in_use({&spec, 1}, {&spec, 1}).empty() &&
             defaults_in_use({&spec, 1}, {&name, 1}).empty() == (spec.find(':') == spec.npos),
         "a run's default supplies just the keys that a policy leaves out");
  for (const int budget : {1, 2, 100, kMaxLength}) {
    int64_t total = 0;
    for (const Eviction& eviction : policy.layer_evictions(budget, kMaxLength, 5)) {
      const int protected_entries = eviction.protection.sinks + eviction.protection.recent;
      expect(eviction.streaming_keep() >= std::min(eviction.budget, protected_entries) &&
                 eviction.streaming_keep() <= eviction.budget,
             "an eviction leaves the protected entries, and no more than the budget");
      total += eviction.budget;
    }
    expect(total <= 5 * int64_t{budget}, "the layers together keep within the budget");
  }
}

bool is_probe(const std::string& name) {
  return std::any_of(all_tasks().begin(), all_tasks().end(), [&](const TaskEntry& entry) {
    return entry.name == name && entry.family == TaskFamily::kProbe;
  });
}

// Only probes are prepared: other tasks would read the files that a spec names, or download.
void check_task(const std::string& spec) {
  const std::string name = Options("task", spec).name();
  if (name == "custom") return;
  const std::unique_ptr<Task> task = make_task(spec);
  expect(!task->metrics().empty(), "a task has a main metric");
  if (!is_probe(name)) return;
  static const PromptFormat format{Tokenizer(test::fixture("tokenizer/byte-level"))};
  static FillerSource filler;
  constexpr int kLength = 1200;
  accepts([&] {
    const auto samples =
        task->prepare({.format = &format,
                       .window = kLength,
                       .length = task->has_length() ? std::optional(kLength) : std::nullopt,
                       .filler = &filler,
                       .samples = 1});
    expect(samples->sample(0).scripts.at(0).longest() <= kLength, "a probe fits its length");
  });
}

void check_run_config(const std::filesystem::path& file) {
  Manifest manifest{.config = read_run_config(file), .origins = {Origin{}}};
  const RunConfig again = to_manifest(to_report(manifest), "report.json").config;
  expect(again.grids == manifest.config.grids && again.seed == manifest.config.seed &&
             again.model == manifest.config.model && again.fewshot == manifest.config.fewshot,
         "a report's config repeats the run");
}

void check_first(const std::vector<std::string>& specs, void (*check)(const std::string&)) {
  for (size_t i = 0; i < std::min(specs.size(), kMostSpecsTried); ++i) check(specs[i]);
}

bool run(const Files& files) {
  return accepts([&] {
    for (const auto& [name, content] : files) {
      if (name == "budget") check_budget(content);
      if (name == "policy") check_first(expand_policies({&content, 1}), check_policy);
      if (name == "task") check_first(expand_suites({&content, 1}), check_task);
      if (name == "run.json") check_run_config(write_folder(files) / name);
      if (name == "gate.json") {
        parse_gate_rules(content, name).limits_for({"uuid", 64, "h2o", "5x", Regime::kStreaming});
      }
    }
  });
}

// With each default that can be typed as it is shown.
std::string spelt_out(std::string spec, const std::vector<OptionInfo>& options,
                      const std::function<void(const std::string&)>& parse) {
  for (const OptionInfo& option : options) {
    const std::string longer = fmt::format("{}:{}={}", spec, option.key, option.fallback);
    if (option.fallback.find(' ') == std::string::npos && accepts([&] { parse(longer); }))
      spec = longer;
  }
  return spec;
}

std::vector<Files> seeds() {
  std::vector<Files> all;
  for (const char* budget : {"20%", "2.5x", " 256T", ".5 %"}) all.push_back({{"budget", budget}});
  for (const PolicyEntry& entry : all_policies()) {
    const Policy policy(entry.name);
    all.push_back({{"policy", spelt_out(policy.name(), policy.options(), check_policy)}});
  }
  all.push_back({{"policy", "baselines:recent=1+B/4:kv=int8+f16"}});
  all.push_back({{"policy", "h2o:kv-keys=q8_0:kv-values=int4:kv-rotate=on:kv-skip=0/2-3/last1"}});
  for (const TaskEntry& entry : all_tasks()) {
    const std::string name(entry.name);
    if (!accepts([&] { make_task(name); })) continue;
    all.push_back({{"task", spelt_out(name, task_options(entry), make_task)}});
  }
  for (const char* file : {"ci/run.json", "slurm/sweep.json"}) {
    all.push_back({{"run.json", read_file(std::filesystem::path("examples") / file)}});
  }
  all.push_back(
      {{"run.json", R"({"shard":"1/4","memory_limit":"1.5G","thinking":true,"fewshot":2,)"
                    R"("extensions":[{"budgets":"5x,10%","regimes":["after-question"]}]})"}});
  all.push_back({{"run.json", R"({"endpoint":"full:api=chat:slack=1=http://server.invalid/v1"})"}});
  all.push_back({{"gate.json", read_file("examples/ci/gate.json")}});
  all.push_back({{"gate.json", R"({"rules":[{"length":[64,"1*"],"max_peak_bytes":"64MiB"}]})"}});
  return all;
}

}  // namespace

extern const Harness specs_harness = {run, seeds};

}  // namespace kvstress::fuzz
