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

inline constexpr bool kHasPairs =
    HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64);

// As RegisterTile::add(), with a pair in the place of each float.
template <int kRows>
HWY_INLINE void add_pairs([[maybe_unused]] RegisterTile<kRows>& tile,
                          [[maybe_unused]] const float* column, [[maybe_unused]] ptrdiff_t stride,
                          [[maybe_unused]] const Vector (&panel_row)[kPanelVectors]) {
#if HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    const Vector pair = splat(column[row * stride]);
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      auto sum = tile.sums[row][v].raw;
#if HWY_TARGET == HWY_AVX3
      asm("vdpbf16ps %1, %2, %0" : "+v"(sum) : "v"(panel_row[v].raw), "v"(pair.raw));
#else
      asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h"
          : "+w"(sum)
          : "w"(panel_row[v].raw), "w"(pair.raw));
#endif
      tile.sums[row][v].raw = sum;
    }
  }
#endif
}

struct PairStep {
  static constexpr int kRowBytes = kPanelWidth * sizeof(float);

  template <int kRows>
  static HWY_INLINE void add(RegisterTile<kRows>& tile, const float* column, ptrdiff_t stride,
                             const std::byte* panel) {
    Vector weights[kPanelVectors];
    load_panel_row<NumberType::kF32>(panel, weights);
    add_pairs(tile, column, stride, weights);
  }
};

// Attention's two products on a tile of bf16, whose pages hold such pairs: of components in the
// keys, and of slots in the values.
struct PairScoreKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const PageLookahead& lookahead,
                               const Rows& query_pairs, float scale, int slots,
                               const Rows& scores) {
    const ptrdiff_t stride = query_pairs.stride;
    const ptrdiff_t ahead_step = 2 * lookahead.step;
    for (int first = 0; first < slots; first += kPanelWidth) {
      const float* keys[kPanelVectors];
      const std::byte* ahead[kPanelVectors];
      for (int v = 0; v < kPanelVectors; ++v) {
        const int page = std::min(first + v * kLanes, slots - 1) / kPageSlots;
        keys[v] = reinterpret_cast<const float*>(tile.packed_keys.pages[page]) +
                  (first + v * kLanes) % kPageSlots;
        ahead[v] = lookahead.pages[page];
      }
      RegisterTile<kRows> sums;
      for (ptrdiff_t i = 0, size = query_pairs.width; i < size; ++i) {
        Vector pairs[kPanelVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kPanelVectors; ++v) {
          pairs[v] = load(keys[v] + i * kPageSlots);
          if (v * kLanes % kPageSlots == 0) prefetch(ahead[v] + i * ahead_step);
        }
        add_pairs(sums, query_pairs.data + i, stride, pairs);
      }
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kPanelVectors; ++i) {
        Vector& sum = sums.sums[i / kPanelVectors][i % kPanelVectors];
        sum = hn::Mul(sum, splat(scale));
      }
      sums.write(scores.data + first, scores.stride);
    }
  }
};

struct PairValueKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const std::byte* const* keys_ahead,
                               const Rows& weights, int slots, const Rows& out) {
    constexpr int kPagePairs = kPageSlots / 2;
    constexpr int kStride = kTileSlots / 2;
    HWY_ALIGN float narrow[kRows * kStride];
    for (int row = 0; row < kRows; ++row)
      narrow_to_bf16(weights[row], round_up(slots, kLanes),
                     reinterpret_cast<uint16_t*>(narrow + row * kStride));
    asm volatile("" ::: "memory");  // They were written as another type.
    const ptrdiff_t size = tile.head_dim;
    // Lanes past a value's end read its neighbour, and land in the padding of `out`.
    for (int first = 0; first < size; first += kPanelWidth) {
      RegisterTile<kRows> sums;
      const auto add = [&](int pair, int kept_bits) HWY_ATTR {
        const ptrdiff_t place = sizeof(float) * (pair % kPagePairs * size + first);
        const auto* value =
            reinterpret_cast<const int32_t*>(tile.packed_values.pages[pair / kPagePairs] + place);
        Vector pairs[kPanelVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kPanelVectors; ++v) {
          pairs[v] =
              hn::BitCast(kFloats, hn::And(hn::LoadU(kInts, value + v * kLanes), ints(kept_bits)));
          if (v * kLanes % kPageSlots == 0)
            prefetch(keys_ahead[pair / kPagePairs] + place + sizeof(float) * v * kLanes);
        }
        add_pairs(sums, narrow + pair, kStride, pairs);
      };
      for (int pair = 0; pair < slots / 2; ++pair) add(pair, ~0);
      // The slot after the last has a weight of zero, but may hold a NaN that was left there.
      if (slots % 2 == 1) add(slots / 2, 0xFFFF);
      sums.write(out.data + first, out.stride);
    }
  }
};

// Whether it ran, which it does on a half of bf16 if the queries come in pairs.
template <typename Kernel, bool kIsBuilt = kHasPairs, typename... Args>
HWY_INLINE bool run_if_paired(const PackedHalf& half, const TileAttention& attention, int rows,
                              const Args&... args) {
  if constexpr (kIsBuilt) {
    if (attention.query_pairs.count == 0 || half.shape == nullptr || !half.shape->pairs_rows())
      return false;
    run_with_rows<Kernel>(rows, args...);
  }
  return kIsBuilt;
}

template <bool kIsBuilt = kHasPairs>
constexpr void (*pair_product())(const PanelProduct&) {
  if constexpr (kIsBuilt) return multiply_panel_by<PairStep>;
  return nullptr;
}
