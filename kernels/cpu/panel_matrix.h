// Weights cut into panels of SimdKernels::panel_width outputs. A panel is [inputs][panel_width], so
// a product reads it straight through.
#pragma once

#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace kvstress {

class PanelMatrix final : public PackedMatrix {
 public:
  PanelMatrix(const MatrixSource& source, const SimdKernels& simd, ThreadPool& threads);

  // x stands for the inputs from `first_input` on; the others count as zero.
  void multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                ThreadPool& threads) const;
  // The weights of one output. An embedding that is tied to the head is thus held once.
  void read_row(int output, float* out, Store store) const;

 private:
  int panels() const { return ceil_div(outputs, simd_.panel_width); }
  size_t panel_bytes() const { return bytes_of(type) * inputs * simd_.panel_width; }
  std::byte* panel(int index) const;
  int place_in_panel(int output) const;
  template <typename Bits>
  void fill_panel(int index, const std::byte* rows);

  const SimdKernels& simd_;
  std::shared_ptr<void> memory_;
};

}  // namespace kvstress
