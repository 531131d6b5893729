#include "evaluator/statistics/best_at_size.h"

#include <algorithm>
#include <map>
#include <set>

namespace kvstress {
namespace {

struct Entrant {
  size_t place;
  const CellKey* method;
  double bytes;
  double loss;  // The lower, the better.
  bool evicts;
};

bool is_in_bytes(const std::optional<std::string>& budget) {
  return budget && Budget(*budget).unit() == Budget::Unit::kBytes;
}

// By size.
std::vector<Entrant> entrants_in(std::optional<Regime> regime, const Scoreboard& board,
                                 const MetricDescription& metric,
                                 const std::function<bool(size_t)>& evicts) {
  std::vector<Entrant> entrants;
  for (size_t place = 0; place < board.methods.size(); ++place) {
    const MethodScore& one = board.methods[place];
    const std::optional<ShownMemory>& memory = regime == Regime::kStreaming ? one.peak : one.mean;
    if (!memory || one.reference != kFullPolicy || is_upper_bound(one.method.policy) ||
        (one.method.regime && one.method.regime != regime)) {
      continue;
    }
    entrants.push_back({place, &one.method, memory->bytes,
                        metric.higher_is_better ? -one.value : one.value, evicts(place)});
  }
  std::ranges::stable_sort(entrants, {},
                           [](const Entrant& one) { return std::pair(one.bytes, one.loss); });
  return entrants;
}

std::vector<BestAtSize> sizes_for(const std::vector<Entrant>& entrants) {
  std::map<std::string, double> budgets;
  int number_types = 0;
  for (const Entrant& entrant : entrants) {
    const std::optional<std::string>& budget = entrant.method->budget;
    // The smallest sets the size of a share: a method's state is no room for others.
    if (budget && entrant.evicts)
      budgets.emplace(*budget, is_in_bytes(budget) ? Budget(*budget).amount() : entrant.bytes);
    number_types += !budget && !entrant.method->is_full();
  }
  std::vector<BestAtSize> sizes;
  sizes.reserve(budgets.size());
  for (const auto& [budget, bytes] : budgets) sizes.push_back({.budget = budget, .bytes = bytes});
  if (number_types >= 2 && std::ranges::none_of(sizes, is_in_bytes, &BestAtSize::budget)) {
    double least_loss = kInfinity;
    for (const Entrant& entrant : entrants) {
      if (entrant.loss >= least_loss) continue;
      least_loss = entrant.loss;
      if (!entrant.method->budget && !entrant.method->is_full())
        sizes.push_back({.bytes = entrant.bytes});
    }
  }
  std::ranges::stable_sort(sizes, {}, &BestAtSize::bytes);
  return sizes;
}

bool enters(const Entrant& entrant, const BestAtSize& size) {
  const std::optional<std::string>& budget = entrant.method->budget;
  const bool is_share = size.budget && !is_in_bytes(size.budget);
  return is_share && budget ? entrant.evicts && budget == size.budget : entrant.bytes <= size.bytes;
}

}  // namespace

std::vector<BestAtSize> best_at_sizes(const Scoreboard& board, const MetricDescription& metric,
                                      const std::function<bool(size_t)>& evicts,
                                      const PairMethods& pair) {
  std::set<std::optional<Regime>> regimes;
  for (const MethodScore& one : board.methods) regimes.insert(one.method.regime);
  if (regimes.size() > 1) regimes.erase(std::nullopt);
  std::vector<BestAtSize> all;
  for (const std::optional<Regime> regime : regimes) {
    const std::vector<Entrant> entrants = entrants_in(regime, board, metric, evicts);
    for (BestAtSize& size : sizes_for(entrants)) {
      std::vector<Entrant> field = entrants;
      std::erase_if(field, [&](const Entrant& entrant) { return !enters(entrant, size); });
      if (field.size() < 2) continue;
      size.regime = regime;
      size.best = std::ranges::min_element(field, {}, &Entrant::loss)->place;
      // The best was picked for its score, so luck has had a chance with each rival.
      const double tail = kTail / static_cast<double>(field.size() - 1);
      for (const Entrant& rival : field) {
        if (rival.place == size.best) continue;
        size.rivals.push_back(rival.place);
        if (!shows_any_drop(metric, pair(rival.place, size.best), tail))
          size.not_told_from.push_back(rival.place);
      }
      all.push_back(std::move(size));
    }
  }
  return all;
}

}  // namespace kvstress
