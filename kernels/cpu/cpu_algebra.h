// Shares rows out among threads, down to SimdKernels.
#pragma once

#include "kernels/algebra.h"
#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace kvstress {

class CpuAlgebra final : public Algebra {
 public:
  CpuAlgebra(const SimdKernels& simd, ThreadPool& threads) : simd_(simd), threads_(threads) {}

  int rows_at_a_time(int width) const override;
  void combine(Rows x, Operation operation, Rows y, Rows out) override;
  void fold(Rows x, Operation operation, Rows out) override;
  void reduce(Rows x, Reduction reduction, Rows out) override;
  void softmax(Rows x, const SoftmaxRule& rule) override;
  void mark_top(Rows x, const TopRule& rule) override;
  std::vector<double> moment_sums(Rows x) override;

 private:
  template <typename Task>
  void for_each(int count, int64_t floats_each, const Task& task);

  const SimdKernels& simd_;
  ThreadPool& threads_;
};

}  // namespace kvstress
