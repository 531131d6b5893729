// Work that heads and caches add to, so that the number of launches does not grow with theirs.
#pragma once

#include <vector>

#include "kernels/cuda/gpu.h"

namespace kvstress::cuda {

// Heads that move to new memory.
struct HeadCopies {
  std::vector<CopyJob> jobs;
  std::vector<std::shared_ptr<void>> in_use;  // What the jobs point to, and nothing else owns.

  void copy(Gpu& gpu) const;
  // Of each head, the entries that its job's scores and this protection keep.
  void copy_survivors(Gpu& gpu, const Protection& protection) const;
  void recode(Gpu& gpu, const LayerFormat& format, Recoding recoding);
};

// One call to Backend::attend(), in the order in which it is done.
struct AttentionWork {
  std::vector<AppendJob> appends;
  std::vector<ChannelJob> full_residuals;
  std::vector<QueryRun> runs;
  std::vector<RollingRun> rolls;
  std::vector<Protection> protections;
  HeadCopies after_rolling;

  void launch(Gpu& gpu) &&;
};

}  // namespace kvstress::cuda
