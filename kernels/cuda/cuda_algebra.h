// Queues the kernels of device/algebra.cu.
#pragma once

#include "kernels/algebra.h"
#include "kernels/cuda/gpu.h"

namespace kvstress::cuda {

class CudaAlgebra final : public Algebra {
 public:
  explicit CudaAlgebra(Gpu& gpu) : gpu_(gpu) {}

  int rows_at_a_time(int width) const override { return rows_in_block(kDeviceBlockFloats, width); }
  void combine(Rows x, Operation operation, Rows y, Rows out) override {
    combine_rows(gpu_.stream(), x, operation, y, out);
  }
  void fold(Rows x, Operation operation, Rows out) override {
    fold_rows(gpu_.stream(), x, operation, out);
  }
  void reduce(Rows x, Reduction reduction, Rows out) override {
    reduce_rows(gpu_.stream(), x, reduction, out);
  }
  void softmax(Rows x, const SoftmaxRule& rule) override { softmax_rows(gpu_.stream(), x, rule); }
  void mark_top(Rows x, const TopRule& rule) override { mark_top_of_rows(gpu_.stream(), x, rule); }

  std::vector<double> moment_sums(Rows x) override {
    const int count = moment_count(x.width);
    const std::shared_ptr<double> sums = gpu_.allocate<double>(count);
    check(cudaMemsetAsync(sums.get(), 0, sizeof(double) * count, gpu_.stream()), "cudaMemsetAsync");
    add_query_moments(gpu_.stream(), x, x.width, 0, {}, sums.get());
    return gpu_.fetch(sums.get(), count);
  }

 private:
  Gpu& gpu_;
};

}  // namespace kvstress::cuda
