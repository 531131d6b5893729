// A RollingEviction in one launch. The job's tokens are all appended before, and an evicted entry
// is only marked where it lies, so slots stay in the order of positions. One block for each head
// would leave most of the GPU idle: all blocks share out each step of a token, between barriers of
// the whole grid. Nothing in shared memory outlives such a barrier.
#include <cooperative_groups.h>

#include "kernels/cuda/device/split_attention.cuh"
#include "kernels/selection.h"

namespace kvstress::cuda {
namespace {

// The oldest sink has this rank too. It is in slot 0, and goes only if it is alone.
__device__ LowestRanks no_ranks() { return {~uint64_t{0}, ~uint64_t{0}, 0}; }

__device__ LowestRanks lower_of(const LowestRanks& a, const LowestRanks& b) {
  if (a.rank <= b.rank) return {a.rank, a.next < b.rank ? a.next : b.rank, a.slot};
  return {b.rank, b.next < a.rank ? b.next : a.rank, b.slot};
}

// The whole block must call it. Only the first thread gets the result.
__device__ LowestRanks lowest_in_block(LowestRanks own) {
  __shared__ LowestRanks of_thread[kThreads];
  of_thread[this_thread()] = own;
  __syncthreads();
  if (this_lane() == 0) {
    for (int lane = 1; lane < kWarp; ++lane) own = lower_of(own, of_thread[this_thread() + lane]);
    of_thread[this_thread()] = own;
  }
  __syncthreads();
  for (int warp = 1; warp < kWarps && this_thread() == 0; ++warp)
    own = lower_of(own, of_thread[warp * kWarp]);
  return own;
}

__device__ int held_before(const RollingRun& roll) {
  return roll.run.head.entries - roll.run.queries.count;
}

// The slots up to that of the token.
__device__ int slots_at(const RollingRun& roll, int token) { return held_before(roll) + token + 1; }

// The run whose ranks decide for this one.
__device__ const RollingRun& decider_of(const RollingRun& roll) {
  return roll.score == RollingScore::kLastAttention ? *(&roll - roll.head) : roll;
}

__device__ void start_split(const RollingRun& roll, int split) {
  const int end = min(roll.run.head.entries, (split + 1) * kSplitSlots);
  for (int slot = split * kSplitSlots + this_thread(); slot < end; slot += kThreads) {
    roll.slots.stays[slot] = 1;
    const int token = slot - held_before(roll);
    if (roll.score == RollingScore::kFixed)
      roll.scores[slot] = token < 0 ? roll.held_scores[slot] : roll.new_scores[token];
    if (roll.score == RollingScore::kNegatedKeyNorms)
      roll.scores[slot] = -key_norm(roll.run.head, slot);
  }
}

// What the token has just given to the slot, averaged over the head's group.
__device__ float attention_to(const RollingRun& roll, int slot) {
  const QueryRun& run = roll.run;
  float sum = 0;
  for (int member = 0; member < run.group; ++member)
    sum += share_of(run, member, roll.slots.logits[int64_t{member} * run.head.entries + slot]);
  return sum / static_cast<float>(run.group);
}

__device__ float score_now(const RollingRun& roll, int slot) {
  if (roll.score == RollingScore::kAttentionSums) return roll.run.head.attention_sums[slot];
  if (roll.score != RollingScore::kLastAttention) return roll.scores[slot];
  float sum = 0;
  for (int head = 0; head < roll.heads; ++head) sum += attention_to((&roll)[head], slot);
  return sum / static_cast<float>(roll.heads);
}

__device__ void rank_split(const RollingRun& roll, int token, int split,
                           const Protection& protection) {
  const HeadView& head = roll.run.head;
  const int first = split * kSplitSlots;
  const int end = min(slots_at(roll, token), first + kSplitSlots);
  if (first >= end) return;
  const bool decides = &decider_of(roll) == &roll;
  const int tokens_seen = roll.run.first_position + token + 1;
  LowestRanks lowest = no_ranks();
  for (int slot = first + this_thread(); slot < end; slot += kThreads) {
    if (roll.slots.stays[slot] == 0) continue;
    if (head.attention_sums != nullptr) head.attention_sums[slot] += attention_to(roll, slot);
    if (!decides) continue;
    const uint64_t rank =
        survival_rank(score_now(roll, slot), head.positions[slot], tokens_seen, protection);
    lowest = lower_of(lowest, {rank, ~uint64_t{0}, slot});
  }
  if (!decides) return;
  lowest = lowest_in_block(lowest);
  if (this_thread() == 0) roll.lowest[split] = lowest;
}

__device__ void evict_lowest(const RollingRun& roll, int token, const Protection& protection) {
  const int splits = ceil_div(slots_at(roll, token), kSplitSlots);
  LowestRanks lowest = no_ranks();
  for (int split = this_thread(); split < splits; split += kThreads)
    lowest = lower_of(lowest, decider_of(roll).lowest[split]);
  lowest = lowest_in_block(lowest);
  if (this_thread() != 0) return;
  roll.slots.stays[lowest.slot] = 0;
  if (roll.run.head.positions[lowest.slot] < protection.first_visible) {
    atomicAdd(&roll.dropped->hidden, 1U);
  } else if (is_tie(lowest.rank, lowest.next)) {
    atomicAdd(&roll.dropped->tied, 1U);
  }
}

__global__ void __launch_bounds__(kThreads)
    rolling_kernel(const RollingRun* rolls, const Protection* protections, RunExtent extent) {
  const int splits = ceil_div(extent.entries, kSplitSlots);
  const int member_sets = ceil_div(extent.group, kWarps);
  // A block does step(run, part) for its share of the parts, of the runs that have the token.
  const auto share_out = [&](int token, int parts, const auto& step) {
    for (int64_t item = blockIdx.x; item < int64_t{parts} * extent.runs; item += gridDim.x) {
      const RollingRun& roll = rolls[item / parts];
      if (token < roll.run.queries.count) step(roll, static_cast<int>(item % parts));
      __syncthreads();
    }
    cooperative_groups::this_grid().sync();
  };

  share_out(0, splits, [](const RollingRun& roll, int split) { start_split(roll, split); });
  for (int token = 0; token < extent.tokens; ++token) {
    share_out(token, splits * member_sets, [&](const RollingRun& roll, int part) {
      if (part / splits * kWarps >= roll.run.group) return;
      attend_split(roll.run.tokens(token, 1), 0, part / splits, part % splits, roll.slots);
    });
    share_out(token, extent.group, [&](const RollingRun& roll, int member) {
      if (member < roll.run.group) merge_splits(roll.run.tokens(token, 1), member);
    });
    share_out(token, splits, [&](const RollingRun& roll, int split) {
      rank_split(roll, token, split, protections[roll.first_protection + token]);
    });
    share_out(token, 1, [&](const RollingRun& roll, int /*part*/) {
      evict_lowest(roll, token, protections[roll.first_protection + token]);
    });
  }
}

}  // namespace

void roll_through(cudaStream_t stream, const RollingRun* rolls, const Protection* protections,
                  RunExtent extent, int multiprocessors) {
  // Blocks that wait for each other must all be on the GPU at once.
  int on_each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&on_each, rolling_kernel, kThreads, 0),
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
  const int64_t useful =
      int64_t{extent.runs} * ceil_div(extent.entries, kSplitSlots) * ceil_div(extent.group, kWarps);
  cudaLaunchAttribute together = {};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = 1;
  cudaLaunchConfig_t config =
      launch_config(stream, dim3(std::min<int64_t>(useful, int64_t{on_each} * multiprocessors)));
  config.attrs = &together;
  config.numAttrs = 1;
  check(cudaLaunchKernelEx(&config, rolling_kernel, rolls, protections, extent),
        "launching a cooperative kernel");
}

}  // namespace kvstress::cuda
