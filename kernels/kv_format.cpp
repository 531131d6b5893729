#include "kernels/kv_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "common/model_types.h"
#include "kernels/buffer.h"

namespace kvstress {
namespace {

constexpr uint32_t kF16Infinity = 0x7C00;
constexpr uint32_t kF16Nan = 0x7E00;
constexpr uint32_t kFp8Nan = 0x7F;

struct SmallFloat {
  int mantissa_bits;
  int bias;
};
constexpr SmallFloat kF16{10, 15};
constexpr SmallFloat kE4m3{3, 7};
constexpr SmallFloat kE5m2{2, 15};

// For numbers from 0 to 2^22. Adding 2^23 leaves no fraction, and the processor rounds to even.
uint32_t round_to_even(float value) { return std::bit_cast<uint32_t>(value + 0x1p23F) & 0x7FFFFF; }

float power_of_two(int exponent) { return std::bit_cast<float>((127 + exponent) << 23); }

uint32_t drop_low_bits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

uint32_t narrow_magnitude(float magnitude, SmallFloat type) {
  if (magnitude < power_of_two(1 - type.bias)) {
    return round_to_even(magnitude * power_of_two(type.bias - 1 + type.mantissa_bits));
  }
  return drop_low_bits(std::bit_cast<uint32_t>(magnitude) - ((127 - type.bias) << 23),
                       23 - type.mantissa_bits);
}

float widen_magnitude(uint32_t bits, SmallFloat type) {
  if (bits < 1U << type.mantissa_bits) {
    return static_cast<float>(bits) * power_of_two(1 - type.bias - type.mantissa_bits);
  }
  return std::bit_cast<float>((bits << (23 - type.mantissa_bits)) + ((127 - type.bias) << 23));
}

uint16_t narrow_f16(float value) {
  if (std::isnan(value)) return kF16Nan;
  return (std::signbit(value) ? 0x8000 : 0) |
         std::min(narrow_magnitude(std::abs(value), kF16), kF16Infinity);
}

int64_t vector_bytes(const KvFormat& format, int head_dim) {
  const int scales = format.group > 0 ? ceil_div(head_dim, format.group) : 0;
  return ceil_div(head_dim * format.bits(), 8) + int64_t{sizeof(GroupScale)} * scales;
}

}  // namespace

int64_t head_bytes(const KvFormat& format, int head_dim, int entries) {
  if (!format.is_kivi()) return 2 * vector_bytes(format, head_dim) * entries;
  const int64_t waiting_keys = entries % format.residual;
  const int64_t coded_keys = entries - waiting_keys;
  const int64_t recent_values = std::min(entries, format.residual);
  return coded_keys * ceil_div(head_dim * format.bits(), 8) +
         coded_keys / format.group * head_dim * int64_t{sizeof(GroupScale)} +
         (entries - recent_values) * vector_bytes(format, head_dim) +
         (waiting_keys + recent_values) * 2 * head_dim;
}

uint32_t narrow_float(const KvFormat& format, float value) {
  if (format.type == KvType::kF16) return narrow_f16(value);
  const auto bits = std::bit_cast<uint32_t>(value);
  if (format.type == KvType::kBf16) return std::isnan(value) ? 0x7FC0 : drop_low_bits(bits, 16);
  if (!format.is_fp8()) return bits;
  // Saturating an infinity would hide a fault in the model.
  if (!std::isfinite(value)) return kFp8Nan;
  const bool wide_range = format.type == KvType::kFp8E5m2;
  const float magnitude = std::min(std::abs(value) / format.scale, wide_range ? 57344.0F : 448.0F);
  return (bits >> 24 & 0x80) | narrow_magnitude(magnitude, wide_range ? kE5m2 : kE4m3);
}

float widen_float(const KvFormat& format, uint32_t bits) {
  if (format.type == KvType::kF16) return widen_f16(bits);
  if (format.type == KvType::kBf16) return widen_bf16(bits);
  if (!format.is_fp8()) return std::bit_cast<float>(bits);
  if ((bits & 0x7F) == kFp8Nan) return std::nanf("");
  const float magnitude =
      widen_magnitude(bits & 0x7F, format.type == KvType::kFp8E5m2 ? kE5m2 : kE4m3);
  return ((bits & 0x80) != 0 ? -magnitude : magnitude) * format.scale;
}

GroupScale GroupScale::of(std::span<const float> group, int bits) {
  float lowest = group[0];
  float highest = group[0];
  bool finite = true;
  for (const float value : group) {
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    finite &= std::isfinite(value);
  }
  if (!finite) return {.minimum = kF16Nan};
  return {narrow_f16(lowest), narrow_f16((highest - lowest) / static_cast<float>((1 << bits) - 1))};
}

void GroupScale::encode(std::span<const float> group, int bits, uint32_t* codes) const {
  const float origin = widen_f16(minimum);
  const float width = widen_f16(step);
  const float last = width > 0 ? static_cast<float>((1 << bits) - 1) : 0;
  for (size_t i = 0; i < group.size(); ++i) {
    // In this order, a NaN from a step of zero becomes code 0.
    codes[i] = round_to_even(std::min(last, std::max(0.0F, (group[i] - origin) / width)));
  }
}

float GroupScale::decode(uint32_t code) const {
  return widen_f16(minimum) + static_cast<float>(code) * widen_f16(step);
}

void round_trip(const KvFormat& format, std::span<float> numbers) {
  if (format.group == 0) {
    for (float& number : numbers) number = widen_float(format, narrow_float(format, number));
    return;
  }
  std::vector<uint32_t> codes(format.group);
  for (size_t first = 0; first < numbers.size(); first += format.group) {
    const auto group =
        numbers.subspan(first, std::min<size_t>(format.group, numbers.size() - first));
    const GroupScale scale = GroupScale::of(group, format.bits());
    scale.encode(group, format.bits(), codes.data());
    for (size_t i = 0; i < group.size(); ++i) group[i] = scale.decode(codes[i]);
  }
}

}  // namespace kvstress
