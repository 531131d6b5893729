// A head's entries: selecting the survivors and compacting them. Also the moments of its queries.
#include "kernels/cuda/device/head.cuh"
#include "kernels/layer_cache.h"
#include "kernels/selection.h"

namespace kvstress::cuda {
namespace {

// A block takes a job. It finds the lowest surviving rank a byte at a time, from the top.
__global__ void select_kernel(const CopyJob* jobs, Protection protection) {
  const CopyJob job = jobs[blockIdx.x];
  const HeadView& head = job.from;
  if (job.to.entries == 0) {
    for (int slot = this_thread(); slot < head.entries; slot += kThreads) {
      if (head.positions[slot] < protection.first_visible) atomicAdd(&job.dropped->hidden, 1U);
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
  if (gone.hidden > 0) atomicAdd(&job.dropped->hidden, gone.hidden);
  if (gone.tied > 0) atomicAdd(&job.dropped->tied, gone.tied);
  counts[this_thread()] = own;
  __syncthreads();
  int place = 0;
  for (int thread = 0; thread < this_thread() && own > 0; ++thread) place += counts[thread];
  for (int slot = first; slot < end; ++slot) {
    if (rank_of(slot) >= lowest_kept) job.slots[place++] = slot;
  }
}

template <typename Unit>
__device__ void copy_by_warp(const void* from, void* to, int bytes) {
  for (int i = this_lane(); i < bytes / static_cast<int>(sizeof(Unit)); i += kWarp)
    static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
}

// Codes move as they are. KIVI loses only whole residuals, so its blocks of slots stay together.
__device__ void copy_vector(const HalfView& from, int source, const HalfView& to, int slot) {
  copy_by_warp<uint32_t>(codes_of(from, source), codes_of(to, slot), 4 * to.words);
  if (!to.is_coded) return;
  const DeviceFormat& format = *to.format;
  if (to.by_channel && slot % format.vectors.block != 0) return;
  copy_by_warp<std::byte>(
      header_at(from, source, 0), header_at(to, slot, 0),
      format.header_bytes * (to.by_channel ? format.vectors.size : format.blocks));
}

__device__ void copy_waiting(const HalfView& from, const HalfView& to, int row, int size) {
  const int bytes = size * static_cast<int>(bytes_of(to.waiting_type));
  copy_by_warp<uint16_t>(from.waiting + int64_t{row} * bytes, to.waiting + int64_t{row} * bytes,
                         bytes);
}

// Grid: sets of slots, jobs. A warp takes a slot, and the residual's row of that number.
__global__ void copy_kernel(const CopyJob* jobs, bool with_vectors) {
  const CopyJob job = jobs[blockIdx.y];
  const HeadView& from = job.from;
  const HeadView& to = job.to;
  const int slot = this_row() * kWarps + this_warp();
  if (with_vectors && slot < min(from.waiting_rows, to.waiting_rows)) {
    copy_waiting(from.keys, to.keys, slot, to.head_dim);
    copy_waiting(from.values, to.values, slot, to.head_dim);
  }
  if (slot >= to.entries) return;
  const int source = job.slots != nullptr ? job.slots[slot] : slot;
  if (with_vectors) {
    copy_vector(from.keys, source, to.keys, slot);
    copy_vector(from.values, source, to.values, slot);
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

void select_slots(cudaStream_t stream, const CopyJob* jobs, int count, Protection protection) {
  launch(stream, dim3(count), select_kernel, jobs, protection);
}

void copy_entries(cudaStream_t stream, const CopyJob* jobs, int count, int most_rows,
                  bool with_vectors) {
  launch(stream, dim3(ceil_div(most_rows, kWarps), count), copy_kernel, jobs, with_vectors);
}

void add_query_moments(cudaStream_t stream, Rows queries, int head_dim, int first_position,
                       RotaryRows rotary, double* sums) {
  launch(stream, grid_over(queries.width / head_dim, head_dim * (head_dim + 1)), moments_kernel,
         queries, head_dim, first_position, rotary, sums);
}

}  // namespace kvstress::cuda
