// Scissorhands (Liu et al. 2023): what recent queries leaned on stays important. The paper's
// printed Algorithm 2 cannot be run as it stands; docs/policies.md gives this reading of it.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Scissorhands final : public Scorer {
 public:
  explicit Scissorhands(Options& options)
      : history_(
            options.integer("history", 400, 1, kMaxRecentQueries, "recent queries that vote")) {}

  Needs needs() const override { return {.recent_queries = history_}; }
  Defaults defaults() const override { return {.recent = {10}, .drop = budget_over(2)}; }

  Scores score(const LayerCache& layer) const override {
    const float even_share = 1.0F / static_cast<float>(layer.tokens_seen());
    return layer.count_votes(history_, even_share);
  }

 private:
  int history_;
};

}  // namespace

std::unique_ptr<Scorer> make_scissorhands(Options& options) {
  return std::make_unique<Scissorhands>(options);
}

}  // namespace kvstress
