// Turns a page's codes into floats for the attention kernels, exactly as kv_format.h's scalar
// functions would. Included inside a target's namespace.

using IntVector = hn::Vec<Ints>;

// The last columns of a row go through a copy, so that nothing past the codes is read.
template <typename Code>
HWY_INLINE IntVector load_codes(const std::byte* from, int count) {
  const hn::Rebind<Code, Floats> narrow;
  if (HWY_LIKELY(count >= kLanes)) {
    return hn::PromoteTo(kInts, hn::LoadU(narrow, reinterpret_cast<const Code*>(from)));
  }
  Code lanes[kLanes] = {};
  std::memcpy(lanes, from, sizeof(Code) * count);
  return hn::PromoteTo(kInts, hn::LoadU(narrow, lanes));
}

// Integer steps alone, since arithmetic on subnormal floats is very slow on some processors.
template <int kBits, int kMantissaBits, int kBias, int kFirstSpecial>
HWY_INLINE Vector widen_small_floats(IntVector bits) {
  const IntVector magnitude = hn::And(bits, hn::Set(kInts, (1 << (kBits - 1)) - 1));
  const Vector normal = hn::BitCast(kFloats, hn::Add(hn::ShiftLeft<23 - kMantissaBits>(magnitude),
                                                     hn::Set(kInts, (127 - kBias) << 23)));
  const Vector subnormal =
      hn::Mul(hn::ConvertTo(kFloats, magnitude), splat(1.0F / (1 << (kBias - 1 + kMantissaBits))));
  const auto is_below = [&](int bound) HWY_ATTR {
    return hn::RebindMask(kFloats, hn::Lt(magnitude, hn::Set(kInts, bound)));
  };
  Vector result = hn::IfThenElse(is_below(1 << kMantissaBits), subnormal, normal);
  result = hn::IfThenElse(is_below(kFirstSpecial), result,
                          splat(std::numeric_limits<float>::quiet_NaN()));
  const IntVector sign = hn::ShiftLeft<32 - kBits>(hn::Xor(bits, magnitude));
  return hn::Or(result, hn::BitCast(kFloats, sign));
}

// An infinity reads as NaN, which is what attention would make of it.
HWY_INLINE Vector widen_halves(IntVector bits) {
  return widen_small_floats<16, 10, 15, 0x7C00>(bits);
}

// The same for a whole vector in memory, by the processor's own conversion where it has one.
HWY_INLINE Vector load_halves(const std::byte* codes) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  const Vector numbers =
      hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(codes)));
  return hn::IfThenElse(hn::Le(hn::Abs(numbers), splat(65504)), numbers,
                        splat(std::numeric_limits<float>::quiet_NaN()));
}

template <KvType kType>
inline void expand_floats(const CodedMatrix& matrix, float* out) {
  const Vector scale = splat(matrix.format.scale);
  const std::byte* codes = matrix.codes;
  const int size = matrix.rows * matrix.columns;
  int i = 0;
  // The types that most caches have, with no test for the end.
  if constexpr (kType == KvType::kF16 || kType == KvType::kBf16) {
#pragma GCC unroll 4
    for (; i + kLanes <= size; i += kLanes) {
      store(kType == KvType::kF16 ? load_halves(codes + 2 * i)
                                  : hn::BitCast(kFloats, hn::ShiftLeft<16>(load_codes<uint16_t>(
                                                             codes + 2 * i, kLanes))),
            out + i);
    }
  }
  for (; i < size; i += kLanes) {
    Vector numbers;
    if constexpr (kType == KvType::kF16) {
      numbers = widen_halves(load_codes<uint16_t>(codes + 2 * i, size - i));
    } else if constexpr (kType == KvType::kBf16) {
      numbers =
          hn::BitCast(kFloats, hn::ShiftLeft<16>(load_codes<uint16_t>(codes + 2 * i, size - i)));
    } else if constexpr (kType == KvType::kFp8E4m3) {
      numbers = hn::Mul(widen_small_floats<8, 3, 7, 0x7F>(load_codes<uint8_t>(codes + i, size - i)),
                        scale);
    } else {
      numbers = hn::Mul(
          widen_small_floats<8, 2, 15, 0x7F>(load_codes<uint8_t>(codes + i, size - i)), scale);
    }
    store_first(numbers, out + i, size - i);
  }
}

