// The floating-point types that caches use, for their numbers and for their scales.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "common/model_types.h"

// For arithmetic that the GPU's kernels share with the host.
#ifdef __CUDACC__
#include <cuda_fp16.h>
#define KVSTRESS_PORTABLE __host__ __device__ inline
#else
#define KVSTRESS_PORTABLE inline
#endif

namespace kvstress {

enum class FloatType { kF32, kF16, kBf16, kFp8E4m3, kFp8E5m2 };

constexpr FloatType float_type_of(NumberType type) {
  return type == NumberType::kF32   ? FloatType::kF32
         : type == NumberType::kF16 ? FloatType::kF16
                                    : FloatType::kBf16;
}

// For numbers from 0 to 2^22. Adding 2^23 leaves no fraction, and the processor rounds to even.
constexpr uint32_t round_to_even(float value) {
  return std::bit_cast<uint32_t>(value + 0x1p23F) & 0x7FFFFF;
}

constexpr uint32_t drop_low_bits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// The magnitudes of a type with fewer exponents than f32.
struct SmallFloat {
  int mantissa_bits;
  int bias;

  static constexpr SmallFloat of(FloatType type) {
    return {type == FloatType::kF16       ? 10
            : type == FloatType::kFp8E4m3 ? 3
                                          : 2,
            type == FloatType::kFp8E4m3 ? 7 : 15};
  }
  static constexpr float power_of_two(int exponent) {
    return std::bit_cast<float>((127 + exponent) << 23);
  }

  constexpr uint32_t narrow(float magnitude) const {
    if (magnitude < power_of_two(1 - bias))
      return round_to_even(magnitude * power_of_two(bias - 1 + mantissa_bits));
    return drop_low_bits(std::bit_cast<uint32_t>(magnitude) - ((127 - bias) << 23),
                         23 - mantissa_bits);
  }

  constexpr float widen(uint32_t bits) const {
    if (bits < 1U << mantissa_bits)
      return static_cast<float>(bits) * power_of_two(1 - bias - mantissa_bits);
    return std::bit_cast<float>((bits << (23 - mantissa_bits)) + ((127 - bias) << 23));
  }
};

constexpr uint32_t kFp8Nan = 0x7F;

// The type's bits for a number, rounded to nearest even. fp8 saturates.
KVSTRESS_PORTABLE uint32_t narrow_float(FloatType type, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == FloatType::kF32) return bits;
  if (type == FloatType::kBf16) return std::isnan(value) ? 0x7FC0 : drop_low_bits(bits, 16);
  if (type == FloatType::kF16) {
    if (std::isnan(value)) return 0x7E00;
    const uint32_t infinity = 0x7C00;
    return (bits >> 16 & 0x8000) | std::min(SmallFloat::of(type).narrow(std::abs(value)), infinity);
  }
  // Saturating an infinity would hide a fault in the model.
  if (!std::isfinite(value)) return kFp8Nan;
  const float largest = type == FloatType::kFp8E5m2 ? 57344.0F : 448.0F;
  return (bits >> 24 & 0x80) | SmallFloat::of(type).narrow(std::min(std::abs(value), largest));
}

KVSTRESS_PORTABLE float widen_float(FloatType type, uint32_t bits) {
  if (type == FloatType::kF32) return std::bit_cast<float>(bits);
  if (type == FloatType::kBf16) return std::bit_cast<float>(bits << 16);
#ifdef __CUDA_ARCH__
  if (type == FloatType::kF16) return __half2float(__ushort_as_half(bits));
#else
  if (type == FloatType::kF16) return widen_f16(bits);
#endif
  if ((bits & 0x7F) == kFp8Nan) return NAN;
  const float magnitude = SmallFloat::of(type).widen(bits & 0x7F);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

KVSTRESS_PORTABLE float rounded_to(FloatType type, float value) {
  return type == FloatType::kF32 ? value : widen_float(type, narrow_float(type, value));
}

}  // namespace kvstress
