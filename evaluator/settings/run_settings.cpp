// The table of a run's settings. A new setting is a member of RunConfig and an entry here.
#include "evaluator/settings/run_settings.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "engine/policies/policy.h"
#include "kernels/formats/block_format.h"
#include "tasks/metrics/graded.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

constexpr int kMaxThreads = 4096;
constexpr int kMaxShots = 10'000;
constexpr int kMaxConcurrency = 256;
constexpr int kMaxRetries = 1000;
constexpr int kMaxRepeats = 1024;
constexpr double kMaxTemperature = 100;
constexpr double kMaxTimeoutSeconds = 86'400;

enum SettingTrait : unsigned {
  kOfGrid = 1,     // Each extension of a run has its own.
  kShown = 2,      // It stands above the tables, unless it is off or has no value.
  kMustMatch = 4,  // A run is not resumed or merged with another value.
};

struct RunSetting {
  SettingGroup group;
  Setting setting;
  std::optional<Json> stored;  // Its present value, if report.json holds it.
  unsigned traits = 0;
  // What a null means. If nothing, the value is not known yet, and so matches any.
  std::string_view unset;

  // The value, for people.
  std::string text() const {
    if (!stored || stored->is_null()) return std::string(unset);
    if (stored->is_boolean()) return stored->get<bool>() ? "on" : "off";
    return stored->is_string() ? stored->get<std::string>() : dump_json(*stored);
  }
};

// The specs without their labels, which go before the earlier ones in `labels`.
std::vector<std::string> read_specs(Given value, std::vector<Label>& labels,
                                    decltype(&expand_suites) expand) {
  std::vector<Label> given;
  std::vector<std::string> specs = value.list([&](Given item) {
    const Label label = take_label(item.text());
    if (label.text.empty()) return item.text();
    if (const size_t count = expand({&label.name, 1}).size(); count > 1) {
      throw Error("{}: label={} can name only one, but {} stands for {}", value.what, label.text,
                  label.name, count);
    }
    for (const Label& other : given) {
      if ((other.name == label.name) == (other.text == label.text)) continue;
      throw Error("{}: {} has label={}, so {} cannot have label={}", value.what, other.name,
                  other.text, label.name, label.text);
    }
    return given.emplace_back(label).name;
  });
  labels.insert(labels.begin(), given.begin(), given.end());
  return specs;
}

std::vector<std::string> read_budgets(Given value) {
  return value.list([](Given item) { return Budget(item.text()).text(); });
}

std::vector<Regime> read_regimes(Given value) {
  return value.list([](Given item) { return parse_regime(item.text()); });
}

std::string read_kv(Given value) {
  std::vector<std::string> names = run_kv_names();
  names.insert(names.begin(), "auto");
  const std::string name = value.choice(names);
  return name == "auto" ? "" : name;
}

Device read_device(Given value) {
  const std::string name = ascii_lower(trim(value.text()));
  for (const Device::Kind kind : {Device::kAuto, Device::kCpu, Device::kCuda, Device::kMps}) {
    if (Device{kind}.text() == name) return {kind};
  }
  const int64_t index = name.starts_with("cuda:") ? parse_integer(name.substr(5)).value_or(-1) : -1;
  if (index >= 0 && index <= INT32_MAX) return {Device::kCuda, static_cast<int>(index)};
  throw Error("{} must be one of auto, cpu, cuda, cuda:N, mps, not \"{}\"", value.what, name);
}

