// The operations that policies compose. Grids run over heads, and then a thread a slot.
#include "kernels/cuda/device/head.cuh"

namespace kvstress::cuda {
namespace {

// A key of zeros has no direction, and is given a cosine of 0.
constexpr float kShortestLength = 1e-12F;

__device__ float score_of(const HeadView& head, int slot, EntryScore kind) {
  if (slot >= head.entries || kind == EntryScore::kZero) return 0;
  if (kind == EntryScore::kPosition) return static_cast<float>(head.positions[slot]);
  if (kind == EntryScore::kAttentionSum) return head.attention_sums[slot];
  return key_norm(head, slot);
}

__global__ void score_kernel(const HeadView* heads, EntryScore kind, Rows out) {
  if (this_column() < out.width)
    out[this_row()][this_column()] = score_of(heads[this_row()], this_column(), kind);
}

__global__ void votes_kernel(const HeadView* heads, int ballot, Rows out) {
  const HeadView head = heads[this_row()];
  const int slot = this_column();
  if (slot >= out.width) return;
  out[this_row()][slot] = slot < head.entries ? head.votes[vote_index(head, slot, ballot)] : 0;
}

// Grid: heads, components.
__global__ void direction_kernel(const HeadView* heads, Rows norms, Rows directions) {
  const HeadView head = heads[this_row()];
  const int i = static_cast<int>(blockIdx.y);
  float sum = 0;
#pragma unroll 1
  for (int slot = this_thread(); slot < head.entries; slot += kThreads) {
    sum += key_in_some_basis(head, slot, i) / fmaxf(norms[this_row()][slot], kShortestLength);
  }
  sum = reduce_block(sum, Sum());
  if (this_thread() == 0) directions[this_row()][i] = sum;
}

__global__ void cosine_kernel(const HeadView* heads, Rows directions, Rows scores) {
  const HeadView head = heads[this_row()];
  const int slot = this_column();
  if (slot >= head.entries) return;
  const float* direction = directions[this_row()];
  float product = 0;
  float squares = 0;
#pragma unroll 1
  for (int i = 0; i < head.head_dim; ++i) {
    product += key_in_some_basis(head, slot, i) * direction[i];
    squares += direction[i] * direction[i];
  }
  float& score = scores[this_row()][slot];
  score = product / fmaxf(score, kShortestLength) / fmaxf(sqrtf(squares), kShortestLength);
}

__global__ void divide_kernel(Rows scores, float divisor) {
  if (this_column() < scores.width) scores[this_row()][this_column()] /= divisor;
}

__global__ void average_kernel(Rows scores) {
  const int slot = this_column();
  if (slot >= scores.width) return;
  float sum = 0;
  for (int head = 0; head < scores.count; ++head) sum += scores[head][slot];
  for (int head = 0; head < scores.count; ++head)
    scores[head][slot] = sum / static_cast<float>(scores.count);
}

__global__ void pool_kernel(const HeadView* heads, Rows scores, Pooling pooling, int width,
                            int recent, Rows out) {
  const HeadView head = heads[this_row()];
  const int slot = this_column();
  if (slot >= out.width) return;
  const float* own = scores[this_row()];
  const int older = slots_up_to(head, head.tokens_seen - recent - 1);
  float sum = 0;
  float highest = -FLT_MAX;
  for (int near = slot - width / 2; near <= slot + width / 2; ++near) {
    const float score = near >= 0 && near < older ? own[near] : 0;
    sum += score;
    highest = fmaxf(highest, score);
  }
  const float pooled = pooling == Pooling::kMax ? highest : sum / static_cast<float>(width);
  out[this_row()][slot] = slot < older ? pooled : own[slot];
}

}  // namespace

void score_entries(cudaStream_t stream, const HeadView* heads, EntryScore kind, Rows out) {
  launch(stream, grid_over(out.count, out.width), score_kernel, heads, kind, out);
}

void read_votes(cudaStream_t stream, const HeadView* heads, int ballot, Rows out) {
  launch(stream, grid_over(out.count, out.width), votes_kernel, heads, ballot, out);
}

void key_cosines(cudaStream_t stream, const HeadView* heads, Rows directions, Rows scores) {
  launch(stream, dim3(directions.count, directions.width), direction_kernel, heads, scores,
         directions);
  launch(stream, grid_over(scores.count, scores.width), cosine_kernel, heads, directions, scores);
}

void divide_scores(cudaStream_t stream, Rows scores, float divisor) {
  launch(stream, grid_over(scores.count, scores.width), divide_kernel, scores, divisor);
}

void average_heads(cudaStream_t stream, Rows scores) {
  launch(stream, grid_over(1, scores.width), average_kernel, scores);
}

void pool_scores(cudaStream_t stream, const HeadView* heads, Rows scores, Pooling pooling,
                 int width, int recent, Rows out) {
  launch(stream, grid_over(out.count, out.width), pool_kernel, heads, scores, pooling, width,
         recent, out);
}

}  // namespace kvstress::cuda
