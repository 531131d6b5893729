// Which method is best at each size, and which the samples cannot tell from it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "evaluator/statistics/estimates.h"

namespace kvstress {

// The first method's scores, with the second's as their references. Both are places on the board.
using PairMethods = std::function<std::vector<ScorePair>(size_t, size_t)>;

// There is a size for each budget in bytes, where all compete that fit. Any other budget has one
// for each cache type, where those compete that evict to it, and those without a budget that fit.
// Without any in bytes, and with several methods that only change the number type, there is also
// one for each of those that no smaller one beats. Regimes are ranked apart.
// `cells` has one cell of each method on the board.
std::vector<BestAtSize> best_at_sizes(const Scoreboard& board, const MetricDescription& metric,
                                      std::span<const Cell* const> cells, const PairMethods& pair);

}  // namespace kvstress
