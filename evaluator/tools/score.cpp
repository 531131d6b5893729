#include "evaluator/tools/score.h"

#include "evaluator/run/loop.h"
#include "evaluator/run/planning.h"
#include "evaluator/runners/predictions/probe_file.h"
#include "evaluator/tools/merge/merge.h"

namespace kvstress {

// The records join `out` as a merge's do, since it may hold other programs with their own `full`.
Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice) {
  refuse_shared_file(sets);
  ProbeFile file(probes);
  const std::unique_ptr<Runner> runner = make_predictions_runner(file, sets);
  Manifest& manifest = file.manifest;
  manifest.origins = {runner->origin()};
  for (const TaskSet& set : file.sets) plan_cells(*runner, set, manifest);

  const RecordIndex none(manifest);
  std::vector<SampleRecord> records;
  for (size_t i = 0; i < file.sets.size(); ++i) {
    PendingSamples(file.sets[i], manifest.plan[i], none)
        .answer(*runner, [&](std::span<Answer> all) {
          for (Answer& answer : all) records.push_back(std::move(answer.record));
        });
  }
  const auto visit_records = [&](const auto& visit) { std::ranges::for_each(records, visit); };
  Report report = merge_runs({{"these predictions", manifest, visit_records}}, out);
  const Cell* added = report.find_cell(records.at(0).cell);
  if (added != nullptr && report.find_cell(added->reference_key()) == nullptr) {
    notice("No set of predictions is named full, so these have no reference to compare with");
  }
  return report;
}

}  // namespace kvstress
