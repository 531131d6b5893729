// All that a run's report.json says besides its cells: what is to be run, on what, and by which
// build. It is enough to resume or merge a run, and to refuse one whose inputs have changed.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "evaluator/settings/config.h"
#include "records/run.h"

namespace kvstress {

// A sentence for the user that is not a result.
using Notice = std::function<void(std::string_view)>;

// The cells of one task and length. All see samples 0 to `samples` - 1.
struct PlannedSet {
  std::string task;
  std::optional<int> length;
  int samples = 0;
  std::vector<CellKey> cells;
  // If not empty, the cells see only these of the samples, ascending: predictions for some probes.
  std::vector<int> only;
  std::map<CellKey, int> stopped_at;  // The cells that were decided on fewer than `samples`.

  int samples_of(const CellKey& cell) const {
    return stopped_at.contains(cell) ? stopped_at.at(cell) : samples;
  }

  // "uuid at length 2048"
  std::string name() const;
  void fields(auto& json) {
    json("task", task);
    json("length", length);
    json("samples", samples);
    json("only", only, kIfSet);
    json.require(std::ranges::all_of(only, [&](int one) { return one <= kMaxSamples; }), "only",
                 "has a sample beyond the limit");
    json.require(samples <= kMaxSamples, "samples", "is beyond the limit");
    json["cells"].each(cells, [&](const auto& item, CellKey& cell) {
      if (item.is_read()) cell = {task, length};
      item("policy", cell.policy);
      item("budget", cell.budget);
      item("regime", cell.regime);
      int count = samples_of(cell);
      item.only_if(count < samples, "stopped_at", count);
      if (count < samples) stopped_at[cell] = count;
    });
  }
};

// The digests are empty for predictions, whose model is not known.
struct ModelIdentity {
  std::string name;
  std::optional<std::string> commit;
  std::string type;
  std::string probes_model;  // Of predictions: the model that their probes were made for.
  std::string weights_sha256;
  std::string config_sha256;
  std::string tokenizer_sha256;
  std::string template_sha256;        // Empty without a chat template.
  std::string template_date;          // The fixed day that the template saw.
  std::string counted_filler_sha256;  // Empty unless a policy counts or calibrates on the filler.

  void fields(auto& json) {
    json.nullable("name", name);
    json.nullable("type", type);
    json.nullable("weights_sha256", weights_sha256);
    json.nullable("config_sha256", config_sha256);
    json.nullable("tokenizer_sha256", tokenizer_sha256);
    json.nullable("template_sha256", template_sha256);
    json.nullable("template_date", template_date);
    json.nullable("counted_filler_sha256", counted_filler_sha256);
    json.nullable("commit", commit);
    json("probes_model", probes_model, kIfSet);
  }
};

// What computed a record. Records of one origin have the same bits.
struct Origin {
  std::string build;
  std::string device;
  std::string simd;
  // Of a server's records: when the command began. No two commands share an origin, because nothing
  // shows whether a server has been changed in between.
  std::string asked_at;
  // Empty for our own. Bits that transformers computes depend on the batch too.
  std::string engine;

  void fields(auto& json) {
    json("build", build);
    json("device", device);
    json("simd", simd);
    json("asked_at", asked_at, kIfSet);
    json("engine", engine, kIfSet);
  }
  bool operator==(const Origin&) const = default;
};

struct Manifest {
  RunConfig config;  // It has no grids if all records are another program's predictions.
  std::vector<PlannedSet> plan;
  ModelIdentity model;
  std::vector<Origin> origins;  // At least one. With several, the run is mixed.
  std::string version;
  int threads = 0;
  std::vector<TaskDescription> tasks;
  std::vector<InapplicableCell> not_applicable;
  std::vector<RunWarning> warnings;
  std::map<std::string, std::string> policy_sources;  // By spec, the digest of each Python policy.

  bool is_only_predictions() const { return config.grids.empty(); }
};

// The set of this task and length, which is added to the plan if need be.
PlannedSet& planned_set(std::vector<PlannedSet>& plan, const std::string& task,
                        std::optional<int> length);

// The config's labels, by the names that its cells have.
Labels labels_by_name(const RunConfig& config);

// An unfinished report with no cells.
Report to_report(const Manifest& manifest);
Manifest to_manifest(const Report& report, std::string_view source);

// The manifest of the run in this folder, if there is one.
std::optional<Manifest> read_manifest(const std::filesystem::path& folder);

// Which program this is. cmake/build_id.cmake writes the definitions.

std::string_view program_version();

// A digest of the compiler and of the sources that compute records. It is the same in every clone
// of a commit, and any edit to those sources changes it.
std::string_view build_id();

}  // namespace kvstress
