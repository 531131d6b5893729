// Highway includes this file once for each target, and with it the *-inl.h files.
#include "kernels/cpu/simd_kernels.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <limits>

// Only these targets, and the portable one, are built. Register tiles are arrays of vectors, which
// SVE's sizeless types cannot form, and more x86 targets would add compile time but no speed.
#define KVSTRESS_BUILT_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR)
#define HWY_DISABLED_TARGETS (~KVSTRESS_BUILT_TARGETS)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come first.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvstress::HWY_NAMESPACE {
namespace {

#include "kernels/cpu/simd/vectors-inl.h"

#include "kernels/cpu/simd/codes-inl.h"

#include "kernels/cpu/simd/packed-inl.h"

#include "kernels/cpu/simd/product-inl.h"

#include "kernels/cpu/simd/bf16-inl.h"

#include "kernels/cpu/simd/attention-inl.h"
#include "kernels/cpu/simd/rows-inl.h"

#include "kernels/cpu/simd/algebra-inl.h"

constexpr SimdKernels kKernels = {
    .name = HWY_TARGET == HWY_AVX3   ? "avx512"
            : HWY_TARGET == HWY_AVX2 ? "avx2"
            : HWY_TARGET == HWY_SSE4 ? "sse4"
            : HWY_TARGET == HWY_NEON ? "neon"
                                     : "portable",
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .reads_packed = kReadsPacked,
    .multiply_panel = multiply_panel,
    .multiply_bf16_pairs = pair_product(),
    .finish_product_row = finish_product_row,
    .narrow_to_bf16 = narrow_to_bf16,
    .expand = expand,
    .attend_tile = attend_tile,
    .weigh_tiles = weigh_tiles,
    .weighted_sum = weighted_sum,
    .tally = tally_attention,
    .find_lowest = find_lowest,
    .key_norms = key_norms,
    .key_products = key_products,
    .sum_keys = sum_keys,
    .normalize = normalize,
    .activate = activate,
    .rotate = rotate,
    .summarize_logits = summarize_logits,
    .divergence = divergence,
    .combine_row = combine_row<>,
    .reduce_row = reduce_row<>,
    .softmax_row = softmax_row,
};

}  // namespace
}  // namespace kvstress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvstress {

std::vector<const SimdKernels*> supported_simd_kernels() {
  std::vector<const SimdKernels*> found;
  [[maybe_unused]] const auto offer = [&](int64_t target, const SimdKernels& kernels) {
    if ((hwy::SupportedTargets() & target) != 0 && target != HWY_STATIC_TARGET) {
      found.push_back(&kernels);
    }
  };
#if HWY_TARGETS & HWY_AVX3
  offer(HWY_AVX3, N_AVX3::kKernels);
#endif
#if HWY_TARGETS & HWY_AVX2
  offer(HWY_AVX2, N_AVX2::kKernels);
#endif
#if HWY_TARGETS & HWY_SSE4
  offer(HWY_SSE4, N_SSE4::kKernels);
#endif
#if HWY_TARGETS & HWY_NEON
  offer(HWY_NEON, N_NEON::kKernels);
#endif
  found.push_back(&HWY_STATIC_DISPATCH(kKernels));
  return found;
}

}  // namespace kvstress
#endif
