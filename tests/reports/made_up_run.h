// Runs with chosen scores, made without a model.
#pragma once

#include <string>
#include <vector>

#include "common/digest.h"
#include "evaluator/gate/conclude.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/statistics/summarise.h"

namespace kvstress::test {

// `right` ones and then zeros.
inline std::vector<double> first_right(int right, int n) {
  std::vector<double> scores(right, 1);
  scores.resize(n, 0);
  return scores;
}

inline CellKey uuid_cell(const std::string& policy, const std::string& budget = "20%") {
  if (policy.starts_with("full")) return {"uuid", 512, policy};
  return {"uuid", 512, policy, budget, Regime::kStreaming};
}

inline TaskDescription probe_task(const std::string& name) {
  return {.name = name, .is_probe = true, .metrics = {{"exact_match"}, {"contains"}}};
}

class MadeUpRun {
 public:
  MadeUpRun() {
    run.name = "runs/a";
    run.report.model_name = "org/model";
    run.report.settings = {{"seed", "0"}};
    run.report.finished = true;
    run.report.tasks = {probe_task("uuid")};
  }

  // Every metric of the task gets the sample's score. `full` holds 1000 bytes and others 200.
  MadeUpRun& add(const CellKey& key, const std::vector<double>& scores) {
    for (size_t i = 0; i < scores.size(); ++i) {
      SampleRecord record{.cell = key, .sample = static_cast<int>(i)};
      record.prompt_sha256 = sha256(std::to_string(i));
      record.prompt_tokens = 500;
      record.expected = {"12345"};
      record.output = scores[i] == 1 ? " 12345." : " 12945.";
      record.output_ids = {7, 8};
      for (const MetricDescription& metric : run.report.task(key.task).metrics) {
        record.scores.push_back({metric.name, scores[i]});
      }
      const int64_t bytes = key.is_full() ? 1000 : 200;
      record.cache = CacheUse{.peak_bytes = bytes, .mean_bytes = 0.9 * bytes, .number_type = "f32"};
      record.evicted = key.budget ? 400 : 0;
      if (key.budget) record.budget_entries = 100;
      run.records.push_back(std::move(record));
    }
    return *this;
  }

  // `full` and one h2o cell that agree, and are right, on all other samples.
  static MadeUpRun with_flips(int n, int lost, int gained) {
    std::vector<double> full(n, 1);
    std::vector<double> cell(n, 1);
    std::fill_n(cell.begin(), lost, 0);
    std::fill_n(full.begin() + lost, gained, 0);
    return MadeUpRun().add(uuid_cell("full"), full).add(uuid_cell("h2o"), cell);
  }

  // The engine's `full` and h2o score 20% and 10%. Another program's `full` scores 100% with 400
  // bytes of f16, and its ada 50% with 200.
  static MadeUpRun with_outside_method() {
    MadeUpRun made;
    made.add(uuid_cell("full"), first_right(2, 10)).add(uuid_cell("h2o"), first_right(1, 10));
    for (const auto& [policy, right] : {std::pair("full@theirs", 10), std::pair("ada", 5)}) {
      const int64_t bytes = right == 10 ? 400 : 200;
      made.add(uuid_cell(policy), first_right(right, 10)).change(policy, [&](SampleRecord& record) {
        record.reference = "full@theirs";
        record.evicted.reset();
        record.cache = {bytes, static_cast<double>(bytes), 0, 0, "f16", true};
      });
    }
    return made;
  }

  template <typename Change>
  MadeUpRun& change(const std::string& policy, Change change_record) {
    for (SampleRecord& record : run.records) {
      if (record.cell.policy == policy) change_record(record);
    }
    return *this;
  }

  StoredRun done() const {
    StoredRun whole = run;
    whole.report.cells = summarise(run.report.tasks, run.records);
    Manifest planned = manifest;
    planned.model.name = run.report.model_name;
    for (const Cell& cell : whole.report.cells) {
      PlannedSet& set = planned_set(planned.plan, cell.key.task, cell.key.length);
      set.samples = set.samples == 0 ? cell.n : std::min(set.samples, cell.n);
      set.cells.push_back(cell.key);
    }
    const Report described = to_report(planned);
    whole.report.config_json = described.config_json;
    whole.report.model_json = described.model_json;
    whole.report.environment_json = described.environment_json;
    return whole;
  }

  // As a report gets it.
  StoredRun judged(const ReportOptions& options = {}) const {
    StoredRun whole = done();
    conclude(whole, options);
    return whole;
  }

  StoredRun run;                                             // Without cells.
  Manifest manifest{.origins = {{"build", "cpu", "AVX2"}}};  // Without a plan.
};

}  // namespace kvstress::test
