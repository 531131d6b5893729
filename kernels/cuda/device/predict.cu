// From logits to the top token, log-probabilities and divergence, so that logits never leave the
// device. A block takes a row.
#include "kernels/cuda/device/common.cuh"

namespace kvstress::cuda {
namespace {

struct Softmax {
  float highest;
  float log_total;

  __device__ float logprob(float logit) const { return logit - highest - log_total; }
};

__device__ Softmax softmax_of(const float* logits, int count) {
  float highest = -FLT_MAX;
  for (int id = this_thread(); id < count; id += kThreads) highest = fmaxf(highest, logits[id]);
  highest = reduce_block(highest, Highest());
  float total = 0;
  for (int id = this_thread(); id < count; id += kThreads) total += expf(logits[id] - highest);
  return {highest, logf(reduce_block(total, Sum()))};
}

__device__ int best_token(const float* logits, int count, const int* barred, int barred_count) {
  float best = -FLT_MAX;
  int token = 0;
  for (int id = this_thread(); id < count; id += kThreads) {
    bool is_better = logits[id] > best;
    for (int i = 0; i < barred_count && is_better; ++i) is_better = barred[i] != id;
    if (!is_better) continue;
    best = logits[id];
    token = id;
  }
  // Ids are far below 2^24, so a float holds them exactly.
  const bool is_tied_for_best = best == reduce_block(best, Highest());
  return static_cast<int>(
      -reduce_block(is_tied_for_best ? -static_cast<float>(token) : -FLT_MAX, Highest()));
}

__global__ void predict_kernel(Rows all_logits, const int* targets, const int* barred,
                               int barred_count, Rows all_reference, Prediction* out) {
  const float* logits = all_logits[this_row()];
  const int count = all_logits.width;
  const Softmax own = softmax_of(logits, count);
  const int token = best_token(logits, count, barred, barred_count);
  float faults = 0;
  for (int id = this_thread(); id < count; id += kThreads)
    faults += fabsf(logits[id]) <= FLT_MAX ? 0 : 1;
  faults = reduce_block(faults, Sum());

  float divergence = 0;
  if (all_reference.count > 0) {
    const float* reference = all_reference[this_row()];
    const Softmax expected = softmax_of(reference, count);
    for (int id = this_thread(); id < count; id += kThreads) {
      const float logprob = expected.logprob(reference[id]);
      divergence += expf(logprob) * (logprob - own.logprob(logits[id]));
    }
    divergence = fmaxf(0, reduce_block(divergence, Sum()));
  }
  if (this_thread() != 0) return;
  out[this_row()] = {token, own.logprob(logits[token]), own.logprob(logits[targets[this_row()]]),
                     divergence, faults == 0};
}

}  // namespace

void predict_rows(cudaStream_t stream, Rows logits, const int* targets, const int* barred,
                  int barred_count, Rows reference, Prediction* out) {
  launch(stream, dim3(logits.count), predict_kernel, logits, targets, barred, barred_count,
         reference, out);
}

}  // namespace kvstress::cuda
