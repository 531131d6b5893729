// Fits a prompt's cells into memory. The shared pass waits, with its cache, while the cells that
// have left it so far finish as one wave; then it goes on for the next.
#pragma once

#include "engine/sweep/plan.h"

namespace kvstress {

// For each of the prompt's prefills: how many of its branches have left by the wave's end. A graded
// prompt's reference leaves with the last wave, and each earlier one has a fork of it.
using Wave = std::vector<size_t>;

struct WavePlan {
  std::vector<Wave> waves;
  // The most that caches, policies' state and scores take at a time. It holds on every device.
  int64_t peak_bytes = 0;
};

// The fewest waves within the limit, where that can be met at all. A perplexity has one, as its
// cells take each token together with the shared pass.
WavePlan plan_waves(const ModelConfig& model, std::span<const Compression> cells,
                    const Prompt& prompt, int64_t limit_bytes);

// The prompt, if its waves fit. Otherwise there is no room for a cell beside the shared cache, and
// these parts, which have some of its cells each, read it again. Throws if one cell does not fit.
std::vector<Prompt> split_to_fit(const ModelConfig& model, std::span<const Compression> cells,
                                 const Prompt& prompt, int64_t limit_bytes);

// The least limit at which that does not throw.
int64_t least_cache_bytes(const ModelConfig& model, std::span<const Compression> cells,
                          const Prompt& prompt);

}  // namespace kvstress
