// A head's entries: appending, selecting the survivors, compacting and reading back.
#include "kernels/cuda/device/head.cuh"
#include "kernels/layer_cache.h"
#include "kernels/selection.h"

namespace kvstress::cuda {
namespace {

// Grid: jobs, tokens.
__global__ void append_kernel(const AppendJob* jobs) {
  const AppendJob job = jobs[blockIdx.x];
  const HeadView& head = job.head;
  const int token = static_cast<int>(blockIdx.y);
  if (token >= job.keys.count) return;
  const int slot = head.entries - job.keys.count + token;
  for (int i = this_thread(); i < padded_dim(head.head_dim); i += kThreads) {
    store_entry(head, head.keys, slot, i, i < head.head_dim ? job.keys[token][i] : 0);
    store_entry(head, head.values, slot, i, i < head.head_dim ? job.values[token][i] : 0);
  }
  for (int ballot = this_thread(); ballot < head.ballots; ballot += kThreads)
    head.votes[vote_index(head, slot, ballot)] = 0;
  if (this_thread() != 0) return;
  head.positions[slot] = head.tokens_seen - job.keys.count + token;
  if (head.attention_sums != nullptr) head.attention_sums[slot] = 0;
}

// A block takes a job. It finds the lowest surviving rank a byte at a time, from the top.
__global__ void select_kernel(const CopyJob* jobs, Protection protection, DropCounts* dropped) {
  const CopyJob job = jobs[blockIdx.x];
  const HeadView& head = job.from;
  if (job.to.entries == 0) {
    for (int slot = this_thread(); slot < head.entries; slot += kThreads) {
      if (head.positions[slot] < protection.first_visible) atomicAdd(&dropped->hidden, 1U);
    }
    return;
  }
  constexpr int kDigits = 256;
  __shared__ int counts[kDigits];
  __shared__ uint64_t lowest_kept;
  __shared__ int still_wanted;
  const auto rank_of = [&](int slot) {
    return survival_rank(job.scores[slot], head.positions[slot], head.tokens_seen, protection);
  };

  if (this_thread() == 0) {
    lowest_kept = 0;
    still_wanted = job.to.entries;
  }
  for (int shift = 56; shift >= 0; shift -= 8) {
    for (int digit = this_thread(); digit < kDigits; digit += kThreads) counts[digit] = 0;
    __syncthreads();
#pragma unroll 4
    for (int slot = this_thread(); slot < head.entries; slot += kThreads) {
      const uint64_t rank = rank_of(slot);
      if ((rank ^ lowest_kept) >> shift >> 8 == 0) atomicAdd(&counts[rank >> shift & 0xFF], 1);
    }
    __syncthreads();
    if (this_thread() == 0) {
      int digit = kDigits - 1;
      for (; counts[digit] < still_wanted; --digit) still_wanted -= counts[digit];
      lowest_kept |= static_cast<uint64_t>(digit) << shift;
      if (counts[digit] == still_wanted) still_wanted = 0;  // All that start like this survive.
    }
    __syncthreads();
    if (still_wanted == 0) break;
  }

  // Each thread lists the survivors of its own stretch, after those of the stretches before it.
  const int stretch = ceil_div(head.entries, kThreads);
  const int first = this_thread() * stretch;
  const int end = min(head.entries, first + stretch);
  int own = 0;
  DropCounts gone{};
  for (int slot = first; slot < end; ++slot) {
    const uint64_t rank = rank_of(slot);
    if (rank >= lowest_kept) {
      ++own;
    } else if (head.positions[slot] < protection.first_visible) {
      ++gone.hidden;
    } else if (is_tie(rank, lowest_kept)) {  // The search goes past a score only if it is split.
      ++gone.tied;
    }
  }
  if (gone.hidden > 0) atomicAdd(&dropped->hidden, gone.hidden);
  if (gone.tied > 0) atomicAdd(&dropped->tied, gone.tied);
  counts[this_thread()] = own;
  __syncthreads();
  int place = 0;
  for (int thread = 0; thread < this_thread() && own > 0; ++thread) place += counts[thread];
  for (int slot = first; slot < end; ++slot) {
    if (rank_of(slot) >= lowest_kept) job.slots[place++] = slot;
  }
}

// Grid: sets of slots, jobs. A warp takes a slot. Reading and storing a number in one type gives
// its own bits back.
__global__ void copy_kernel(const CopyJob* jobs) {
  const CopyJob job = jobs[blockIdx.y];
  const HeadView& from = job.from;
  const HeadView& to = job.to;
  const int slot = this_row() * kWarps + this_warp();
  if (slot >= to.entries) return;
  const int source = job.slots != nullptr ? job.slots[slot] : slot;
  for (int i = this_lane(); i < padded_dim(to.head_dim); i += kWarp) {
    store_entry(to, to.keys, slot, i, load_entry(from, from.keys, source, i));
    store_entry(to, to.values, slot, i, load_entry(from, from.values, source, i));
  }
  for (int ballot = this_lane(); ballot < to.ballots; ballot += kWarp) {
    const int old = job.ballot_sources != nullptr ? job.ballot_sources[ballot] : ballot;
    to.votes[vote_index(to, slot, ballot)] =
        old >= 0 ? from.votes[vote_index(from, source, old)] : 0;
  }
  if (this_lane() != 0) return;
  to.positions[slot] = from.positions[source];
  if (to.attention_sums != nullptr) to.attention_sums[slot] = from.attention_sums[source];
}

__global__ void read_kernel(HeadView head, bool unrotated_keys, Rows keys, Rows values) {
  const int slot = this_row();
  const int i = this_column();
  if (i >= head.head_dim) return;
  keys[slot][i] =
      unrotated_keys ? key_moved_by(head, slot, i, -head.positions[slot]) : key_at(head, slot, i);
  values[slot][i] = value_at(head, slot, i);
}

// Grid: query heads, then a thread for each i and each j up to i + 1, which stands for the sum of
// component i alone.
__global__ void moments_kernel(Rows queries, int size, int first_position, RotaryRows rotary,
                               double* all_sums) {
  const int i = this_column() / (size + 1);
  const int j = this_column() % (size + 1);
  if (i >= size || j > i + 1) return;
  double sum = 0;
  for (int token = 0; token < queries.count; ++token) {
    const float* query = queries[token] + this_row() * size;
    const auto unrotated = [&](int component) {
      return static_cast<double>(
          shifted(rotary, -(first_position + token), component, [&](int k) { return query[k]; }));
    };
    sum += j > i ? unrotated(i) : unrotated(i) * unrotated(j);
  }
  double* sums = all_sums + int64_t{this_row()} * moment_count(size);
  sums[j > i ? i : size + i * (i + 1) / 2 + j] += sum;
}

}  // namespace

void append_entries(cudaStream_t stream, const AppendJob* jobs, int count, int most_tokens) {
  launch(stream, dim3(count, most_tokens), append_kernel, jobs);
}

void select_slots(cudaStream_t stream, const CopyJob* jobs, int count, Protection protection,
                  DropCounts* dropped) {
  launch(stream, dim3(count), select_kernel, jobs, protection, dropped);
}

void copy_entries(cudaStream_t stream, const CopyJob* jobs, int count, int most_entries) {
  launch(stream, dim3(ceil_div(most_entries, kWarps), count), copy_kernel, jobs);
}

void read_entries(cudaStream_t stream, HeadView head, bool unrotated_keys, Rows keys, Rows values) {
  launch(stream, grid_over(head.entries, head.head_dim), read_kernel, head, unrotated_keys, keys,
         values);
}

void add_query_moments(cudaStream_t stream, Rows queries, int head_dim, int first_position,
                       RotaryRows rotary, double* sums) {
  launch(stream, grid_over(queries.width / head_dim, head_dim * (head_dim + 1)), moments_kernel,
         queries, head_dim, first_position, rotary, sums);
}

}  // namespace kvstress::cuda
