// Attention for prompts on tensor cores, tile by tile with an online softmax, in the manner of
// FlashAttention-2 (Dao 2023). A block takes 64 rows, a warp 16 of them, and scores stay in
// registers. tensor_core.cuh says which lane holds what.
#include <climits>

#include "kernels/cuda/device/head.cuh"
#include "kernels/cuda/device/tensor_core.cuh"

namespace kvstress::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kBlockRows = kWarps * kWarpRows;
constexpr int kTileSlots = 64;
// Four words more on each row spread the eight rows that a warp reads over all memory banks.
constexpr int kBankPadding = 4;

// kDim is the head's size, padded with zeros. Both halves are stored in the pairs that tiles take.
template <int kDim>
struct StagedTile {
  uint32_t keys[kTileSlots][kDim / 2 + kBankPadding];    // Pairs of components.
  uint32_t values[kDim][kTileSlots / 2 + kBankPadding];  // Pairs of slots.
  int positions[kTileSlots];
};

// Re-indexed keys are moved as they are read, in the model's own basis. A warp takes a slot.
template <NumberType kType, int kDim>
__device__ void stage_moved_keys(const HeadView& head, int first, int end, StagedTile<kDim>& tile) {
  __shared__ float keys[kWarps][kDim];
#pragma unroll 1
  for (int slot = this_warp(); slot < kTileSlots; slot += kWarps) {
    const bool is_held = first + slot < end;
    if (is_held) read_entry(head, EntryPart::kKeys, first + slot, keys[this_warp()]);
    const auto key = [&](int i) { return is_held && i < head.head_dim ? keys[this_warp()][i] : 0; };
    for (int pair = this_lane(); pair < kDim / 2; pair += kWarp)
      tile.keys[slot][pair] = pair_of<kType>(key(2 * pair), key(2 * pair + 1));
  }
}

// Four lanes share a pair of slots, and take 16 components of both at a time.
template <NumberType kType, int kDim>
__device__ void stage_tile(const HeadView& head, int first, int end, StagedTile<kDim>& tile) {
  static_assert(kTileSlots / 2 == kThreads / 4);
  const int slot_pair = this_thread() / 4;
#pragma unroll 1
  for (int i = this_thread() % 4 * 4; i < kDim; i += 16) {
    StoredFour keys[2];
    StoredFour values[2];
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      keys[n] = fetch_four(head, head.keys, first + 2 * slot_pair + n, end, i);
      values[n] = fetch_four(head, head.values, first + 2 * slot_pair + n, end, i);
    }
    if (!head.reindex) {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const Four key = widen_four(head.keys, keys[n]);
        tile.keys[2 * slot_pair + n][i / 2] = pair_of<kType>(key.at[0], key.at[1]);
        tile.keys[2 * slot_pair + n][i / 2 + 1] = pair_of<kType>(key.at[2], key.at[3]);
      }
    }
    const Four even = widen_four(head.values, values[0]);
    const Four odd = widen_four(head.values, values[1]);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      tile.values[i + j][slot_pair] = pair_of<kType>(even.at[j], odd.at[j]);
  }
  if (head.reindex) stage_moved_keys<kType>(head, first, end, tile);
  if (const int slot = this_thread(); slot < kTileSlots) {
    tile.positions[slot] = first + slot < end ? head.positions[first + slot] : INT_MAX;
  }
}

