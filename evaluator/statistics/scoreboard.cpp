#include "evaluator/statistics/scoreboard.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "common/rng.h"
#include "evaluator/statistics/best_at_size.h"
#include "evaluator/statistics/units.h"
#include "reports/memory.h"

namespace kvstress {
namespace {

std::optional<ShownMemory> mean_memory(std::span<const View> views,
                                       std::span<const Cell* const> cells, MemoryMeasure measure) {
  ShownMemory sum{.ratio = 0};
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::optional<ShownMemory> one = memory_of(views[i], *cells[i], measure);
    if (!one) return std::nullopt;
    sum.bytes += one->bytes;
    sum.ratio = sum.ratio && one->ratio ? std::optional(*sum.ratio + *one->ratio) : std::nullopt;
  }
  sum.bytes /= static_cast<double>(cells.size());
  if (sum.ratio) *sum.ratio /= static_cast<double>(cells.size());
  return sum;
}

// Nothing unless it has a score on every task, against one reference: a mean of fewer would not
// compare.
std::vector<const Cell*> cells_like(const Cell& first, std::span<const View> views) {
  std::vector<const Cell*> cells;
  for (const View& view : views) {
    const auto found = std::ranges::find_if(view.cells, [&](const Cell* cell) {
      return cell->key.policy == first.key.policy && cell->key.budget == first.key.budget &&
             cell->key.regime == first.key.regime && cell->reference == first.reference;
    });
    if (found == view.cells.end() || view.score(**found) == nullptr) return {};
    cells.push_back(*found);
  }
  return cells;
}

MethodScore score_of(const Scoreboard& board, std::span<const View> views,
                     std::span<const Cell* const> cells) {
  MethodScore score{.method = cells.size() == 1 ? cells[0]->key : method_of(cells[0]->key),
                    .reference = cells[0]->reference,
                    .peak = mean_memory(views, cells, MemoryMeasure::kPeak),
                    .mean = mean_memory(views, cells, MemoryMeasure::kMean)};
  for (size_t i = 0; i < cells.size(); ++i) {
    const CellMetric& metric = *views[i].score(*cells[i]);
    score.samples += std::min(metric.n, INT32_MAX - score.samples);
    score.value += board.tasks[i].weight * metric.score.value;
    if (cells.size() > 1) continue;
    score.interval = metric.score;
    if (metric.vs_full) score.vs_full = metric.vs_full->difference;
  }
  // Averages that are equal on paper tie, and round alike.
  constexpr double kFinest = 1e12;
  if (cells.size() > 1) score.value = std::round(score.value * kFinest) / kFinest;
  return score;
}

}  // namespace

Scorekeeper::Scorekeeper(const StoredRun& run, bool with_records) : report_(run.report) {
  for (const Cell& cell : report_.cells) sets_[cell.key.full()].push_back(&cell);
  if (!with_records) return;
  for (const SampleRecord& record : run.records) samples_[record.cell][record.sample] = &record;
}

View Scorekeeper::view_of(const Scoreboard& board, size_t task) const {
  const TaskDescription& described = report_.task(board.tasks[task].name);
  return {&report_, &described, board.length,
          task == 0 ? described.find_metric(board.metric) : described.metrics.data(),
          sets_.at(CellKey{described.name, board.length}.full())};
}

// The samples of all tasks are pooled, each with its share of its task's weight. That takes the mix
// of tasks for a random one, which can only widen the interval.
std::vector<ScorePair> Scorekeeper::pairs(const Scoreboard& board, const Cells& own,
                                          const Cells& other) const {
  std::vector<ScorePair> pooled;
  std::vector<PromptId> units;
  MetricKind kind = MetricKind::kBoundedMean;
  for (size_t task = 0; task < own.size(); ++task) {
    const TaskDescription& described = report_.task(board.tasks[task].name);
    const MetricDescription& metric =
        task == 0 ? *described.find_metric(board.metric) : described.metrics[0];
    kind = metric.kind;
    if (!samples_.contains(own[task]->key) || !samples_.contains(other[task]->key)) return {};
    const auto& theirs = samples_.at(other[task]->key);
    // Forms of one task, such as its depths, draw the same needle for a sample's number.
    const Rng family = Rng(0).derive(TaskTraits(described.name).base);
    std::unordered_map<PromptId, int> firsts;
    const size_t first = pooled.size();
    double weight = 0;
    for (const auto& [sample, record] : samples_.at(own[task]->key)) {
      const auto twin = theirs.find(sample);
      if (twin == theirs.end()) continue;
      const Score* score = record->find_score(metric.name);
      if (score == nullptr || twin->second->find_score(metric.name) == nullptr) continue;
      pooled.push_back(pair_of(metric, *record, *twin->second));
      units.push_back(
          family.derive(firsts.emplace(prompt_id(*record), sample).first->second).next());
      weight += score->weight;
    }
    if (pooled.size() == first) return {};
    if (own.size() == 1) break;
    for (ScorePair& pair : std::span(pooled).subspan(first)) {
      pair.score.weight *= board.tasks[task].weight / weight;
      pair.reference.weight = pair.score.weight;
    }
  }
  return units_of(kind, pooled, units);
}

Scoreboard Scorekeeper::filled(Scoreboard board, Intervals intervals) const {
  std::vector<View> views;
  views.reserve(board.tasks.size());
  for (size_t task = 0; task < board.tasks.size(); ++task) views.push_back(view_of(board, task));
  std::vector<Cells> methods;
  for (const Cell* first : views[0].cells) {
    Cells cells = cells_like(*first, views);
    if (cells.empty()) continue;
    board.methods.push_back(score_of(board, views, cells));
    methods.push_back(std::move(cells));
  }
  const MetricDescription& metric = *views[0].metric;
  const bool is_average = views.size() > 1;
  // Where each cell stopped depends on its scores, and so would the weights of its samples.
  if (samples_.empty() || (is_average && metric.is_anytime)) return board;

  const auto pair = [&](size_t own, size_t other) {
    return pairs(board, methods[own], methods[other]);
  };
  const Cells firsts = list_of(methods, [](const Cells& cells) { return cells[0]; });
  board.best = best_at_sizes(board, metric, firsts, pair);
  if (!is_average || intervals == Intervals::kOfCells) return board;
  for (size_t place = 0; place < methods.size(); ++place) {
    MethodScore& score = board.methods[place];
    if (const std::vector<ScorePair> alone = pair(place, place); !alone.empty()) {
      score.interval = estimate(metric, side_of(alone, &ScorePair::score));
      score.interval->value = score.value;
    }
    const MethodScore* full = board.find({.policy = score.reference});
    if (full == nullptr || full == &score) continue;
    const std::vector<ScorePair> paired = pair(place, full - board.methods.data());
    if (paired.empty()) continue;
    score.vs_full = compare(metric, paired).difference;
    // Gains and losses that cancel on paper would show as "-0.0".
    if (std::abs(score.vs_full->value) < kRoundingSlack) score.vs_full->value = 0;
  }
  return board;
}

}  // namespace kvstress
