#include "evaluator/statistics/summarise.h"

#include <algorithm>

#include "common/error.h"

namespace kvstress {
namespace {

// A probe is meant to be easy with a full cache. A benchmark is not, but near 0 it shows nothing.
constexpr double kWeakProbeScore = 0.8;
constexpr double kWeakBenchmarkScore = 0.1;

std::optional<CellWarning> reference_warning(const TaskDescription& task, const Cell* full) {
  if (full == nullptr) return std::nullopt;
  const MetricDescription& metric = task.metrics[0];
  const CellMetric* main = full->find_metric(metric.name);
  const double least = task.is_probe ? kWeakProbeScore : kWeakBenchmarkScore;
  if (main == nullptr || !metric.is_bounded() || !metric.higher_is_better ||
      main->score.value >= least || TaskTraits(task.name).lacks_needle) {
    return std::nullopt;
  }
  return CellWarning{WarningCode::kWeakFull,
                     fmt::format("`full` itself scores below {:.0f}%, so this measures the model "
                                 "as much as the compression",
                                 100 * least)};
}

// A model that guesses keeps its score under any compression.
std::optional<CellWarning> chance_warning(const TaskDescription& task, const Cell& full,
                                          std::optional<double> chance) {
  const CellMetric* main = full.find_metric(task.metrics[0].name);
  if (!chance || main == nullptr || task.metrics[0].is_graded || main->score.low > *chance)
    return std::nullopt;
  return CellWarning{
      WarningCode::kFullAtChance,
      fmt::format("by {}, `full` is not shown to be above chance, so there may be nothing to lose",
                  task.metrics[0].name)};
}

void add_shared_warnings(const TaskDescription& task, const Cell* full,
                         std::optional<double> chance, Cell& cell) {
  if (const auto note = reference_note(cell, full != nullptr)) cell.warnings.push_back(*note);
  std::optional<CellWarning> warning = reference_warning(task, full);
  if (!warning && full != nullptr) warning = chance_warning(task, *full, chance);
  if (warning) cell.warnings.push_back(*warning);
  if (task.is_partial()) {
    cell.warnings.push_back(
        {WarningCode::kPartialSplit,
         fmt::format("partial split: the data has {} items, the official split {}", *task.items,
                     *task.official_items)});
  }
  for (const TaskWarning& own : task.warnings) {
    if (own.length && own.length != cell.key.length) continue;
    cell.warnings.push_back({WarningCode::kTask, own.message()});
  }
}

}  // namespace

Summariser::Summariser(std::vector<TaskDescription> tasks) : tasks_(std::move(tasks)) {}

void Summariser::add(const SampleRecord& record) {
  const TaskDescription* task = find_named(tasks_, record.cell.task);
  if (task == nullptr || task->metrics.empty()) {
    throw Error("{}, sample {}: the run does not describe this task", record.cell.name(),
                record.sample);
  }
  if (const auto known = tallies_.find(record.cell); known != tallies_.end()) {
    known->second.add(record, *task);
    return;
  }
  Tally first;  // A refused record must not leave an empty cell behind.
  first.add(record, *task);
  tallies_.emplace(record.cell, std::move(first));
}

const Tally* Summariser::reference_of(const Cell& cell) const {
  const auto found = tallies_.find(cell.reference_key());
  return found == tallies_.end() ? nullptr : &found->second;
}

std::vector<Cell> Summariser::cells() const {
  std::vector<Cell> cells;
  for (const TaskDescription& task : tasks_) {
    std::vector<Cell> names;
    for (const auto& [key, tally] : tallies_) {
      if (key.task != task.name) continue;
      Cell& named = names.emplace_back(Cell{.key = key, .reference = tally.reference()});
      const Tally* full = reference_of(named);
      if (full != nullptr && full != &tally &&
          (!tally.has_runner_of(*full) || full->reference() != named.reference)) {
        named.reference = kUnknownReference;
      }
    }
    std::sort(names.begin(), names.end(), is_listed_before);
    size_t full_index = 0;  // A reference comes before the cells that are compared with it.
    for (const Cell& named : names) {
      const Tally* full = reference_of(named);
      if (named.key == named.reference_key()) full_index = cells.size();
      cells.push_back(tallies_.at(named.key).summarise(named.key, task, full));
      cells.back().reference = named.reference;
      add_shared_warnings(task, full == nullptr ? nullptr : &cells[full_index],
                          full == nullptr ? std::nullopt : full->chance(), cells.back());
    }
  }
  return cells;
}

std::vector<Cell> summarise(const std::vector<TaskDescription>& tasks,
                            std::span<const SampleRecord> records) {
  Summariser summariser(tasks);
  for (const SampleRecord& record : records) summariser.add(record);
  return summariser.cells();
}

}  // namespace kvstress
