// What a run is asked to do. Flags, config files and report.json all set these fields,
// each through its entry in run_settings.cpp.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/script.h"
#include "evaluator/settings/endpoint.h"
#include "records/run.h"
#include "tokenizer/chat.h"

namespace kvstress {

constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int kDefaultProbeSamples = 20;
constexpr int kDefaultMostSamples = 500;  // Of a probe whose cells stop once they are decided.
constexpr int kMaxSamples = 10'000'000;
constexpr int kMaxLength = 1 << 24;
constexpr int kMaxGrids = 1000;
constexpr int kDefaultThoughtTokens = 4096;

// Every combination of these is a cell, and each task and length also has `full`.
struct Grid {
  std::vector<std::string> tasks = {"uuid"};
  std::vector<int> lengths = {2048};
  std::vector<std::string> policies = {"scissorhands"};
  std::vector<std::string> budgets = {"50%", "20%"};
  std::vector<Regime> regimes = {Regime::kStreaming};
  std::optional<int> samples;  // By default, kDefaultProbeSamples of a probe and all of a split.

  bool operator==(const Grid&) const = default;
};

struct Device {
  enum Kind { kAuto, kCpu, kCuda, kMps };

  Kind kind = kAuto;
  std::optional<int> index;  // Of a GPU. By default, the first.

  // As --device takes it.
  std::string text() const;
};

enum class Precision { kStored, kF32 };
enum class EngineKind { kAuto, kNative, kTransformers };

// Ends the name of the engine in a run's origin, where transformers computed all in f32.
constexpr std::string_view kInF32 = ", f32";

// The --precision that an origin's `simd` and `engine` tell of. Nothing for our own engine's
// default on its device.
std::optional<Precision> precision_of_origin(std::string_view simd, std::string_view engine);

// Where and how the work is done. A report's `config` holds none of it.
struct Execution {
  EngineKind engine = EngineKind::kAuto;
  bool trust_remote_code = false;
  Device device;
  std::optional<Precision> precision;  // By default f32 on the CPU, and as stored on a GPU.
  std::string simd;                    // Empty: the best.
  int threads = 0;                     // 0: all that are available.
  std::optional<int64_t> memory_limit_bytes;
  int concurrency = 4;  // Requests under way at each endpoint.
  double timeout_seconds = 600;
  int retries = 5;
  bool allow_mixed = false;
  std::optional<std::filesystem::path> out;

  bool is_all_f32() const {
    return precision ? precision == Precision::kF32 : device.kind == Device::kCpu;
  }
};

struct RunConfig {
  std::string model{kDefaultModel};
  // One, until the run is extended by cells that do not complete a larger grid.
  std::vector<Grid> grids = {Grid{}};
  // The cache's type in cells that name none. Empty for servers, and until the weights' is known.
  std::string kv;
  std::vector<std::string> policy_defaults;  // See common/options.h.
  std::vector<std::string> metrics;          // Graded ones, for the tasks that generate.
  // A cell stops once the gate's verdict on it is known, for this limit and metric.
  bool until_decided = false;
  std::optional<double> max_drop;
  std::optional<std::string> metric;
  int64_t seed = 0;
  std::string filler = "built-in";
  std::optional<std::filesystem::path> data_dir;
  std::optional<int> fewshot;
  ChatMode chat = ChatMode::kAuto;
  bool thinking = false;
  std::optional<int> max_thought_tokens;
  Sampling sampling;  // Without its seed.
  bool beyond_window = false;
  Shard shard;
  // If there are any, they are the cells, and the grids have no policies, budgets or regimes.
  std::vector<Endpoint> endpoints;
  Execution execution;
  // The settings that the user gave, so that one which would have no effect can be refused.
  std::vector<std::string> given;
  Labels labels;  // By the specs as typed. report.json has them apart from its `config`.
};

// Stands in RunConfig::given for all that a report lists.
constexpr std::string_view kAllOfReport = "report";
// Whether the setting was typed, or comes from a config file or a report, and so is no default.
bool is_chosen(const RunConfig& config, std::string_view setting);

// Those of `defaults` that a cell of the config would take.
std::vector<std::string> defaults_in_use(const std::vector<std::string>& defaults,
                                         const RunConfig& config);
// Before `other`'s grids are added: takes over the defaults and the labels that its cells have.
void join_defaults(RunConfig& config, const RunConfig& other);

// Adds the grid's cells and samples, in as few grids as give exactly the union.
void add_grid(std::vector<Grid>& grids, Grid grid);

// Counts every combination of a grid's lists, whether or not it applies.
void check_sweep_size(const RunConfig& config);
// Refuses --until-decided without what it needs, and its settings without it.
void check_stopping_rule(const RunConfig& config);

// Refuses what has no meaning without a temperature.
void check_sampling(const Sampling& sampling);

// For the commands that would pass over a run's extensions.
void require_one_grid(const RunConfig& config, std::string_view command);
void check_record_count(int64_t records);

}  // namespace kvstress
