// Turns a page's codes into floats, with the bits that decode_block() gives. Included inside a
// target's namespace.

using IntVector = hn::Vec<Ints>;
using Shorts = hn::Rebind<int16_t, Floats>;

HWY_INLINE IntVector ints(int value) { return hn::Set(kInts, value); }

template <typename Code, typename Wider = Ints>
HWY_INLINE hn::Vec<Wider> load_codes(const std::byte* from) {
  return hn::PromoteTo(Wider(),
                       hn::LoadU(hn::Rebind<Code, Floats>(), reinterpret_cast<const Code*>(from)));
}

// Only a scale can be infinite, and then what it scales is not finite either.
HWY_INLINE Vector widen_halves(hn::Vec<Shorts> bits) {
  const Vector numbers =
      hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
  if (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return numbers;
  // Where Highway converts by itself, it reads a NaN as a large number.
  return hn::IfThenElse(hn::Le(hn::Abs(numbers), splat(65504)), numbers,
                        splat(std::numeric_limits<float>::quiet_NaN()));
}

// Two bf16 numbers share each lane, so widening is one shift or one mask, and no shuffle.
HWY_INLINE Vector half_of_pairs(const std::byte* from, int half) {
  const IntVector pairs = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(from));
  return hn::BitCast(kFloats, half == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, ints(~0xFFFF)));
}

template <FloatType kType>
HWY_INLINE Vector load_floats(const std::byte* codes) {
  if constexpr (kType == FloatType::kF32) {
    return load(reinterpret_cast<const float*>(codes));
  } else if constexpr (kType == FloatType::kF16) {
    return widen_halves(hn::LoadU(Shorts(), reinterpret_cast<const int16_t*>(codes)));
  } else if constexpr (kType == FloatType::kFp8E5m2) {
    return widen_halves(hn::ShiftLeft<8>(load_codes<uint8_t, Shorts>(codes)));
  } else {
    // In f16's places, it is 2^-8 of the number. The exponent's top bit is clear, except in a NaN,
    // whose seven ones carry into it.
    const auto top_bit = hn::Set(Shorts(), 0x4000);
    const auto bits = hn::AndNot(top_bit, hn::ShiftLeft<7>(load_codes<int8_t, Shorts>(codes)));
    const auto if_nan = hn::And(hn::Add(bits, hn::Set(Shorts(), 0x80)), top_bit);
    return hn::Mul(widen_halves(hn::Or(bits, if_nan)), splat(256));
  }
}

// Reads the vectors of matrices that have one shape. Rows are asked for in runs of kRun, as
// `first` and a constant `offset`, so that those of a run share their load.
template <int kBits, Levels kLevels, FloatType kFloatType = FloatType::kF32>
class Codec {
 public:
  static constexpr int kLowBits = kBits & ~1;
  static constexpr int kRun = kLowBits == 2 ? 4 : 2;
  static constexpr bool kIsBf16 = kFloatType == FloatType::kBf16;
  static constexpr int kColumnBytes = kIsBf16 ? 4 : std::max(1, kBits / 8);
  static constexpr bool kIsScaled = kBits < 16;
  static constexpr bool kHasOrigin = kLevels == Levels::kUnsigned;
  static constexpr bool kHasTable = kLevels == Levels::kTable;
  static constexpr bool kMayBeKivi = kHasOrigin && (kBits == 2 || kBits == 4);

  HWY_INLINE explicit Codec(const CodedMatrix& shape)
      : high_plane_(kBits % 2 == 1 ? shape.low_plane_bytes() : 0), table_(shape.format.table) {}

  HWY_INLINE Vector levels(const std::byte* column, size_t columns, size_t first,
                           int offset) const {
    const std::byte* codes =
        column + (kBits < 8 || kIsBf16 ? first / kRun : first + offset) * columns * kColumnBytes;
    if constexpr (kIsBf16) {
      return half_of_pairs(codes, offset);
    } else if constexpr (kLevels == Levels::kFloats) {
      return load_floats<kFloatType>(codes);
    } else if constexpr (kLevels == Levels::kSigned) {
      return hn::ConvertTo(kFloats, load_codes<int8_t>(codes));
    } else {
      IntVector code = load_codes<uint8_t>(codes);
      if constexpr (kBits < 8) {
        if (offset > 0) code = hn::ShiftRightSame(code, offset * kLowBits);
        if (offset + 1 < kRun) code = hn::And(code, ints((1 << kLowBits) - 1));
      }
      if constexpr (kBits % 2 == 1) {
        const IntVector high = hn::ShiftRightSame(hn::ShiftLeft<kLowBits>(load_codes<uint8_t>(
                                                      column + high_plane_ + first / 8 * columns)),
                                                  static_cast<int>(first % 8));
        code = hn::Or(code, hn::And(hn::ShiftRightSame(high, offset), ints(1 << kLowBits)));
      }
      return kHasTable ? look_up(code) : hn::ConvertTo(kFloats, code);
    }
  }

