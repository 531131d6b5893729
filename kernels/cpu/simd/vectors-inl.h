// The vector type, the exponential and the register tile. Included inside a target's namespace.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr Ints kInts;
inline constexpr int kLanes = hn::MaxLanes(kFloats);

// A tile of sums is kRegisterRows × kPanelVectors: 24 of 32 registers, or 12 of 16.
inline constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int kPanelWidth = kPanelVectors * kLanes;
static_assert(kWidestPanel % kPanelWidth == 0 && kPageSlots % kLanes == 0);

inline constexpr float kLowest = std::numeric_limits<float>::lowest();
inline constexpr int kCacheLine = 64;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector vector, float* to) { hn::StoreU(vector, kFloats, to); }
HWY_INLINE float sum_of(Vector vector) { return hn::GetLane(hn::SumOfLanes(kFloats, vector)); }
HWY_INLINE float max_of(Vector vector) { return hn::GetLane(hn::MaxOfLanes(kFloats, vector)); }

// For the end of an array: `count` floats, and `filler` in the other lanes.
HWY_INLINE Vector load_first(const float* from, int count, float filler = 0) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : filler;
  return load(lanes);
}

HWY_INLINE void store_first(Vector vector, float* to, int count) {
  if (HWY_LIKELY(count >= kLanes)) return store(vector, to);
  float lanes[kLanes];
  store(vector, lanes);
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
}

// Into the nearest cache: on Ice Lake, decoding is 4% slower if it stops at the second.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 3); }

// exp(x) for x <= 0, within 2e-7 of its value at a number that rounds to x or to a neighbour. It
// is exactly 1 at 0, exactly 0 where the result would be subnormal, and keeps a NaN. Each step is
// taken for all the vectors before the next, as one vector's chain of steps is longer than the
// processor looks ahead.
template <int kCount>
HWY_INLINE void exp_of_negative(Vector (&x)[kCount]) {
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector log2_e = splat(1.44269504F);
  Vector rounded[kCount], rest[kCount], series[kCount];
#pragma GCC unroll 4
  for (int v = 0; v < kCount; ++v) {
    rounded[v] = hn::MulAdd(x[v], log2_e, rounder);
    rest[v] = hn::MulAdd(x[v], log2_e, hn::Sub(rounder, rounded[v]));
    series[v] = splat(0.0013264727F);
  }
  // The minimax polynomial for 2^rest from -1/2 to 1/2.
#pragma GCC unroll 5
  for (const float coefficient : {0.009671513F, 0.055507336F, 0.24022242F, 0.693147F, 1.0F}) {
#pragma GCC unroll 4
    for (int v = 0; v < kCount; ++v) series[v] = hn::MulAdd(series[v], rest[v], splat(coefficient));
  }
#pragma GCC unroll 4
  for (int v = 0; v < kCount; ++v) {
    const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded[v])));
    x[v] = hn::IfThenZeroElse(hn::Lt(x[v], splat(-87)), hn::Mul(series[v], power));
  }
}

HWY_INLINE Vector exp_of_negative(Vector x) {
  Vector one[1] = {x};
  exp_of_negative(one);
  return one[0];
}

// Sums that stay in registers. Each is one chain of multiply-adds in the order of add(), which is
// why a row's bits do not depend on how many rows share the tile.
template <int kRows>
struct RegisterTile {
  Vector sums[kRows][kPanelVectors];

  HWY_INLINE RegisterTile() {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(kFloats);
    }
  }

  // sums[row] += column[row × stride] × panel_row
  HWY_INLINE void add(const float* column, ptrdiff_t stride,
                      const Vector (&panel_row)[kPanelVectors]) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = splat(column[row * stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        sums[row][v] = hn::MulAdd(factor, panel_row[v], sums[row][v]);
      }
    }
  }

  HWY_INLINE void add_rows(const float* rows, ptrdiff_t stride) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      const int row = i / kPanelVectors;
      const int v = i % kPanelVectors;
      sums[row][v] = hn::Add(sums[row][v], load(rows + row * stride + v * kLanes));
    }
  }

  HWY_INLINE void write(float* out, ptrdiff_t stride) const {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      const int row = i / kPanelVectors;
      const int v = i % kPanelVectors;
      store(sums[row][v], out + row * stride + v * kLanes);
    }
  }
};

// Calls Kernel::run<rows>, for 1 to kRegisterRows rows.
template <typename Kernel, int kRows = kRegisterRows, typename... Args>
HWY_INLINE void run_with_rows(int rows, const Args&... args) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return run_with_rows<Kernel, kRows - 1>(rows, args...);
  }
  Kernel::template run<kRows>(args...);
}

// Rows are dealt out evenly, since a tile of one or two would wait on its own sums.
struct RowGroups {
  int rows;
  int count = ceil_div(rows, kRegisterRows);

  int first(int group) const { return rows * group / count; }
  int size(int group) const { return first(group + 1) - first(group); }
};
