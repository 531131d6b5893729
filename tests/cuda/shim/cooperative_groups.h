// Stands in for NVIDIA's header: the barrier of a cooperative launch's whole grid.
#pragma once

namespace cooperative_groups {

struct grid_group {
  void sync() const;
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
