#include "records/conclusions.h"

#include <algorithm>

namespace kvstress {

const MethodScore* Scoreboard::find(const CellKey& method) const {
  const auto found = std::ranges::find_if(methods, [&](const MethodScore& one) {
    return one.method.policy == method.policy && one.method.budget == method.budget &&
           one.method.regime == method.regime;
  });
  return found == methods.end() ? nullptr : &*found;
}

bool Scoreboard::is_shown_best(const CellKey& method) const {
  const auto competes = [&](size_t rival) {
    const std::optional<std::string>& budget = methods[rival].method.budget;
    return !budget || budget == method.budget;
  };
  return std::ranges::any_of(best, [&](const BestAtSize& size) {
    return &methods[size.best] == find(method) && size.budget == method.budget &&
           std::ranges::any_of(size.rivals, competes) &&
           std::ranges::none_of(size.not_told_from, competes);
  });
}

const CellVerdict* Conclusions::find(const CellKey& cell) const {
  const auto found = std::ranges::find(verdicts, cell, &CellVerdict::cell);
  return found == verdicts.end() ? nullptr : &*found;
}

}  // namespace kvstress