// In the order of report.json, and within a group in that of the help.
std::vector<RunSetting> setting_table(RunConfig& config) {
  using enum SettingGroup;
  static const std::vector<std::string> kChatModes = {"auto", "on", "off"};
  static const std::vector<std::string> kGradedMetrics = graded_metric_names();
  static const std::vector<std::string> kPrecisions = {"stored", "f32"};
  static const std::vector<std::string> kEngines = {"auto", "native", "transformers"};
  Execution& execution = config.execution;
  Sampling& sampling = config.sampling;
  const auto in_grids = [&config](auto Grid::*axis, auto read) -> std::function<void(Given)> {
    return [&config, axis, read](Given value) {
      const auto items = read(value);
      for (Grid& grid : config.grids) grid.*axis = items;
    };
  };
  const auto only_if = [](bool is_stored, Json value) {
    return is_stored ? std::optional<Json>(std::move(value)) : std::nullopt;
  };

  const Grid first = config.grids.empty() ? Grid() : config.grids[0];
  const bool has_policies = !first.policies.empty();  // Servers have none.
  const std::vector<std::string> defaults = defaults_in_use(config.policy_defaults, config);
  Json regimes;
  for (const Regime regime : first.regimes) regimes.push_back(to_string(regime));
  Json endpoints;
  for (const Endpoint& endpoint : config.endpoints) endpoints.push_back(endpoint.text());

  return {
      {kSamples,
       {"model", "M",
        fmt::format("A model's folder, or its Hugging Face id, with an optional @revision "
                    "(default: {})",
                    kDefaultModel),
        into(config.model)},
       config.model},
      {kSamples,
       {"tasks", "T,..",
        "Tasks or suites, each as name:key=value; see `kvstress list` (default: uuid)",
        in_grids(&Grid::tasks,
                 [&](Given v) { return read_specs(v, config.labels.tasks, expand_suites); })},
       first.tasks,
       kOfGrid},
      {kSamples,
       {"lengths", "N,..",
        "Tokens that a probe's prompt and its reply take together; 16k is 16384 (default: 2048)",
        in_grids(&Grid::lengths, [](Given v) { return v.lengths(1, kMaxLength); })},
       first.lengths,
       kOfGrid},
      {kCells,
       {"policies", "P,..",
        "Policies, each as name:key=value; py:file=FILE:fn=NAME is one of your own, and label=Ours "
        "names any policy or task in reports. Every run also has full (default: scissorhands)",
        in_grids(&Grid::policies,
                 [&](Given v) { return read_specs(v, config.labels.policies, expand_policies); })},
       only_if(has_policies, first.policies),
       kOfGrid},
      {kCells,
       {"budgets", "B,..",
        "Each with a unit: 20% kept, 5x smaller, 256t entries a head, or 16MiB of memory (default: "
        "50%,20%)",
        in_grids(&Grid::budgets, read_budgets)},
       only_if(has_policies, first.budgets),
       kOfGrid},
      {kCells,
       {"regimes", "R,..",
        "Any of streaming (the default), decoding, before-question and after-question",
        in_grids(&Grid::regimes, read_regimes)},
       only_if(has_policies, regimes),
       kOfGrid},
      {kSamples,
       {"samples", "N", "Samples of each task and length (default: 20 of a probe, all of a split)",
        in_grids(&Grid::samples, [](Given v) { return v.whole(1, kMaxSamples); })},
       first.samples ? Json(*first.samples) : Json(),
       kOfGrid},
      {kServers,
       {"endpoint", "NAME=URL",
        "Ask an OpenAI-compatible server in the engine's place, once for each cell; full is the "
        "reference. Keys go before the URL, as in fp8:model=SERVED=URL: model (default: the name "
        "of --model), api (ids, text or chat), key-env (default: KVSTRESS_API_KEY), slack (tokens) "
        "and extras (on or off). Only an endpoint that is typed here is sent a key",
        [&](Given v) { config.endpoints = parse_endpoints(v); }, Repeat::kMany},
       only_if(!endpoints.empty(), endpoints)},
      {kCells,
       {"kv", "TYPE",
        "The cache's number type in full, and in every policy that names none; see "
        "`kvstress list number-types` (default: auto, the type of the model's weights)",
        [&](Given v) { config.kv = read_kv(v); }},
       config.kv.empty() ? Json() : Json(config.kv),
       kShown | kMustMatch},
      {kNoFlag,
       {"policy-defaults", "SPEC,..", "", into(config.policy_defaults)},
       only_if(!defaults.empty(), defaults)},
      {kMetrics,
       {"metrics", "M,..",
        "Graded metrics to add to tasks that generate: kl_divergence, top_token_agreement, "
        "same_reply or answer_logprob",
        [&](Given v) {
          config.metrics = v.list([](Given item) { return item.choice(kGradedMetrics); });
        }},
       only_if(!config.metrics.empty(), config.metrics)},
      {kMetrics,
       {"until-decided", "",
        fmt::format("Stop each cell once `gate` would pass or fail it. --samples is then the most "
                    "that a cell gets (default: {} of a probe)",
                    kDefaultMostSamples),
        into(config.until_decided)},
       only_if(config.until_decided, true),
       kShown},
      {kMetrics,
       {"max-drop", "D", "The limit for --until-decided: 0.05 is five points, or 0.05 nats",
        [&](Given v) { config.max_drop = v.real(0, 1e9); }},
       only_if(config.max_drop.has_value(), config.max_drop.value_or(0)),
       kShown},
      {kMetrics,
       {"metric", "M", "The metric for --until-decided (default: each task's main metric)",
        into(config.metric)},
       only_if(config.metric.has_value(), config.metric.value_or("")),
       kShown},
      {kSamples,
       {"seed", "S", "Decides the samples (default: 0)",
        [&](Given v) { config.seed = v.whole64(0, INT64_MAX); }},
       config.seed,
       kShown | kMustMatch},
      {kSamples,
       {"filler", "FILE",
        "Where probes bury their needles: text or JSON Lines, gzipped or not; or c4, which "
        "downloads; or built-in (the default)",
        into(config.filler)},
       config.filler,
       kShown},
      {kSamples,
       {"data-dir", "DIR", "A folder with a subfolder for each task's data, in place of downloads",
        into(config.data_dir)},
       config.data_dir ? Json(config.data_dir->string()) : Json()},
      {kSamples,
       {"fewshot", "K", "Solved examples before each item of a standard task (default: 0)",
        [&](Given v) { config.fewshot = v.whole(0, kMaxShots); }},
       config.fewshot ? Json(*config.fewshot) : Json(),
       kMustMatch,
       "each task's default"},
      {kSamples,
       {"chat", "auto|on|off",
        "Whether to use the model's chat template. With auto (the default), probes do if there is "
        "one, and standard tasks do not",
        [&](Given v) { config.chat = v.choice<ChatMode>(kChatModes); }},
       kChatModes.at(static_cast<size_t>(config.chat)),
       kShown | kMustMatch},
      {kSamples,
       {"thinking", "",
        "Let the model think first, as some always do. Only its final answer is scored",
        into(config.thinking)},
       config.thinking,
       kShown | kMustMatch},
      {kSamples,
       {"max-thought-tokens", "N",
        fmt::format("The cap on thoughts, which come on top of a probe's length (default: {}, or "
                    "half of the window)",
                    kDefaultThoughtTokens),
        [&](Given v) { config.max_thought_tokens = v.whole(0, kMaxLength); }},
       only_if(config.max_thought_tokens.has_value(), config.max_thought_tokens.value_or(0)),
       kShown | kMustMatch,
       "the default"},
      {kSampling,
       {"temperature", "T",
        "Draw each token, with the same draws in all cells (default: 0, greedy)",
        [&](Given v) { sampling.temperature = v.real(0, kMaxTemperature); }},
       only_if(sampling.is_on(), sampling.temperature),
       kShown | kMustMatch,
       "0"},
      {kSampling,
       {"top-k", "K", "Draw among the K most probable tokens (default: 0, all)",
        [&](Given v) { sampling.top_k = v.whole(0, INT32_MAX); }},
       only_if(sampling.top_k > 0, sampling.top_k),
       kShown | kMustMatch,
       "0"},
      {kSampling,
       {"top-p", "P", "Then among the fewest that hold this share of the probability (default: 1)",
        [&](Given v) { sampling.top_p = v.real(0, 1); }},
       only_if(sampling.top_p < 1, sampling.top_p),
       kShown | kMustMatch,
       "1"},
      {kSampling,
       {"min-p", "P", "Then among those with this share of the best one's probability (default: 0)",
        [&](Given v) { sampling.min_p = v.real(0, 1); }},
       only_if(sampling.min_p > 0, sampling.min_p),
       kShown | kMustMatch,
       "0"},
      {kSampling,
       {"repeats", "N", "Replies to each sample. Its score is their mean, or pass@1 (default: 1)",
        [&](Given v) { sampling.repeats = v.whole(1, kMaxRepeats); }},
       only_if(sampling.repeats > 1, sampling.repeats),
       kShown | kMustMatch,
       "1"},
      {kSamples,
       {"beyond-window", "", "Let a rotary model go past its positions, with a warning",
        into(config.beyond_window)},
       config.beyond_window},
      {kFolder,
       {"shard", "I/N", "Run only share I of N, counted from 0. With auto, a Slurm array decides",
        [&](Given v) { config.shard = parse_shard(v.text()); }},
       config.shard.is_whole() ? Json() : Json(config.shard.text())},
      {kMachine,
       {"engine", "auto|native|transformers",
        "Who runs the model (default: auto, our own engine where it has the model; on a GPU, "
        "transformers if that is installed)",
        [&](Given v) { execution.engine = v.choice<EngineKind>(kEngines); }}},
      {kMachine,
       {"trust-remote-code", "", "Let transformers run the code in the model's repository",
        [&](Given v) {
          execution.trust_remote_code = v.is_on();
          if (execution.trust_remote_code && v.source != SettingValue::Source::kFlag)
            throw Error("{}: only the flag --trust-remote-code can let a model's code run", v.what);
        }}},
      {kMachine,
       {"device", "auto|cpu|cuda|mps",
        "Where to compute; cuda:N picks a GPU (default: auto, a GPU if there is one)",
        [&](Given v) { execution.device = read_device(v); }}},
      {kMachine,
       {"precision", "stored|f32",
        "Multiply in the weights' own type (the default on a GPU), or all in f32 (the default on "
        "the CPU, where stored is faster with bf16 weights and bf16 instructions)",
        [&](Given v) { execution.precision = v.choice<Precision>(kPrecisions); }}},
      {kMachine,
       {"threads", "N",
        "How many to use (default: as many as CPU affinity and the container allow)",
        [&](Given v) { execution.threads = v.whole(1, kMaxThreads); }}},
      {kMachine,
       {"simd", "TARGET", "Vector instructions; see `kvstress list simd` (default: the best)",
        [&](Given v) { execution.simd = ascii_lower(trim(v.text())); }}},
      {kMachine,
       {"memory-limit", "SIZE",
        "Such as 4G. Cells that do not fit at once run in waves (default: 85% of what is "
        "available)",
        [&](Given v) { execution.memory_limit_bytes = v.bytes(); }}},
      {kServers,
       {"concurrency", "N", "Requests under way at each endpoint (default: 4)",
        [&](Given v) { execution.concurrency = v.whole(1, kMaxConcurrency); }}},
      {kServers,
       {"timeout", "SECONDS", "How long one request to an endpoint may take (default: 600)",
        [&](Given v) { execution.timeout_seconds = v.seconds(kMaxTimeoutSeconds); }}},
      {kServers,
       {"retries", "N", "How often a request is sent again after a passing failure (default: 5)",
        [&](Given v) { execution.retries = v.whole(0, kMaxRetries); }}},
      {kFolder,
       {"allow-mixed", "",
        "Accept records from another build, SIMD target or device, or from a server, and mark the "
        "run as mixed",
        into(execution.allow_mixed)}},
      {kFolder,
       {"out", "RUN",
        "The run's folder. A run that is there is resumed or extended (default: one under runs/)",
        into(execution.out)}},
  };
}

