// The union of grids.
#include <array>

#include "common/lists.h"
#include "evaluator/settings/config.h"

namespace kvstress {
namespace {

template <typename Item>
bool holds_all(const std::vector<Item>& list, const std::vector<Item>& items) {
  return std::all_of(items.begin(), items.end(),
                     [&](const Item& item) { return holds(list, item); });
}

// For each axis, whether `outer` has all that `inner` has.
std::array<bool, 6> covered_axes(const Grid& outer, const Grid& inner) {
  const bool comparable = outer.samples.has_value() == inner.samples.has_value();
  return {holds_all(outer.tasks, inner.tasks),       holds_all(outer.lengths, inner.lengths),
          holds_all(outer.policies, inner.policies), holds_all(outer.budgets, inner.budgets),
          holds_all(outer.regimes, inner.regimes),   comparable && outer.samples >= inner.samples};
}

bool covers(const Grid& outer, const Grid& inner) {
  const auto covered = covered_axes(outer, inner);
  return std::find(covered.begin(), covered.end(), false) == covered.end();
}

// The union of two grids is a grid if one covers the other, or if they differ on one axis alone.
bool union_is_grid(const Grid& a, const Grid& b) {
  if (a.samples.has_value() != b.samples.has_value()) return false;
  const auto a_covers = covered_axes(a, b);
  const auto b_covers = covered_axes(b, a);
  int differing = 0;
  for (size_t axis = 0; axis < a_covers.size(); ++axis) {
    differing += a_covers[axis] && b_covers[axis] ? 0 : 1;
  }
  return covers(a, b) || covers(b, a) || differing == 1;
}

void widen(Grid& grid, const Grid& other) {
  add_all_new(grid.tasks, other.tasks);
  add_all_new(grid.lengths, other.lengths);
  add_all_new(grid.policies, other.policies);
  add_all_new(grid.budgets, other.budgets);
  add_all_new(grid.regimes, other.regimes);
  grid.samples = std::max(grid.samples, other.samples);
}

}  // namespace

void add_grid(std::vector<Grid>& grids, Grid grid) {
  for (const Grid& known : grids) {
    if (covers(known, grid)) return;
  }
  grids.push_back(std::move(grid));
  // A widened grid may take in one that it could not before, so each union starts the search over.
  for (size_t later = 1; later < grids.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (!union_is_grid(grids[earlier], grids[later])) continue;
      widen(grids[earlier], grids[later]);
      grids.erase(grids.begin() + static_cast<ptrdiff_t>(later));
      later = 0;
    }
  }
}

}  // namespace kvstress