// Grid: blocks of rows, runs. The tokens are the newest, so re-indexing does not move them.
template <NumberType kType, int kDim>
__global__ void __launch_bounds__(kThreads) prompt_kernel(const QueryRun* runs) {
  __shared__ StagedTile<kDim> tile;

  const QueryRun run = runs[blockIdx.y];
  const int rows = run.queries.count * run.group;
  const int block_row = static_cast<int>(blockIdx.x) * kBlockRows;
  if (block_row >= rows) return;
  const int size = run.head.head_dim;
  const int quad = this_lane() / 4;
  const int pair = this_lane() % 4;
  // A lane works on two rows, 8 apart. Past the end they repeat the last, and are not written.
  const int first_row = block_row + this_warp() * kWarpRows + quad;
  const int own_rows[2] = {min(first_row, rows - 1), min(first_row + 8, rows - 1)};

  uint32_t queries[kDim / 16][4];
#pragma unroll
  for (int step = 0; step < kDim / 16; ++step) {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int row = own_rows[part % 2];
      const float* query = run.queries[row / run.group] + row % run.group * size;
      const int i = 16 * step + 8 * (part / 2) + 2 * pair;
      queries[step][part] =
          pair_of<kType>(i < size ? query[i] : 0, i + 1 < size ? query[i + 1] : 0);
    }
  }

  float outputs[kDim / 8][4] = {};
  float highest[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};  // This lane's share of them.
  const int end = slots_up_to(
      run.head, run.first_position + (min(block_row + kBlockRows, rows) - 1) / run.group);
  // What lies before the first row's window lies before that of every row.
  const int last_hidden = run.first_position + block_row / run.group - run.window;
  const int begin = last_hidden < 0 ? 0 : slots_up_to(run.head, last_hidden);
  for (int first = begin; first < end; first += kTileSlots) {
    __syncthreads();
    stage_tile<kType>(run.head, first, end, tile);
    __syncthreads();

    float scores[kTileSlots / 8][4] = {};
#pragma unroll
    for (int set = 0; set < kTileSlots / 8; ++set) {
      const uint32_t* key = tile.keys[8 * set + quad] + pair;
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        multiply_tiles<kType>(queries[step], key[8 * step], key[8 * step + 4], scores[set]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = run.first_position + own_rows[half] / run.group;
      float new_highest = highest[half];
#pragma unroll
      for (int i = 0; i < kTileSlots / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        const bool is_seen = can_see(run, position, tile.positions[8 * (i / 2) + 2 * pair + i % 2]);
        score = is_seen ? score * run.score_scale : -INFINITY;
        new_highest = fmaxf(new_highest, score);
      }
      new_highest = reduce_lanes(new_highest, Highest(), 4);
      const float rescale = expf(highest[half] - new_highest);
      highest[half] = new_highest;
      totals[half] *= rescale;
#pragma unroll
      for (int i = 0; i < kDim / 4; ++i) outputs[i / 2][2 * half + i % 2] *= rescale;
#pragma unroll
      for (int i = 0; i < kTileSlots / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        totals[half] += score = expf(score - new_highest);
      }
    }

    // Two neighbouring tiles of scores, as a lane holds them, are its part of a 16×16 tile.
#pragma unroll
    for (int step = 0; step < kTileSlots / 16; ++step) {
      const float(&left)[4] = scores[2 * step];
      const float(&right)[4] = scores[2 * step + 1];
      const uint32_t weights[4] = {
          pair_of<kType>(left[0], left[1]), pair_of<kType>(left[2], left[3]),
          pair_of<kType>(right[0], right[1]), pair_of<kType>(right[2], right[3])};
#pragma unroll
      for (int set = 0; set < kDim / 8; ++set) {
        const uint32_t* value = tile.values[8 * set + quad] + 8 * step + pair;
        multiply_tiles<kType>(weights, value[0], value[4], outputs[set]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float inverse = 1 / reduce_lanes(totals[half], Sum(), 4);
    const int row = first_row + 8 * half;
    if (row >= rows) continue;
    if (pair == 0) {
      run.normalisers[2 * row] = highest[half];
      run.normalisers[2 * row + 1] = inverse;
    }
    float* out = run.out[row / run.group] + row % run.group * size;
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) {
      const int component = 8 * (i / 2) + 2 * pair + i % 2;
      if (component < size) out[component] = outputs[i / 2][2 * half + i % 2] * inverse;
    }
  }
}

template <NumberType kType>
auto kernel_for(int head_dim) {
  return head_dim <= 64 ? prompt_kernel<kType, 64> : prompt_kernel<kType, kMaxTensorHeadDim>;
}

}  // namespace

void attend_on_tensor_cores(cudaStream_t stream, const QueryRun* runs, RunExtent extent,
                            NumberType type) {
  launch(stream, dim3(ceil_div(extent.tokens * extent.group, kBlockRows), extent.runs),
         type == NumberType::kF16 ? kernel_for<NumberType::kF16>(extent.head_dim)
                                  : kernel_for<NumberType::kBf16>(extent.head_dim),
         runs);
}

}  // namespace kvstress::cuda
