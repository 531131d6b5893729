// What a new method implements. Budgets, protection, ties and compaction are not its concern.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/budget.h"
#include "common/options.h"
#include "kernels/layer_cache.h"

namespace kvstress {

constexpr int kMaxRecentQueries = 1 << 20;

// A number of entries: fixed, or the budget divided by `divisor` and rounded down.
struct Amount {
  int fixed = 0;
  int divisor = 0;

  int at(int budget) const { return divisor > 0 ? budget / divisor : fixed; }
};

constexpr Amount budget_over(int divisor) { return {.divisor = divisor}; }

struct Defaults {
  Amount sinks{0};
  Amount recent{0};
  Amount drop{1};
};

class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual Needs needs() const { return {}; }
  virtual Defaults defaults() const = 0;
  // The highest survive. They must not depend on the budget: one call serves a sweep's budgets.
  virtual Scores score(const LayerCache& layer) const = 0;
  virtual std::optional<std::string> why_not(Regime /*regime*/) const { return std::nullopt; }
};

}  // namespace kvstress
