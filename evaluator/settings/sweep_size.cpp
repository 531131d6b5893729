#include "evaluator/settings/sweep_size.h"

#include "common/error.h"

namespace kvstress {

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
