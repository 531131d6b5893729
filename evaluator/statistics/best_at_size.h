// Which method is best at each size, and which the samples cannot tell from it.
#pragma once

#include <functional>
#include <vector>

#include "evaluator/statistics/estimates.h"

namespace kvstress {

// The first method's scores, with the second's as their references. Both are places on the board.
using PairMethods = std::function<std::vector<ScorePair>(size_t, size_t)>;

// There is a size for each budget. At one in bytes, all compete that fit; at any other, those that
// have it, and those without a budget that fit. Without any in bytes, and with several methods that
// only change the number type, there is also one for each of those that no smaller one beats.
// Regimes are ranked apart. Of the others, only those that `evict` set the size of their budget.
std::vector<BestAtSize> best_at_sizes(const Scoreboard& board, const MetricDescription& metric,
                                      const std::function<bool(size_t)>& evicts,
                                      const PairMethods& pair);

}  // namespace kvstress