  // Where there is an origin the product is exact, so fusing it with the sum changes no bit.
  static HWY_INLINE Vector scaled(Vector level, Vector step, Vector origin) {
    if constexpr (kHasOrigin) return hn::MulAdd(level, step, origin);
    return kIsScaled ? hn::Mul(level, step) : level;
  }

 private:
  HWY_INLINE Vector look_up(IntVector code) const {
    if constexpr (kLanes < 8) {
      return hn::GatherIndex(kFloats, table_, code);
    } else {
      const auto lane = hn::IndicesFromVec(kFloats, hn::And(code, ints(kLanes - 1)));
      const Vector low = hn::TableLookupLanes(load_first(table_, 1 << kBits), lane);
      if constexpr (1 << kBits <= kLanes) return low;
      return hn::IfThenElse(hn::RebindMask(kFloats, hn::Lt(code, ints(kLanes))), low,
                            hn::TableLookupLanes(load(table_ + kLanes), lane));
    }
  }

  ptrdiff_t high_plane_;
  const float* table_;
};

// Calls Kernel<the type's Codec>::run.
template <template <typename> class Kernel, typename... Args>
HWY_INLINE void run_with_codec(const BlockFormat& type, const Args&... args) {
  using enum FloatType;
  if (type.levels == Levels::kFloats) {
    if (type.floats == kF16) return Kernel<Codec<16, Levels::kFloats, kF16>>::run(args...);
    if (type.floats == kBf16) return Kernel<Codec<16, Levels::kFloats, kBf16>>::run(args...);
    if (type.floats == kFp8E4m3) return Kernel<Codec<8, Levels::kFloats, kFp8E4m3>>::run(args...);
    return Kernel<Codec<8, Levels::kFloats, kFp8E5m2>>::run(args...);
  }
  if (type.levels == Levels::kSigned) return Kernel<Codec<8, Levels::kSigned>>::run(args...);
  if (type.levels != Levels::kUnsigned) {
    if (type.bits == 3) return Kernel<Codec<3, Levels::kTable>>::run(args...);
    return Kernel<Codec<4, Levels::kTable>>::run(args...);
  }
  if (type.bits == 2) return Kernel<Codec<2, Levels::kUnsigned>>::run(args...);
  if (type.bits == 3) return Kernel<Codec<3, Levels::kUnsigned>>::run(args...);
  if (type.bits == 4) return Kernel<Codec<4, Levels::kUnsigned>>::run(args...);
  if (type.bits == 5) return Kernel<Codec<5, Levels::kUnsigned>>::run(args...);
  Kernel<Codec<8, Levels::kUnsigned>>::run(args...);
}

// One block's steps and origins, of kPageSlots neighbouring lines.
struct LineScales {
  float steps[kPageSlots];
  float origins[kPageSlots];
};

// Reads the headers of matrices that have one shape.
class HeaderReader {
 public:
  explicit HeaderReader(const VectorFormat& format)
      : format_(format), type_(*format.type), bytes_(format.header_bytes()) {}

  int bytes() const { return bytes_; }

  HWY_INLINE void read(const std::byte* headers, LineScales& out) const {
    for (int line = 0; line < kPageSlots; line += kLanes, headers += bytes_ * kLanes) {
      if (type_.header == Header::kComputedPair) {
        for (int lane = 0; lane < kLanes; ++lane) {
          out.origins[line + lane] = widen(format_.arithmetic, headers, 2 * lane);
          out.steps[line + lane] = widen(format_.arithmetic, headers, 2 * lane + 1);
        }
        continue;
      }
      Vector step = splat(format_.scale);
      Vector origin = hn::Zero(kFloats);
      if (type_.header == Header::kF16) {
        step = load_floats<FloatType::kF16>(headers);
        origin = hn::Mul(step, splat(static_cast<float>(-type_.zero_code())));
      } else if (type_.header == Header::kF16Pair) {
        const IntVector pairs = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(headers));
        origin = widen_halves(hn::DemoteTo(Shorts(), hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs))));
        step = widen_halves(hn::DemoteTo(Shorts(), hn::ShiftRight<16>(pairs)));
      } else if (type_.header == Header::kF32) {
        const IntVector bits = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(headers));
        const IntVector zero =
            hn::And(bits, ints(type_.rule == ScaleRule::kRangeWithZero ? 15 : 0));
        step = hn::BitCast(kFloats, hn::Xor(bits, zero));
        origin = hn::Mul(hn::Neg(step), hn::ConvertTo(kFloats, zero));
      } else if (type_.header == Header::kFp8) {
        step = hn::Mul(load_floats<FloatType::kFp8E4m3>(headers), step);
      }
      store(step, out.steps + line);
      store(origin, out.origins + line);
    }
  }

 private:
  const VectorFormat& format_;
  const BlockFormat& type_;
  int bytes_;
};