// In the order in which people are told of them.
std::vector<RunSetting> settings_with(SettingTrait trait, RunConfig& config) {
  constexpr std::string_view kFirst[] = {"seed", "chat", "thinking", "filler", "fewshot"};
  std::vector<RunSetting> table = setting_table(config);
  std::erase_if(table, [&](const RunSetting& entry) { return (entry.traits & trait) == 0; });
  std::ranges::stable_sort(table, {}, [&](const RunSetting& entry) {
    return std::ranges::find(kFirst, entry.setting.name);
  });
  return table;
}

void write_stored(Json& object, RunConfig config, bool of_grid) {
  for (const RunSetting& entry : setting_table(config)) {
    if (!entry.stored || of_grid != ((entry.traits & kOfGrid) != 0)) continue;
    std::string key = entry.setting.name;
    std::replace(key.begin(), key.end(), '-', '_');
    object[key] = *entry.stored;
  }
}

Setting noting_given(RunConfig& config, Setting setting) {
  setting.read = [&config, plain = setting](Given value) {
    plain.read(value);
    if (plain.is_asked_for_by(value)) add_new(config.given, plain.name);
  };
  return setting;
}

}  // namespace

Settings run_settings(RunConfig& config) {
  Settings settings;
  for (const RunSetting& entry : setting_table(config))
    settings.push_back(noting_given(config, entry.setting));
  return settings;
}