struct ScaleVectors {
  Vector minimum;
  Vector step;
};

HWY_INLINE ScaleVectors widen_scales(IntVector pairs) {
  const IntVector low_half = hn::Set(kInts, 0xFFFF);
  return {widen_halves(hn::And(pairs, low_half)),
          widen_halves(hn::And(hn::ShiftRight<16>(pairs), low_half))};
}

// The product is exact, so fusing it with the sum changes no bit.
template <int kBits>
HWY_INLINE Vector decode(const std::byte* codes, int row, int columns, int count,
                         const ScaleVectors& scale) {
  IntVector code = load_codes<uint8_t>(codes + row * kBits / 8 * columns, count);
  if constexpr (kBits < 8) {
    code = hn::And(hn::ShiftRightSame(code, row * kBits % 8), hn::Set(kInts, (1 << kBits) - 1));
  }
  return hn::MulAdd(hn::ConvertTo(kFloats, code), scale.step, scale.minimum);
}

template <int kBits>
inline void expand_down_columns(const CodedMatrix matrix, float* out) {
  for (int column = 0; column < kPageSlots; column += kLanes) {
    const GroupScale* scales = matrix.scales + column;
    for (int first = 0; first < matrix.rows; first += matrix.format.group, scales += kPageSlots) {
      const ScaleVectors scale =
          widen_scales(hn::LoadU(kInts, reinterpret_cast<const int32_t*>(scales)));
      for (int row = first; row < std::min(matrix.rows, first + matrix.format.group); ++row) {
        store(decode<kBits>(matrix.codes + column, row, kPageSlots, kLanes, scale),
              out + row * kPageSlots + column);
      }
    }
  }
}

template <int kBits>
inline void expand_along_rows(const CodedMatrix matrix, float* out) {
  const GroupScale* scales = matrix.scales;
  for (int row = 0; row < matrix.rows; ++row, out += matrix.columns) {
    for (int first = 0; first < matrix.columns; first += matrix.format.group, ++scales) {
      const ScaleVectors scale{splat(widen_f16(scales->minimum)), splat(widen_f16(scales->step))};
      const int end = std::min(matrix.columns, first + matrix.format.group);
      for (int column = first; column < end; column += kLanes) {
        store_first(decode<kBits>(matrix.codes + column, row, matrix.columns, end - column, scale),
                    out + column, end - column);
      }
    }
  }
}

template <int kBits>
inline void expand_integers(const CodedMatrix& matrix, float* out) {
  if (matrix.axis == GroupAxis::kDownColumns) return expand_down_columns<kBits>(matrix, out);
  expand_along_rows<kBits>(matrix, out);
}

inline void expand(const CodedMatrix& matrix, float* out) {
  switch (matrix.format.type) {
    case KvType::kF32:
      std::memcpy(out, matrix.codes, matrix.code_bytes());
      return;
    case KvType::kF16:
      return expand_floats<KvType::kF16>(matrix, out);
    case KvType::kBf16:
      return expand_floats<KvType::kBf16>(matrix, out);
    case KvType::kFp8E4m3:
      return expand_floats<KvType::kFp8E4m3>(matrix, out);
    case KvType::kFp8E5m2:
      return expand_floats<KvType::kFp8E5m2>(matrix, out);
    case KvType::kInt8:
      return expand_integers<8>(matrix, out);
    case KvType::kInt4:
    case KvType::kKivi4:
      return expand_integers<4>(matrix, out);
    case KvType::kKivi2:
      return expand_integers<2>(matrix, out);
  }
}