// With ScaleRule::kLength, the header is the length of a key. The levels are made a unit vector.
template <typename Code>
HWY_INLINE void divide_by_lengths(const Code& codec, const CodedMatrix& shape,
                                  const std::byte* codes, LineScales& scales) {
  if (!Code::kHasTable || shape.format.type->rule != ScaleRule::kLength) return;
  for (int column = 0; column < kPageSlots; column += kLanes) {
    Vector squares = hn::Zero(kFloats);
    for (int first = 0; first < shape.rows; first += Code::kRun) {
#pragma GCC unroll 4
      for (int offset = 0; offset < Code::kRun; ++offset) {
        const Vector level = codec.levels(codes + column, kPageSlots, first, offset);
        squares = hn::Add(squares, hn::Mul(level, level));
      }
    }
    store(hn::Div(load(scales.steps + column), hn::Sqrt(squares)), scales.steps + column);
  }
}

// To the type's precision, by integer steps. What it gets are sums of multiples of that type's
// numbers, so even f16's subnormal ones need no more.
HWY_INLINE Vector rounded_like(NumberType type, Vector numbers) {
  if (type == NumberType::kF32) return numbers;
  const int dropped = type == NumberType::kF16 ? 13 : 16;
  const IntVector bits = hn::BitCast(kInts, numbers);
  const IntVector odd = hn::And(hn::ShiftRightSame(bits, dropped), ints(1));
  return hn::BitCast(kFloats, hn::And(hn::Add(hn::Add(bits, odd), ints((1 << (dropped - 1)) - 1)),
                                      ints(-(1 << dropped))));
}

template <typename Code>
struct ExpandKernel {
  static HWY_NOINLINE void run(const CodedMatrix& matrix, int rows, float* out) {
    const Code codec(matrix);
    const HeaderReader reader(matrix.format);
    const bool is_by_column = matrix.axis == BlockAxis::kDownColumns;
    const bool rounds_each_step = matrix.format.type->header == Header::kComputedPair;
    const NumberType arithmetic = matrix.format.arithmetic;
    const std::byte* codes = matrix.codes;
    const int columns = matrix.columns;
    const int length = matrix.line_length();
    const auto read = [&](int row, int column, Vector step, Vector origin) HWY_ATTR {
      const Vector level = codec.levels(codes + column * Code::kColumnBytes, columns,
                                        row / Code::kRun * Code::kRun, row % Code::kRun);
      if (!Code::kHasOrigin || !rounds_each_step) return Code::scaled(level, step, origin);
      return rounded_like(arithmetic,
                          hn::Add(rounded_like(arithmetic, hn::Mul(level, step)), origin));
    };
    LineScales scales;
    const std::byte* headers = matrix.headers;
    for (int first = 0; first < length;
         first += matrix.format.block, headers += matrix.lines() * reader.bytes()) {
      const int end = std::min(length, first + matrix.format.block);
      if (is_by_column) {
        reader.read(headers, scales);
        divide_by_lengths(codec, matrix, codes, scales);
        for (int column = 0; column < kPageSlots; column += kLanes) {
          const Vector step = load(scales.steps + column);
          const Vector origin = load(scales.origins + column);
          for (int row = first; row < end; ++row)
            store(read(row, column, step, origin), out + row * kPageSlots + column);
        }
        continue;
      }
      for (int row = 0; row < rows; ++row) {
        if (row % kPageSlots == 0) reader.read(headers + row * reader.bytes(), scales);
        const Vector step = splat(scales.steps[row % kPageSlots]);
        const Vector origin = splat(scales.origins[row % kPageSlots]);
        for (int column = first; column < end; column += kLanes)
          store_first(read(row, column, step, origin), out + row * columns + column, end - column);
      }
    }
  }
};

inline void expand(const CodedMatrix& matrix, int rows, float* out) {
  if (matrix.format.bits() < 32)
    return run_with_codec<ExpandKernel>(*matrix.format.type, matrix, rows, out);
  std::memcpy(out, matrix.codes, sizeof(float) * rows * matrix.columns);
}
