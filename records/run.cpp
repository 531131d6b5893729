#include "records/run.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr std::string_view kAtLength = "at length ";

}  // namespace

const MetricDescription* TaskDescription::find_metric(std::string_view metric) const {
  return find_named(metrics, metric);
}

std::string TaskWarning::message() const {
  return length ? fmt::format("{}{}: {}", kAtLength, *length, text) : text;
}

TaskWarning TaskWarning::parse(const std::string& message) {
  const size_t colon = message.find(": ");
  if (!message.starts_with(kAtLength) || colon == std::string::npos) return {message};
  const auto length = parse_integer(message.substr(kAtLength.size(), colon - kAtLength.size()));
  const TaskWarning warning{message.substr(colon + 2), static_cast<int>(length.value_or(0))};
  return warning.message() == message ? warning : TaskWarning{message};
}

RunWarning RunWarning::of_search() {
  return {"`search` chose which samples each of these cells ran. Its answers are in findings/.",
          true};
}

RunWarning RunWarning::parse(const std::string& message) {
  return message == of_search().text ? of_search() : RunWarning{message};
}

const TaskDescription& Report::task(std::string_view name) const {
  const TaskDescription* found = find_named(tasks, name);
  if (found == nullptr) throw Error("the run does not describe the task \"{}\"", name);
  return *found;
}

void Report::label_cells() {
  for (TaskDescription& task : tasks) task.labels.task = label_of(labels.tasks, task.name);
  for (Cell& cell : cells) labels.apply(cell.key);
  for (InapplicableCell& cell : not_applicable) labels.apply(cell.key);
}

void StoredRun::relabel(Labels labels) {
  if (!labels.empty()) {
    labels.append(report.labels);
    std::vector<std::string> policies;
    for (const Cell& cell : report.cells) add_new(policies, cell.key.policy);
    report.labels = {labels_among(labels.policies, policies),
                     labels_among(labels.tasks, names_in(report.tasks))};
    report.label_cells();
  }
  if (report.labels.empty()) return;
  for (SampleRecord& record : records) report.labels.apply(record.cell);
}

const Cell* Report::find_cell(const CellKey& key) const {
  const auto found = std::ranges::find(cells, key, &Cell::key);
  return found == cells.end() ? nullptr : &*found;
}

std::vector<std::string> Report::all_warnings() const {
  std::vector<std::string> all;
  if (!finished) all.emplace_back("the run is not finished: these are the scores so far");
  if (shard && !shard->is_whole()) {
    all.push_back(
        fmt::format("this is only shard {}: merge the shards for the whole run", shard->text()));
  }
  if (mixed) {
    all.emplace_back(
        "the records come from more than one build, SIMD target, device or session with a server");
  }
  for (const RunWarning& warning : warnings) all.push_back(warning.text);
  return all;
}

}  // namespace kvstress
