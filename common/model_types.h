// What a model's files and the kernels that run it both speak of: the types in which weights are
// stored, and the choices by which a config selects kernels.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>

namespace kvstress {

enum class NumberType { kF32, kF16, kBf16 };

constexpr size_t bytes_of(NumberType type) { return type == NumberType::kF32 ? 4 : 2; }

constexpr std::string_view name_of(NumberType type) {
  return type == NumberType::kF32 ? "f32" : type == NumberType::kF16 ? "f16" : "bf16";
}

inline float widen_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float widen_f16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t shifted = uint32_t{bits & 0x7FFFU} << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | shifted);
  // The product moves the exponent's bias from 15 to 127, and normalises subnormal numbers.
  return std::bit_cast<float>(sign | shifted) * 0x1p112F;
}

// Element `index` of an array that may be unaligned.
inline float widen(NumberType type, const std::byte* data, size_t index) {
  if (type == NumberType::kF32) {
    float value = 0;
    std::memcpy(&value, data + 4 * index, 4);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, data + 2 * index, 2);
  return type == NumberType::kF16 ? widen_f16(bits) : widen_bf16(bits);
}

// A weight matrix, [rows = outputs][columns = inputs], that is read a few rows at a time so that a
// model is never held twice. Rows are asked for once each, in ascending order.
struct MatrixSource {
  int rows = 0;
  int columns = 0;
  NumberType type = NumberType::kF32;
  std::function<void(int first_row, int row_count, std::byte* out)> read_rows;
};

enum class Activation { kSilu, kRelu, kGeluErf, kGeluTanh };
enum class NormKind { kRms, kLayer };

}  // namespace kvstress
