// Attention in f32, for decoding over a batch of uneven heads, and the statistics of attention.
#include "kernels/cuda/device/split_attention.cuh"

namespace kvstress::cuda {
namespace {

// Grid: splits, tokens × sets of kWarps members, runs.
__global__ void split_kernel(const QueryRun* runs) {
  const QueryRun run = runs[blockIdx.z];
  const int member_sets = ceil_div(run.group, kWarps);
  const int token = static_cast<int>(blockIdx.y) / member_sets;
  if (token < run.queries.count)
    attend_split(run, token, static_cast<int>(blockIdx.y) % member_sets, this_row());
}

// Grid: rows, runs.
__global__ void merge_kernel(const QueryRun* runs) {
  const QueryRun run = runs[blockIdx.y];
  if (this_row() < run.queries.count * run.group) merge_splits(run, this_row());
}

// Other warps vote at the same time. Atomic sums take a whole word, which holds two counters.
__device__ void add_votes(const QueryRun& run, int token, int slot, float share) {
  for (int index = 0; index < run.head.ballots; ++index) {
    const Ballot ballot = run.ballots[index];
    if (!(ballot.takes(run.first_position + token) && share >= ballot.threshold)) continue;
    const int64_t counter = vote_index(run.head, slot, index);
    atomicAdd(reinterpret_cast<unsigned*>(run.head.votes) + counter / 2, 1U << counter % 2 * 16);
  }
}

// Grid: sets of kWarp slots, runs. A lane owns a slot, and the warps share out the tokens. Scores
// are computed again, so that no matrix of them is ever stored.
__global__ void tally_kernel(const QueryRun* runs) {
  __shared__ KeyRows keys;
  __shared__ PaddedRow queries[kWarps];
  __shared__ float totals[kWarps][kWarp];

  const QueryRun run = runs[blockIdx.y];
  const int first = static_cast<int>(blockIdx.x) * kWarp;
  if (first >= run.head.entries || !run.has_tally()) return;
  stage_keys(run, first, run.head.entries, keys);
  __syncthreads();  // The keys are staged.

  const int slot = first + this_lane();
  float total = 0;
  for (int token = this_warp(); token < run.queries.count; token += kWarps) {
    const int visible = run.head.reindex ? slots_up_to(run.head, run.first_position + token) : 0;
    float sum = 0;
    for (int member = 0; member < run.group; ++member) {
      stage_query(run, token, member, visible, queries[this_warp()]);
      __syncwarp();
      const int row = token * run.group + member;
      const float share =
          share_of(run, row, logit_of(run, token, queries[this_warp()], slot, keys[this_lane()]));
      if (run.attention.data != nullptr && slot < run.head.entries)
        run.attention[row][slot] = share;
      sum += share;
      __syncwarp();
    }
    const float mean = sum / static_cast<float>(run.group);
    total += run.vote_threshold == 0 ? mean : mean >= run.vote_threshold ? 1 : 0;
    if (run.ballots != nullptr && slot < run.head.entries) add_votes(run, token, slot, mean);
  }
  totals[this_warp()][this_lane()] = total;
  __syncthreads();
  if (this_warp() != 0 || slot >= run.head.entries || run.totals == nullptr) return;
  for (const auto& of_warp : totals) run.totals[slot] += of_warp[this_lane()];
}

}  // namespace

void attend_in_splits(cudaStream_t stream, const QueryRun* runs, RunExtent extent) {
  launch(stream,
         dim3(ceil_div(extent.entries, kSplitSlots), extent.tokens * ceil_div(extent.group, kWarps),
              extent.runs),
         split_kernel, runs);
  launch(stream, dim3(extent.tokens * extent.group, extent.runs), merge_kernel, runs);
}

void tally_attention(cudaStream_t stream, const QueryRun* runs, RunExtent extent) {
  launch(stream, dim3(ceil_div(extent.entries, kWarp), extent.runs), tally_kernel, runs);
}

}  // namespace kvstress::cuda
