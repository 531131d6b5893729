// The steps of attention in f32. A block takes kSplitSlots slots of one head for one token, so that
// a few tokens fill the GPU, and the splits are merged afterwards.
#pragma once

#include "kernels/cuda/device/head.cuh"

namespace kvstress::cuda {

using PaddedRow = Four[kMaxHeadDim / 4];
// The odd length spreads the lanes' keys over all memory banks.
using KeyRows = Four[kWarp][kMaxHeadDim / 4 + 1];

// The warps share out kWarp slots from `first` on. visit(place among them, four) gets the
// components from `component` on, which are zeros from slot `end` on.
template <typename Visit>
__device__ inline void visit_fours(const HeadView& head, const HalfView& half, int first, int end,
                                   int component, const Visit& visit) {
  // Apart, as nvcc takes minutes over an unrolled loop that has both kinds.
  if (half.is_coded) {
#pragma unroll 1
    for (int place = this_warp(); place < kWarp; place += kWarps)
      visit(place, std::bit_cast<Four>(fetch_coded(head, half, first + place, end, component)));
    return;
  }
  StoredFour stored[kWarp / kWarps];
#pragma unroll
  for (int n = 0; n < kWarp / kWarps; ++n)
    stored[n] = fetch_plain(head, half, first + n * kWarps + this_warp(), end, component);
#pragma unroll
  for (int n = 0; n < kWarp / kWarps; ++n)
    visit(n * kWarps + this_warp(), widen_four(half, stored[n]));
}

__device__ inline void stage_keys(const QueryRun& run, int first, int end, KeyRows& keys) {
  const HeadView& head = run.head;
  if (!head.reindex) {
#pragma unroll 1
    for (int i = 4 * this_lane(); i < head.head_dim; i += 4 * kWarp) {
      visit_fours(head, head.keys, first, end, i, [&](int place, Four key) {
        if (run.product_type != NumberType::kF32) {
          for (float& component : key.at) component = rounded_to(run.product_type, component);
        }
        keys[place][i / 4] = key;
      });
    }
    return;
  }
  // Re-indexed keys are moved as they are read, in the model's own basis.
#pragma unroll 1
  for (int place = this_warp(); place < kWarp; place += kWarps) {
    const int slot = first + place;
    auto* key = reinterpret_cast<float*>(keys[place]);
    if (slot < end)
      spread_entry(head, head.keys, slot, distance_to_slot(head, slot, head.positions[slot]), key);
#pragma unroll 1
    for (int i = this_lane(); i < padded_dim(head.head_dim); i += kWarp)
      key[i] = slot < end && i < head.head_dim ? rounded_to(run.product_type, key[i]) : 0;
  }
}

// By one warp. `visible` entries come no later than the token.
__device__ inline void stage_query(const QueryRun& run, int token, int member, int visible,
                                   Four* query) {
  const int size = run.head.head_dim;
  const auto read = [stored = run.queries[token] + member * size](int i) { return stored[i]; };
  const int distance = distance_to_slot(run.head, visible - 1, run.first_position + token);
  for (int i = this_lane(); i < padded_dim(size); i += kWarp) {
    query[i / 4].at[i % 4] =
        i < size ? rounded_to(run.product_type, shifted(run.head.rotary, distance, i, read)) : 0;
  }
}

__device__ inline float logit_of(const QueryRun& run, int token, const Four* query, int slot,
                                 const Four* key) {
  if (slot >= run.head.entries ||
      !can_see(run, run.first_position + token, run.head.positions[slot]))
    return -INFINITY;
  float sums[4] = {};
  for (int i = 0; i < ceil_div(run.head.head_dim, 4); ++i) {
    const Four of_query = query[i];
    const Four of_key = key[i];
    for (int j = 0; j < 4; ++j) sums[j] = fmaf(of_query.at[j], of_key.at[j], sums[j]);
  }
  return (sums[0] + sums[1] + sums[2] + sums[3]) * run.score_scale;
}

// Row warp × kWarps + member of `shares` gets that warp's share of the member's weighted values.
__device__ inline void weigh_values(const HeadView& head, int first, int slots,
                                    const float (&weights)[kWarps][kSplitSlots], KeyRows& shares) {
#pragma unroll 1
  for (int i = 4 * this_lane(); i < head.head_dim; i += 4 * kWarp) {
    Four sums[kWarps] = {};
#pragma unroll 1
    for (int start = 0; start < slots; start += kWarp) {
      visit_fours(head, head.values, first + start, first + slots, i, [&](int place, Four value) {
        for (int member = 0; member < kWarps; ++member) {
          const float weight = weights[member][start + place];
          for (int j = 0; j < 4; ++j)
            sums[member].at[j] = fmaf(weight, value.at[j], sums[member].at[j]);
        }
      });
    }
    for (int member = 0; member < kWarps; ++member)
      shares[this_warp() * kWarps + member][i / 4] = sums[member];
  }
}

__device__ inline float* partial_of(const QueryRun& run, int row, int split) {
  return run.partials +
         (int64_t{row} * ceil_div(run.head.entries, kSplitSlots) + split) * (run.head.head_dim + 2);
}

// By a whole block, for one set of kWarps members of the group. A warp scores for one member.
__device__ inline void attend_split(const QueryRun& run, int token, int member_set, int split,
                                    const RollingSlots& rolling = {}) {
  __shared__ KeyRows keys;
  __shared__ PaddedRow queries[kWarps];
  __shared__ float weights[kWarps][kSplitSlots];

  const int visible = slots_up_to(run.head, run.first_position + token);
  const int first = split * kSplitSlots;
  const int slots = min(kSplitSlots, visible - first);
  if (slots <= 0) return;

  // A warp past the group's end repeats its last member, and writes nothing.
  const int first_member = member_set * kWarps;
  const int members = min(kWarps, run.group - first_member);
  const int warp = this_warp();
  stage_query(run, token, first_member + min(warp, members - 1), visible, queries[warp]);
  float highest = -FLT_MAX;
#pragma unroll 1
  for (int start = 0; start < slots; start += kWarp) {
    stage_keys(run, first + start, visible, keys);
    __syncthreads();
    const int place = start + this_lane();
    float logit = logit_of(run, token, queries[warp], first + place, keys[this_lane()]);
    if (rolling.stays != nullptr && place < slots && warp < members) {
      if (rolling.stays[first + place] == 0) logit = -INFINITY;
      rolling.logits[int64_t{first_member + warp} * run.head.entries + first + place] = logit;
    }
    weights[warp][place] = logit;
    highest = fmaxf(highest, logit);
    __syncthreads();
  }
  highest = reduce_lanes(highest, Highest());
  float total = 0;
  for (int place = this_lane(); place < round_up(slots, kWarp); place += kWarp) {
    total += weights[warp][place] = expf(weights[warp][place] - highest);
  }
  total = reduce_lanes(total, Sum());
  const int first_row = token * run.group + first_member;
  if (this_lane() == 0 && warp < members) {
    partial_of(run, first_row + warp, split)[0] = highest;
    partial_of(run, first_row + warp, split)[1] = total;
  }
  if (run.out.data == nullptr) return;

  KeyRows& shares = keys;  // The keys are done with.
  __syncthreads();
  weigh_values(run.head, first, slots, weights, shares);
  __syncthreads();
  for (int i = this_lane(); i < run.head.head_dim && warp < members; i += kWarp) {
    float sum = 0;
    for (int other = 0; other < kWarps; ++other)
      sum += shares[other * kWarps + warp][i / 4].at[i % 4];
    partial_of(run, first_row + warp, split)[2 + i] = sum;
  }
}

// By a whole block, once all of the row's splits are done.
__device__ inline void merge_splits(const QueryRun& run, int row) {
  const int token = row / run.group;
  const int splits = ceil_div(slots_up_to(run.head, run.first_position + token), kSplitSlots);
  float highest = -FLT_MAX;
  for (int split = this_thread(); split < splits; split += kThreads)
    highest = fmaxf(highest, partial_of(run, row, split)[0]);
  highest = reduce_block(highest, Highest());
  const auto merged = [&](int field, int first_split, int step) {
    float sum = 0;
#pragma unroll 8
    for (int split = first_split; split < splits; split += step) {
      const float* partial = partial_of(run, row, split);
      sum += expf(partial[0] - highest) * partial[field];
    }
    return sum;
  };
  // A stored query may be older than every entry that is left.
  const float total = reduce_block(merged(1, this_thread(), kThreads), Sum());
  const float inverse = total == 0 ? 0 : 1 / total;
  if (this_thread() == 0) {
    run.normalisers[2 * row] = highest;
    run.normalisers[2 * row + 1] = inverse;
  }
  const int size = run.head.head_dim;
  for (int i = this_thread(); i < size && run.out.data != nullptr; i += kThreads) {
    run.out[token][row % run.group * size + i] = merged(2 + i, 0, 1) * inverse;
  }
}

// Of a query's attention, once its splits are merged.
__device__ inline float share_of(const QueryRun& run, int row, float logit) {
  return expf(logit - run.normalisers[2 * row]) * run.normalisers[2 * row + 1];
}

}  // namespace kvstress::cuda
