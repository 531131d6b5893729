// Weights cut into panels of SimdKernels::panel_width outputs. A panel is [inputs][panel_width], so
// a product reads it straight through.
#pragma once

#include "kernels/cpu/bf16_dots.h"
#include "kernels/cpu/thread_pool.h"

namespace kvstress {

class PanelMatrix final : public PackedMatrix {
 public:
  // With `dots`, bf16 weights are multiplied by those, and what they meet is rounded to bf16.
  PanelMatrix(const MatrixSource& source, const SimdKernels& simd, const Bf16Dots* dots,
              ThreadPool& threads);

  // x stands for the inputs from `first_input` on; the others count as zero.
  void multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                ThreadPool& threads) const;
  // The weights of one output. An embedding that is tied to the head is thus held once.
  void read_row(int output, float* out, Store store) const;

 private:
  int panels() const { return ceil_div(outputs, simd_.panel_width); }
  size_t panel_bytes() const;
  std::byte* panel(int index) const;
  // A weight's place in its panel is the sum of these.
  size_t place_of_output(int output) const;
  size_t place_of_input(size_t input) const;
  template <typename Bits>
  void fill_panel(int index, const std::byte* rows);
  Rows as_bf16_pairs(Rows x, int zeros_before, ThreadPool& threads) const;

  const SimdKernels& simd_;
  const Bf16Dots* dots_;
  std::shared_ptr<void> memory_;
};

}  // namespace kvstress
