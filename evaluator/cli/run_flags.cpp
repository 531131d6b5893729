#include "evaluator/cli/run_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/setting.h"

namespace kvstress {
namespace {

std::vector<Flag> all_run_flags() {
  return {
      {"model", "M",
       fmt::format("A model's folder, or its Hugging Face id, with an optional @revision "
                   "(default: {})",
                   kDefaultModel)},
      {"tasks", "T,..",
       "Tasks or suites, each as name:key=value; see `kvstress list` (default: uuid)",
       Repeat::kMany},
      {"lengths", "N,..",
       "Tokens that a probe's prompt and its reply take together; 16k is 16384 (default: 2048)",
       Repeat::kMany},
      {"samples", "N", "Samples of each task and length (default: 20 of a probe, all of a split)"},
      {"seed", "S", "Decides the samples (default: 0)"},
      {"filler", "FILE",
       "Where probes bury their needles: text or JSON Lines, gzipped or not; or c4, which "
       "downloads; or built-in (the default)"},
      {"data-dir", "DIR", "A folder with a subfolder for each task's data, in place of downloads"},
      {"fewshot", "K", "Solved examples before each item of a standard task (default: 0)"},
      {"chat", "auto|on|off",
       "Whether to use the model's chat template. With auto (the default), probes do if there is "
       "one, and standard tasks do not"},
      {"thinking", "", "Turn on the chat template's thinking mode"},
      {"beyond-window", "", "Let a rotary model go past its positions, with a warning"},
      {"policies", "P,..",
       "Policies, each as name:key=value; py:file=FILE:fn=NAME is one of your own. Every run also "
       "has full (default: scissorhands)",
       Repeat::kMany},
      {"budgets", "B,..",
       "Each with a unit: 20% kept, 5x smaller, or 256t entries a head (default: 50%,20%)",
       Repeat::kMany},
      {"regimes", "R,..", "Any of streaming (the default), before-question and after-question",
       Repeat::kMany},
      {"kv", "TYPE",
       "The cache's number type in full, and in every policy that names none: f32, f16, bf16, "
       "fp8_e4m3, fp8_e5m2, int8 or int4 (default: auto, the type of the model's weights)"},
      {"endpoint", "NAME=URL",
       "Ask an OpenAI-compatible server in the engine's place, once for each cell; full is the "
       "reference. Keys go before the URL, as in fp8:model=SERVED=URL: model (default: the name of "
       "--model), api (ids, text or chat), key-env (default: KVSTRESS_API_KEY), slack (tokens) "
       "and extras (on or off). Only an endpoint that is typed here is sent a key",
       Repeat::kMany},
      {"concurrency", "N", "Requests under way at each endpoint (default: 4)"},
      {"timeout", "SECONDS", "How long one request to an endpoint may take (default: 600)"},
      {"retries", "N", "How often a request is sent again after a passing failure (default: 5)"},
      {"shard", "I/N", "Run only share I of N, counted from 0. With auto, a Slurm array decides"},
      {"allow-mixed", "",
       "Accept records from another build, SIMD target or device, or from a server, and mark the "
       "run as mixed"},
      {"out", "RUN",
       "The run's folder. A run that is there is resumed or extended (default: one under runs/)"},
      {"config", "FILE",
       "Flags as the keys of a JSON object, or a run's report.json. Flags that are typed outrank "
       "it"},
      {"device", "auto|cpu|cuda",
       "Where to compute; cuda:N picks a GPU (default: auto, a GPU if there is one)"},
      {"precision", "stored|f32",
       "On a GPU, multiply in the weights' own type (the default), or all in f32 as the CPU does"},
      {"threads", "N",
       "How many to use (default: as many as CPU affinity and the container allow)"},
      {"simd", "TARGET", "Vector instructions; see `kvstress list simd` (default: the best)"},
      {"memory-limit", "SIZE",
       "Such as 4G. Batches that would not fit are split (default: 85% of what is available)"},
  };
}

}  // namespace

std::vector<Flag> run_flags(std::initializer_list<std::string_view> names) {
  const std::vector<Flag> all = all_run_flags();
  std::vector<Flag> flags;
  for (const std::string_view name : names) {
    const auto flag =
        std::find_if(all.begin(), all.end(), [&](const Flag& known) { return known.name == name; });
    assert(flag != all.end());
    flags.push_back(*flag);
  }
  return flags;
}

std::vector<Flag> sample_flags() {
  return run_flags({"model", "tasks", "lengths", "samples", "seed", "filler", "data-dir", "fewshot",
                    "chat", "thinking", "beyond-window", "config"});
}

std::vector<Flag> machine_flags() {
  return run_flags({"device", "precision", "threads", "simd", "memory-limit"});
}

std::vector<Flag> operator+(std::vector<Flag> flags, const std::vector<Flag>& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

void reword(std::vector<Flag>& flags, std::string_view name, std::string help) {
  const auto flag = std::find_if(flags.begin(), flags.end(),
                                 [&](const Flag& known) { return known.name == name; });
  assert(flag != flags.end());
  flag->help = std::move(help);
}

std::vector<std::string> names_of(const std::vector<Flag>& flags) {
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag& flag : flags) names.push_back(flag.name);
  return names;
}

void read_own_flags(const Arguments& arguments, const OwnSettings& own) {
  for (const std::string& name : own.names) {
    if (arguments.has(name)) own.apply(name, {arguments.all(name), "--" + name});
  }
}

RunConfig read_run_flags(const Arguments& arguments, const OwnSettings& own) {
  const auto is_given = [&](std::string_view name) {
    return arguments.declares(name) && arguments.has(name);
  };
  RunConfig config =
      is_given("config") ? read_run_config(arguments.required("config"), own) : RunConfig();
  if (!config.endpoints.empty() && arguments.declares("device") &&
      !arguments.declares("endpoint")) {
    throw Error("{} names endpoints, but this command needs the model's own cache",
                arguments.required("config"));
  }
  for (const std::string& name : setting_names()) {
    if (is_given(name) && !holds(own.names, name))
      apply_setting(config, name, arguments.all(name), "--" + name);
  }
  if (is_given("lengths")) refuse_split_length("--lengths", config.grids[0].lengths);
  // The flag replaces all of a file's endpoints.
  for (Endpoint& endpoint : config.endpoints) endpoint.is_typed = is_given("endpoint");
  read_own_flags(arguments, own);
  return config;
}

}  // namespace kvstress
