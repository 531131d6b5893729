// Products of bf16 pairs with sums in f32, by the instructions that some processors have for them.
// Highway 1.0 has none of these, so they are written as assembly, which needs no further target.
// Included inside a target's namespace.

// To nearest even. A NaN stays one.
inline void narrow_to_bf16(const float* x, int count, uint16_t* out) {
  const hn::Rebind<uint16_t, Floats> halves;
  for (int i = 0; i < count; i += kLanes) {
    const Vector numbers = load_first(x + i, count - i);
    const Vector rounded = hn::IfThenElse(hn::IsNaN(numbers), splat(NAN), numbers);
    const auto bits =
        hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded_like(NumberType::kBf16, rounded));
    const auto narrow = hn::DemoteTo(halves, hn::BitCast(kInts, hn::ShiftRight<16>(bits)));
    if (HWY_LIKELY(count - i >= kLanes)) {
      hn::StoreU(narrow, halves, out + i);
      continue;
    }
    uint16_t lanes[kLanes];
    hn::StoreU(narrow, halves, lanes);
    std::copy_n(lanes, count - i, out + i);
  }
}

#if HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)

struct PairStep {
  static constexpr int kRowBytes = kPanelWidth * sizeof(float);

  template <int kRows>
  static HWY_INLINE void add(RegisterTile<kRows>& tile, const float* column, ptrdiff_t stride,
                             const std::byte* panel) {
    Vector weights[kPanelVectors];
    load_panel_row<NumberType::kF32>(panel, weights);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector pair = splat(column[row * stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        auto sum = tile.sums[row][v].raw;
#if HWY_TARGET == HWY_AVX3
        asm("vdpbf16ps %1, %2, %0" : "+v"(sum) : "v"(weights[v].raw), "v"(pair.raw));
#else
        asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h"
            : "+w"(sum)
            : "w"(weights[v].raw), "w"(pair.raw));
#endif
        tile.sums[row][v].raw = sum;
      }
    }
  }
};

inline constexpr auto kMultiplyPairs = &multiply_panel_by<PairStep>;
#else
inline constexpr void (*kMultiplyPairs)(const PanelProduct&) = nullptr;
#endif
