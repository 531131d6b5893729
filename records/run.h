// A whole run: its tasks, its cells and the rest of report.json.
#pragma once

#include <optional>
#include <string>

#include "common/lists.h"
#include "records/cell.h"
#include "records/conclusions.h"
#include "records/labels.h"

namespace kvstress {

constexpr int kSchemaVersion = 2;

// How a cell's value follows from its samples' values and weights.
enum class MetricKind {
  kBoundedMean,  // The weighted mean of values in 0..1, such as an accuracy.
  kPerplexity,   // exp(-sum of values / sum of weights). A value is a log-likelihood in nats.
  kBitsPerByte,  // -sum of values / (sum of weights * ln 2).
  kRatio,        // Sum of values / sum of weights, such as a divergence per token.
};
constexpr auto enum_names(MetricKind /*unused*/) {
  return std::array{"bounded_mean", "perplexity", "bits_per_byte", "ratio"};
}

constexpr const char* kKlDivergence = "kl_divergence";
constexpr const char* kWorstTokenKl = "kl_divergence@worst_token";
constexpr const char* kTopTokenAgreement = "top_token_agreement";
constexpr const char* kSameReply = "same_reply";
constexpr const char* kAnswerLogprob = "answer_logprob";

// A name with `@` is a slice of another metric: `perplexity@after_eviction`, `perplexity@0-255`.
struct MetricDescription {
  std::string name;
  MetricKind kind = MetricKind::kBoundedMean;
  bool higher_is_better = true;
  bool is_graded = false;   // One of those above, of a task that generates.
  bool is_anytime = false;  // Its intervals hold however often one looks, as cells may stop early.

  bool is_bounded() const { return kind == MetricKind::kBoundedMean; }
  bool is_accuracy() const { return is_bounded() && higher_is_better && !is_graded; }
  bool is_slice() const { return name.find('@') != std::string::npos; }

  void fields(auto& json) {
    json("name", name);
    json("kind", kind);
    json("higher_is_better", higher_is_better);
    json("graded", is_graded, kIfSet);
    json("anytime", is_anytime, kIfSet);
  }
  bool operator==(const MetricDescription&) const = default;
};

// Files hold the warnings of tasks and runs as bare sentences. `parse` tells their type once, where
// they are read, so it must know the wording of every version that has stored one.
struct TaskWarning {
  std::string text;
  std::optional<int> length;  // If it holds at one length only.

  // "at length 8192: ..."
  std::string message() const;
  static TaskWarning parse(const std::string& message);

  void fields(auto& json) {
    if (json.is_read()) *this = parse(json.text());
    if (!json.is_read()) json.write(message());
  }
  bool operator==(const TaskWarning&) const = default;
};

struct RunWarning {
  std::string text;
  bool marks_search = false;  // It tells the folder of a search from that of a run.

  static RunWarning of_search();
  std::string message() const { return text; }
  static RunWarning parse(const std::string& message);

  void fields(auto& json) {
    json.bind(text);
    if (json.is_read()) *this = parse(text);
  }
  bool operator==(const RunWarning&) const = default;
};

template <typename Warning>
std::vector<std::string> messages_of(const std::vector<Warning>& warnings) {
  return list_of(warnings, [](const Warning& warning) { return warning.message(); });
}

struct TaskDescription {
  std::string name;  // As in CellKey::task.
  bool is_probe = false;
  std::vector<MetricDescription> metrics;  // The main metric first.
  std::string data_source;
  std::string data_digest;
  std::optional<int64_t> items;           // Of the split as found; none for filler.
  std::optional<int64_t> official_items;  // If this differs from `items`, the split is partial.
  int fewshot = 0;
  std::vector<TaskWarning> warnings;  // That a split is partial is said for it.
  KeyLabels labels;                   // From Report::labels.

  const std::string& shown_name() const { return labels.task.empty() ? name : labels.task; }
  bool is_partial() const { return items && official_items && *items != *official_items; }
  const MetricDescription* find_metric(std::string_view metric) const;

  void fields(auto& json) {
    json("name", name);
    json("probe", is_probe);
    json("metrics", metrics, kMayLack);
    json.require(!metrics.empty(), "metrics", "should list at least one metric");
    json("fewshot", fewshot);
    json("warnings", warnings, kMayLack);
    const auto data = json["data"];
    data("source", data_source);
    data("digest", data_digest);
    data("n", items);
    data("official_n", official_items);
    data.derived("partial", is_partial());
  }
  bool operator==(const TaskDescription&) const = default;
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
  void fields(auto& json) {
    json("index", index);
    json("count", count);
  }
  bool operator==(const Shard&) const = default;
};

// One of the settings that stand above a table: {"seed", "0"}.
struct ShownSetting {
  std::string name;
  std::string value;

  void fields(auto& json) { json.bind(value); }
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
  bool mixed = false;                // Records come from several builds, targets or devices.
  std::vector<RunWarning> warnings;  // About the whole run, besides the three fields above.
  std::vector<TaskDescription> tasks;
  std::vector<Cell> cells;  // From summarise().
  std::vector<InapplicableCell> not_applicable;
  Labels labels;

  // Gives the tasks and the cells their labels. A report that was read has them.
  void label_cells();
  const TaskDescription& task(std::string_view name) const;
  const Cell* find_cell(const CellKey& key) const;
  // `warnings`, after any sentences that say that the run is unfinished, a shard or mixed.
  std::vector<std::string> all_warnings() const;

  void fields(auto& json) {
    json("schema_version", schema_version);
    json("model_name", model_name);
    json.named("settings", settings, &ShownSetting::name);
    json("finished", finished);
    json("shard", shard);
    json("mixed", mixed);
    json("warnings", warnings, kMayLack);
    json("config", config_json, kObjectText);
    json("model", model_json, kObjectText);
    json("environment", environment_json, kObjectText);
    json("labels", labels, kIfSet);
    json("tasks", tasks, kMayLack);
    json["cells"].each(cells, [&](const auto& item, Cell& cell) {
      cell.fields(item, json.is_read() ? "" : task(cell.key.task).metrics.at(0).name);
    });
    json("not_applicable", not_applicable, kMayLack);
  }
  bool operator==(const Report&) const = default;
};

// The result of `explain`, `search`, `analyze`, `memory` or `bench`.
struct StoredFinding {
  std::string source;  // Its file, for errors.
  std::string json;
};

struct StoredRun {
  std::string name;  // Its folder, as the user gave it.
  Report report;
  std::vector<SampleRecord> records;    // Empty if they were not asked for.
  std::vector<StoredFinding> findings;  // Likewise.
  Conclusions conclusions;              // Likewise.
  bool is_narrowed = false;             // Its folder has cells that are left out here.

  // In the report and the records. They outrank those that the run has.
  void relabel(Labels labels = {});
};

// What the names of tasks and policies say. Stored runs hold nothing else of these, so this is the
// one place where those who read runs take a name apart.

enum class BenchmarkSuite { kOther, kRuler, kLongBench };

// Of `uuid:depth=0.5:distractors=2`, for example.
struct TaskTraits {
  explicit TaskTraits(const std::string& name);

  std::string base;  // "uuid"
  BenchmarkSuite suite = BenchmarkSuite::kOther;
  // The keys that make it another form of its benchmark: ":depth=0.5:distractors=2".
  std::string variant;
  bool lacks_needle = false;  // It is a control, which is meant to score nothing.
  std::optional<double> depth;
  std::string at_any_depth;  // "uuid:distractors=2"
};

// Whether the policy is told where the answer lies.
bool is_upper_bound(const std::string& policy);

}  // namespace kvstress
