// A run's data: the records of samples.jsonl, and the cells and the rest of report.json.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/budget.h"
#include "records/generation.h"
#include "records/needle_survival.h"

namespace kvstress {

constexpr int kSchemaVersion = 2;
constexpr std::string_view kFullPolicy = "full";

// A cell's five coordinates, as typed. `full` and `full:kv=int4` have no budget or regime.
struct CellKey {
  std::string task;
  std::optional<int> length;  // None for a task whose items have their own lengths.
  std::string policy;
  std::optional<std::string> budget;
  std::optional<Regime> regime;

  bool is_full() const { return policy == kFullPolicy; }
  // The reference cell of this task and length.
  CellKey full() const { return {task, length, std::string(kFullPolicy)}; }
  // "uuid 2048 h2o 20% streaming"
  std::string name() const;
  // Whether the cache was cut or quantised once, so that its mean size says more than its peak.
  bool is_cut_once() const { return regime != Regime::kStreaming && !is_full(); }
  // Whether the policy is told where the answer lies.
  bool is_upper_bound() const;

  bool operator==(const CellKey&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied `<=> 0` for a pointer.
  std::strong_ordering operator<=>(const CellKey&) const = default;
};

// How a cell's value follows from its samples' values and weights.
enum class MetricKind {
  kBoundedMean,  // The weighted mean of values in 0..1, such as an accuracy.
  kPerplexity,   // exp(-sum of values / sum of weights). A value is a log-likelihood in nats.
  kBitsPerByte,  // -sum of values / (sum of weights * ln 2).
  kRatio,        // Sum of values / sum of weights, such as a divergence per token.
};

// A name with `@` is a slice of another metric: `perplexity@after_eviction`, `perplexity@0-255`.
struct MetricDescription {
  std::string name;
  MetricKind kind = MetricKind::kBoundedMean;
  bool higher_is_better = true;

  bool is_bounded() const { return kind == MetricKind::kBoundedMean; }
  bool is_slice() const { return name.find('@') != std::string::npos; }

  bool operator==(const MetricDescription&) const = default;
};

struct TaskDescription {
  std::string name;  // As in CellKey::task.
  bool is_probe = false;
  std::vector<MetricDescription> metrics;  // The main metric first.
  std::string data_source;
  std::string data_digest;
  std::optional<int64_t> items;           // Of the split as found; none for filler.
  std::optional<int64_t> official_items;  // If this differs from `items`, the split is partial.
  int fewshot = 0;
  // Sentences that hold for every cell of the task. That a split is partial is said for it.
  std::vector<std::string> warnings;

  bool is_partial() const { return items && official_items && *items != *official_items; }
  const MetricDescription* find_metric(std::string_view metric) const;

  bool operator==(const TaskDescription&) const = default;
};

struct RecordScore {
  std::string metric;
  double value = 0;
  double weight = 1;  // Words, bytes or tokens. Above 0.

  bool operator==(const RecordScore&) const = default;
};

// The memory of one sequence run alone.
struct CacheUse {
  int64_t peak_bytes = 0;
  double mean_bytes = 0;
  int64_t policy_bytes = 0;
  double mean_policy_bytes = 0;
  std::string number_type;  // Of the entries: "f32", "int4". May be empty if declared.
  bool declared = false;    // Stated by the program that made the predictions, and not measured.

  bool operator==(const CacheUse&) const = default;
};

// One line of samples.jsonl.
struct SampleRecord {
  CellKey cell;
  std::string reference{kFullPolicy};  // The policy of the cell that this one is compared with.
  int sample = 0;
  std::optional<int> item;      // Which record of the task's data this is.
  std::vector<int> shots;       // The records that served as examples.
  std::optional<double> depth;  // Of the needle, from 0 to 1.
  std::string prompt_sha256;
  std::optional<int> prompt_tokens;  // None where no tokenizer was used.
  std::vector<std::string> expected;
  std::optional<std::string> output;  // Generated text. None where nothing is generated.
  std::vector<int> output_ids;
  std::vector<double> loglikelihoods;  // One per choice.
  std::vector<RecordScore> scores;     // A metric that has no meaning for the sample is left out.

  std::optional<int64_t> evicted;  // Entries, over all layers and heads. None for predictions.
  std::optional<int64_t> evicted_by_ties;  // Of those, the ones that tied with one that stayed.
  std::optional<CacheUse> cache;           // None for predictions that declare no bytes.
  // Of a cell that only changes the number type: the entries held in a narrower one at the end.
  std::optional<int64_t> quantised;
  std::optional<NeedleSurvival> needle_survival;  // None without a needle, and for predictions.
  std::optional<int> budget_entries;
  bool protection_fills_budget = false;
  bool hit_cap = false;
  // The answer had been given before the first token that was predicted from a compressed cache.
  bool answered_before_compression = false;
  bool from_server = false;  // An endpoint answered, so nothing is known of the cache.
  std::string answered_as;   // The model that the server named in its reply, if it named one.
  std::optional<double> reply_logprob;  // The server's, summed over the tokens of the reply.
  // Phrases that are the same for every sample that they concern, so that a cell can count them:
  // "cut to the model's window".
  std::vector<std::string> warnings;

  const RecordScore* find_score(std::string_view metric) const;