Settings run_settings(RunConfig& config, SettingGroup group) {
  Settings settings;
  for (const RunSetting& entry : setting_table(config)) {
    if (entry.group == group) settings.push_back(noting_given(config, entry.setting));
  }
  return settings;
}

Settings run_settings(RunConfig& config, std::initializer_list<std::string_view> names) {
  const Settings all = run_settings(config);
  Settings settings;
  for (const std::string_view name : names) {
    const Setting* setting = find_named(all, name);
    assert(setting != nullptr);
    settings.push_back(*setting);
  }
  return settings;
}

std::vector<std::string> run_kv_names() {
  std::vector<std::string> names;
  for (const KvType& type : kv_types()) {
    if (type.keys->residual == Residual::kNone) names.emplace_back(type.name);
  }
  return names;
}

Json config_to_json(const RunConfig& config) {
  if (config.grids.empty()) return Json::object();
  Json object = {{"model", config.model}};  // It stands before the grids.
  write_stored(object, config, /*of_grid=*/true);
  for (size_t i = 1; i < config.grids.size(); ++i) {
    write_stored(object["extensions"][i - 1], {.grids = {config.grids[i]}}, /*of_grid=*/true);
  }
  write_stored(object, config, /*of_grid=*/false);
  return object;
}

std::vector<ShownSetting> shown_settings(RunConfig config) {
  std::vector<ShownSetting> shown;
  for (const RunSetting& entry : settings_with(kShown, config)) {
    const bool is_off = !entry.stored || *entry.stored == false;
    if (!is_off && !entry.text().empty()) shown.push_back({entry.setting.name, entry.text()});
  }
  if (const auto used = defaults_in_use(config.policy_defaults, config); !used.empty())
    shown.push_back({"defaults", join(used, " ")});
  return shown;
}

std::vector<std::string> changed_values(RunConfig before, RunConfig now) {
  const std::vector<RunSetting> old_entries = settings_with(kMustMatch, before);
  const std::vector<RunSetting> entries = settings_with(kMustMatch, now);
  std::vector<std::string> changes;
  for (size_t i = 0; i < entries.size(); ++i) {
    const std::string old_text = old_entries[i].text();
    const std::string text = entries[i].text();
    if (old_text.empty() || text.empty() || old_text == text) continue;
    changes.push_back(fmt::format("{}: {}, not {}", entries[i].setting.name, text, old_text));
  }
  return changes;
}

}  // namespace kvstress
