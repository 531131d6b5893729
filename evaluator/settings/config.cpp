#include "evaluator/settings/config.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"
#include "kernels/backend.h"

namespace kvstress {
namespace {

constexpr int kMaxCellsOfSet = 10'000;  // Of one task and length.
constexpr int kMaxCells = 100'000;
// Past this, the index of records alone would take gigabytes.
constexpr int64_t kMaxRunRecords = 50'000'000;

template <typename Item>
bool holds_all(const std::vector<Item>& list, const std::vector<Item>& items) {
  return std::ranges::all_of(items, [&](const Item& item) { return holds(list, item); });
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

std::string Device::text() const {
  constexpr std::array kNames = {"auto", "cpu", "cuda", "mps"};
  return index ? fmt::format("{}:{}", kNames.at(kind), *index) : kNames.at(kind);
}

std::optional<Precision> precision_of_origin(std::string_view simd, std::string_view engine) {
  if (!engine.empty()) return engine.ends_with(kInF32) ? Precision::kF32 : Precision::kStored;
  if (simd.find(kWithBf16Products) != std::string_view::npos) return Precision::kStored;
  if (simd.ends_with(kWithF32Products)) return Precision::kF32;
  return std::nullopt;
}

bool is_chosen(const RunConfig& config, std::string_view setting) {
  return holds(config.given, setting) || holds(config.given, kAllOfReport);
}

std::vector<std::string> defaults_in_use(const std::vector<std::string>& defaults,
                                         const RunConfig& config) {
  std::vector<std::string> used;
  for (const Grid& grid : config.grids) add_all_new(used, defaults_in_use(defaults, grid.policies));
  std::sort(used.begin(), used.end());
  return used;
}

void join_defaults(RunConfig& config, const RunConfig& other) {
  config.policy_defaults = defaults_in_use(config.policy_defaults, config);
  add_all_new(config.policy_defaults, defaults_in_use(other.policy_defaults, other));
  config.labels.append(other.labels);
}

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

void check_sweep_size(const RunConfig& config) {
  if (config.grids.size() > kMaxGrids) {
    throw Error("the run has more than the limit of {} extensions; start another", kMaxGrids - 1);
  }
  size_t cells = 0;
  for (const Grid& grid : config.grids) {
    const size_t of_set = grid.policies.size() * grid.budgets.size() * grid.regimes.size();
    if (of_set > kMaxCellsOfSet) {
      throw Error(
          "{} policies x {} budgets x {} regimes are more than the limit of {} cells for one task "
          "and length; split the sweep into several runs",
          grid.policies.size(), grid.budgets.size(), grid.regimes.size(), kMaxCellsOfSet);
    }
    cells += grid.tasks.size() * grid.lengths.size() * of_set;
    if (cells > kMaxCells) {
      throw Error(
          "with {} tasks x {} lengths x {} cells, the run has more than the limit of {} cells; "
          "split the sweep into several runs",
          grid.tasks.size(), grid.lengths.size(), of_set, kMaxCells);
    }
  }
}

void check_stopping_rule(const RunConfig& config) {
  if (!config.until_decided) {
    if (!config.max_drop && !config.metric) return;
    throw Error("--{} is only for --until-decided; {}", config.metric ? "metric" : "max-drop",
                config.metric ? "--metrics adds metrics to a run" : "`gate` judges any other run");
  }
  if (!(config.max_drop.value_or(0) > 0)) {
    throw Error(
        "--until-decided needs a --max-drop above 0, such as 0.05: no samples can show a drop of "
        "0");
  }
  if (!config.shard.is_whole())
    throw Error("--until-decided judges all of a cell's samples together, so it takes no shard");
}

void check_sampling(const Sampling& sampling) {
  const char* flag = sampling.top_k > 0     ? "top-k"
                     : sampling.top_p < 1   ? "top-p"
                     : sampling.min_p > 0   ? "min-p"
                     : sampling.repeats > 1 ? "repeats"
                                            : nullptr;
  if (flag == nullptr || sampling.is_on()) return;
  throw Error("--{} needs a --temperature above 0, such as 0.6: without one, replies are greedy",
              flag);
}

void require_one_grid(const RunConfig& config, std::string_view command) {
  if (config.grids.size() == 1) return;
  throw Error("--config holds several grids of cells, and `{}` takes one; give it as flags",
              command);
}

void check_record_count(int64_t records) {
  if (records <= kMaxRunRecords) return;
  throw Error("{} records (samples times cells) are more than the {} that a run may hold", records,
              kMaxRunRecords);
}

}  // namespace kvstress