  bool operator==(const SampleRecord&) const = default;
};

// A value with its 95% interval. An end that the samples cannot bound is infinite.
struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;

  bool operator==(const Interval&) const = default;
};

// A cell minus its reference, over the samples that both have.
struct PairedDifference {
  int n = 0;
  int lost = 0;  // Samples that got worse, whichever way the metric points.
  int gained = 0;
  Interval difference;
  std::optional<double> mcnemar_p;  // If every score is 0 or 1.

  bool operator==(const PairedDifference&) const = default;
};

struct CellMetric {
  std::string name;
  int n = 0;
  Interval score;
  std::optional<double> standard_error;  // Of a plain mean of two or more samples.
  std::optional<PairedDifference> vs_full;

  bool operator==(const CellMetric&) const = default;
};

struct CellCache {
  CacheUse use;  // Over the samples: the largest of the peaks, and the mean of the means.
  // What tables and plots show, policy state included: the mean if CellKey::is_cut_once(), else the
  // peak. The ratio is to the same figure of `full`, over the samples that both have.
  double shown_bytes = 0;
  std::optional<double> ratio_to_full;

  bool operator==(const CellCache&) const = default;
};

struct CellWarning {
  std::string code;            // For scripts: "nothing-evicted", "weak-full".
  std::string text;            // The same for every cell that it concerns.
  std::optional<int> samples;  // How many it concerns, if it is about samples.

  // "3 of 20 samples: the reply reached the new-token cap"
  std::string message(int n) const;

  bool operator==(const CellWarning&) const = default;
};

// The main metric over the samples whose needles lay in one range of depths.
struct DepthScore {
  double from = 0;
  double to = 0;  // Equal to `from` if all lay at one depth.
  int n = 0;
  Interval score;

  bool operator==(const DepthScore&) const = default;
};

struct Cell {
  CellKey key;
  std::string reference{kFullPolicy};  // As in its records.
  int n = 0;
  std::vector<CellMetric> metrics;  // In the task's order, without those that no sample has.
  std::optional<CellCache> cache;
  std::optional<double> evicted;    // Entries per sample. None for predictions.
  std::optional<double> tie_share;  // Of its evictions, the share that ties decided.
  std::optional<double> median_budget_entries;
  std::optional<double> protected_share;  // Of samples whose budget held only protected entries.
  std::vector<DepthScore> by_depth;
  std::vector<CellWarning> warnings;
  std::optional<CellGeneration> generation;  // Where the records have output ids.
  std::optional<CellSurvival> survival;      // Where some record has it.
  std::optional<CellFailures> failures;      // Of a probe.

  const CellMetric* find_metric(std::string_view metric) const;
  CellKey reference_key() const { return {key.task, key.length, reference}; }
  // Whether it is an uncompressed cell that others are compared with.
  bool is_reference() const { return key.policy == reference; }

  bool operator==(const Cell&) const = default;
};

struct InapplicableCell {
  CellKey key;
  std::string reason;

  bool operator==(const InapplicableCell&) const = default;
};

// One process's share of a run. Samples are dealt out in turn, so a shard keeps its samples when
// the run is extended.
struct Shard {
  int index = 0;
  int count = 1;

  bool holds(int sample) const { return sample % count == index; }
  // How many of the first `samples` it holds.
  int share_of(int samples) const { return samples / count + (index < samples % count ? 1 : 0); }
  bool is_whole() const { return count == 1; }
  std::string text() const { return std::to_string(index) + "/" + std::to_string(count); }
  bool operator==(const Shard&) const = default;
};

// One of the settings that stand above a table: {"seed", "0"}.
struct ShownSetting {
  std::string name;
  std::string value;

  bool operator==(const ShownSetting&) const = default;
};

// report.json.
struct Report {
  int schema_version = kSchemaVersion;  // That of the kvstress which stored it.
  // JSON objects, as text. Reports carry them through and do not look inside.
  std::string config_json = "{}";
  std::string model_json = "{}";
  std::string environment_json = "{}";

  std::string model_name;              // For people. It heads the tables.
  std::vector<ShownSetting> settings;  // For people: seed, chat, filler, device.
  bool finished = false;               // Every planned sample (of this shard) has its records.
  std::optional<Shard> shard;
  bool mixed = false;                 // Records come from several builds, targets or devices.
  std::vector<std::string> warnings;  // About the whole run, besides the three fields above.
  std::vector<TaskDescription> tasks;
  std::vector<Cell> cells;  // From summarise().
  std::vector<InapplicableCell> not_applicable;

  const TaskDescription& task(std::string_view name) const;
  const Cell* find_cell(const CellKey& key) const;
  // `warnings`, after any sentences that say that the run is unfinished, a shard or mixed.
  std::vector<std::string> all_warnings() const;

  bool operator==(const Report&) const = default;
};

// The order in which the cells of one task are shown: by length, regime, policy and falling budget,
// with `full` first.
bool is_shown_before(const CellKey& a, const CellKey& b);

// The result of `explain`, `search`, `analyze` or `memory`.
struct StoredFinding {
  std::string source;  // Its file, for errors.
  std::string json;
};

struct StoredRun {
  std::string name;  // Its folder, as the user gave it.
  Report report;
  std::vector<SampleRecord> records;    // Empty if they were not asked for.
  std::vector<StoredFinding> findings;  // Likewise.
};

}  // namespace kvstress
