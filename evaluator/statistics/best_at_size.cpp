#include "evaluator/statistics/best_at_size.h"

#include <algorithm>
#include <map>
#include <set>

#include "reports/memory.h"

namespace kvstress {
namespace {

struct Entrant {
  size_t place;
  const CellKey* method;
  double bytes;
  double loss;  // The lower, the better.
  bool evicts;
  std::string cache_type;
};

struct Contest {
  BestAtSize size;
  std::string cache_type;  // Of a budget that counts entries.
};

bool is_in_bytes(const std::optional<std::string>& budget) {
  return budget && Budget(*budget).unit() == Budget::Unit::kBytes;
}

// What a method would take on the samples of `full`. One that stopped early may have missed the
// longest prompts, with which it grows unless its budget is fixed.
std::optional<double> bytes_beside(const MethodScore& one, const MethodScore* full,
                                   MemoryMeasure measure) {
  const std::optional<ShownMemory>& memory = memory_of(one, measure);
  if (!memory) return std::nullopt;
  const bool is_fixed = one.method.budget && !Budget(*one.method.budget).share();
  if (is_fixed || full == nullptr || full->samples == one.samples || !memory_of(*full, measure))
    return memory->bytes;
  if (!memory->ratio) return std::nullopt;
  return *memory->ratio * memory_of(*full, measure)->bytes;
}

// By size.
std::vector<Entrant> entrants_in(std::optional<Regime> regime, const Scoreboard& board,
                                 const MetricDescription& metric,
                                 std::span<const Cell* const> cells) {
  const MethodScore* full = nullptr;
  for (const MethodScore& one : board.methods) {
    if (one.method.policy == kFullPolicy) full = &one;
  }
  std::vector<Entrant> entrants;
  for (size_t place = 0; place < board.methods.size(); ++place) {
    const MethodScore& one = board.methods[place];
    const std::optional<double> bytes = bytes_beside(one, full, measure_of(regime));
    if (!bytes || one.reference != kFullPolicy || is_upper_bound(one.method.policy) ||
        (one.method.regime && one.method.regime != regime)) {
      continue;
    }
    entrants.push_back(
        {place, &one.method, *bytes, metric.higher_is_better ? -one.value : one.value,
         cells[place]->method_kind() == MethodKind::kEvicts, cells[place]->cache->use.number_type});
  }
  std::ranges::stable_sort(entrants, {},
                           [](const Entrant& one) { return std::pair(one.bytes, one.loss); });
  return entrants;
}

std::vector<Contest> contests_among(const std::vector<Entrant>& entrants) {
  std::map<std::pair<std::string, std::string>, double> budgets;  // With their cache types.
  int number_types = 0;
  bool has_bytes = false;
  for (const Entrant& entrant : entrants) {
    const std::optional<std::string>& budget = entrant.method->budget;
    number_types += !budget && !entrant.method->is_full();
    if (!budget || !entrant.evicts) continue;
    if (is_in_bytes(budget)) {
      budgets.emplace(std::pair(*budget, ""), Budget(*budget).amount());
      has_bytes = true;
    } else {
      // The smallest sets the size of a share: a method's state is no room for others.
      budgets.emplace(std::pair(*budget, entrant.cache_type), entrant.bytes);
    }
  }
  std::vector<Contest> contests;
  contests.reserve(budgets.size());
  for (const auto& [key, bytes] : budgets)
    contests.push_back({{.budget = key.first, .bytes = bytes}, key.second});
  if (number_types >= 2 && !has_bytes) {
    double least_loss = kInfinity;
    for (const Entrant& entrant : entrants) {
      if (entrant.loss >= least_loss) continue;
      least_loss = entrant.loss;
      if (!entrant.method->budget && !entrant.method->is_full())
        contests.push_back({.size = {.bytes = entrant.bytes}});
    }
  }
  std::ranges::stable_sort(contests, {}, [](const Contest& one) { return one.size.bytes; });
  return contests;
}

bool enters(const Entrant& entrant, const Contest& contest) {
  const BestAtSize& size = contest.size;
  const std::optional<std::string>& budget = entrant.method->budget;
  if (!budget || !size.budget || is_in_bytes(size.budget)) return entrant.bytes <= size.bytes;
  return entrant.evicts && budget == size.budget && entrant.cache_type == contest.cache_type;
}

// An unbounded metric has a long tail, which the winner's samples may have missed. So the gate
// would also have to pass it against the rival, with no margin.
bool is_shown_to_beat(const MetricDescription& metric, size_t winner, size_t rival,
                      const PairMethods& pair, double tail) {
  if (!shows_any_drop(metric, pair(rival, winner), tail)) return false;
  if (metric.is_bounded()) return true;
  const std::vector<ScorePair> pairs = pair(winner, rival);
  return metric.is_anytime ? cautious_drop(metric, pairs).high <= 0
                           : shows_drop_within(metric, pairs, 0, tail);
}

}  // namespace

std::vector<BestAtSize> best_at_sizes(const Scoreboard& board, const MetricDescription& metric,
                                      std::span<const Cell* const> cells, const PairMethods& pair) {
  std::set<std::optional<Regime>> regimes;
  for (const MethodScore& one : board.methods) regimes.insert(one.method.regime);
  if (regimes.size() > 1) regimes.erase(std::nullopt);
  std::vector<BestAtSize> all;
  for (const std::optional<Regime> regime : regimes) {
    const std::vector<Entrant> entrants = entrants_in(regime, board, metric, cells);
    for (const Contest& contest : contests_among(entrants)) {
      std::vector<Entrant> field = entrants;
      std::erase_if(field, [&](const Entrant& entrant) { return !enters(entrant, contest); });
      if (field.size() < 2) continue;
      BestAtSize size = contest.size;
      size.regime = regime;
      size.best = std::ranges::min_element(field, {}, &Entrant::loss)->place;
      // The best was picked for its score, so luck has had a chance with each rival.
      const double tail = kTail / static_cast<double>(field.size() - 1);
      for (const Entrant& rival : field) {
        if (rival.place == size.best) continue;
        size.rivals.push_back(rival.place);
        if (!is_shown_to_beat(metric, size.best, rival.place, pair, tail))
          size.not_told_from.push_back(rival.place);
      }
      all.push_back(std::move(size));
    }
  }
  return all;
}

}  // namespace kvstress
