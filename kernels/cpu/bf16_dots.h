// The instructions with which a processor multiplies pairs of bf16 numbers, and sums in f32.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "kernels/cpu/simd_kernels.h"

namespace kvstress {

// The size of an AMX tile. Inputs are padded with zeros to a multiple of it on all processors.
constexpr int kBf16Rows = 16;
constexpr int kBf16Inputs = 32;

struct Bf16Dots {
  const char* name;
  // Each float of x and of the panel stands for two neighbouring inputs. A row's bits do not depend
  // on the other rows.
  std::function<void(const PanelProduct&)> multiply_panel;
  bool are_in_vectors = true;  // Attention can use those too, but has no kernels for AMX's tiles.
};

// The best that this processor has for those kernels' panels.
std::optional<Bf16Dots> find_bf16_dots(const SimdKernels& simd);

// The product in AMX's steps. `Tiles` has its instructions, and a test puts a model in their place.
// Tiles 0 to 3 hold the sums of a panel's four vectors, 4 holds x, and 5 to 7 the weights.
template <typename Tiles>
void multiply_in_tiles(const SimdKernels& simd, const PanelProduct& product) {
  constexpr ptrdiff_t kPanelRowBytes = kWidestPanel * sizeof(float);
  const auto each_vector = [](const auto& step) {
    [&]<int... kVector>(std::integer_sequence<int, kVector...>) {
      (step.template operator()<kVector>(), ...);
    }
    (std::make_integer_sequence<int, 4>());
  };
  for (int first = 0; first < product.x.count; first += kBf16Rows) {
    const int rows = std::min(kBf16Rows, product.x.count - first);
    if (first == 0 || rows < kBf16Rows)
      Tiles::configure({rows, rows, rows, rows, rows, 16, 16, 16});
    each_vector([]<int kSums>() { Tiles::template zero<kSums>(); });
    for (int pair = 0; pair < product.x.width; pair += kBf16Inputs / 2) {
      Tiles::template load<4>(product.x[first] + pair, product.x.stride * ptrdiff_t{sizeof(float)});
      each_vector([&]<int kSums>() {
        constexpr int kWeights = 5 + kSums % 3;
        Tiles::template load<kWeights>(product.panel + pair * kPanelRowBytes + 64 * kSums,
                                       kPanelRowBytes);
        Tiles::template add_products<kSums, 4, kWeights>();
      });
    }
    alignas(64) float sums[kBf16Rows][kWidestPanel];
    each_vector(
        [&]<int kSums>() { Tiles::template store<kSums>(&sums[0][16 * kSums], kPanelRowBytes); });
    for (int row = 0; row < rows; ++row)
      simd.finish_product_row(sums[row], product, product.out[first + row]);
  }
}

}  // namespace kvstress
