#include "records/run.h"

#include <algorithm>
#include <tuple>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

template <typename Item, typename Field, typename Value>
const Item* find_by(const std::vector<Item>& items, Field Item::*field, const Value& value) {
  const auto found = std::find_if(items.begin(), items.end(),
                                  [&](const Item& item) { return item.*field == value; });
  return found == items.end() ? nullptr : &*found;
}

// Shares before counts of entries, and the larger of each first.
std::pair<bool, double> budget_rank(const std::optional<std::string>& text) {
  if (!text) return {false, -2};
  const Budget budget(*text);
  return {!budget.share(), -budget.share().value_or(budget.entries(0))};
}

}  // namespace

std::string CellKey::name() const {
  std::string text = task;
  if (length) text += " " + std::to_string(*length);
  text += " " + policy;
  if (budget) text += " " + *budget;
  if (regime) text += " " + to_string(*regime);
  return text;
}

bool CellKey::is_upper_bound() const {
  return ascii_lower(policy + ":").starts_with("needle-oracle:");
}

bool is_shown_before(const CellKey& a, const CellKey& b) {
  const auto rank = [](const CellKey& key) {
    return std::tuple(key.length, !key.is_full(), key.regime, key.policy, budget_rank(key.budget),
                      key.budget);
  };
  return rank(a) < rank(b);
}

const MetricDescription* TaskDescription::find_metric(std::string_view metric) const {
  return find_by(metrics, &MetricDescription::name, metric);
}

const RecordScore* SampleRecord::find_score(std::string_view metric) const {
  return find_by(scores, &RecordScore::metric, metric);
}

std::string CellWarning::message(int n) const {
  return samples ? fmt::format("{} of {} samples: {}", *samples, n, text) : text;
}

const CellMetric* Cell::find_metric(std::string_view metric) const {
  return find_by(metrics, &CellMetric::name, metric);
}

const TaskDescription& Report::task(std::string_view name) const {
  const TaskDescription* found = find_by(tasks, &TaskDescription::name, name);
  if (found == nullptr) throw Error("the run does not describe the task \"{}\"", name);
  return *found;
}

const Cell* Report::find_cell(const CellKey& key) const { return find_by(cells, &Cell::key, key); }

std::vector<std::string> Report::all_warnings() const {
  std::vector<std::string> all;
  if (!finished) all.emplace_back("the run is not finished: these are the scores so far");
  if (shard && shard->count > 1) {
    all.push_back(fmt::format("this is only shard {}/{}: merge the shards for the whole run",
                              shard->index, shard->count));
  }
  if (mixed) {
    all.emplace_back(
        "the records come from more than one build, SIMD target, device or session with a server");
  }
  all.insert(all.end(), warnings.begin(), warnings.end());
  return all;
}

}  // namespace kvstress
