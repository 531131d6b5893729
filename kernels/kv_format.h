// The number types in which a cache can hold keys and values, and their scalar arithmetic.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kvstress {

enum class KvType { kF32, kF16, kBf16, kFp8E4m3, kFp8E5m2, kInt8, kInt4, kKivi4, kKivi2 };

struct KvTypeInfo {
  std::string_view name;
  int bits;
  int default_group;  // 0 for floating-point types, which have no groups.
};

// In the order of KvType.
inline constexpr KvTypeInfo kKvTypes[] = {
    {"f32", 32, 0},  {"f16", 16, 0},  {"bf16", 16, 0},  {"fp8_e4m3", 8, 0}, {"fp8_e5m2", 8, 0},
    {"int8", 8, 64}, {"int4", 4, 64}, {"kivi4", 4, 32}, {"kivi2", 2, 32},
};

struct KvFormat {
  KvType type = KvType::kF32;
  int group = 0;     // How many numbers share a GroupScale.
  int residual = 0;  // KIVI: how many of the newest keys and values may stay in f16.
  float scale = 1;   // fp8: numbers are divided by this before they are rounded.

  bool operator==(const KvFormat&) const = default;
  std::string_view name() const { return kKvTypes[static_cast<int>(type)].name; }
  int bits() const { return kKvTypes[static_cast<int>(type)].bits; }
  bool is_fp8() const { return type == KvType::kFp8E4m3 || type == KvType::kFp8E5m2; }
  bool is_kivi() const { return type == KvType::kKivi4 || type == KvType::kKivi2; }
};

// What one head's keys and values take, with their scales and residuals.
int64_t head_bytes(const KvFormat& format, int head_dim, int entries);

// A floating-point type's bits for a number, rounded to nearest even. fp8 saturates.
uint32_t narrow_float(const KvFormat& format, float value);
float widen_float(const KvFormat& format, uint32_t bits);

// An integer code reads back as minimum + code × step. Both are f16.
struct GroupScale {
  uint16_t minimum = 0;
  uint16_t step = 0;

  // A NaN or an infinity in the group makes all of it read as NaN, so that it cannot pass unseen.
  static GroupScale of(std::span<const float> group, int bits);
  void encode(std::span<const float> group, int bits, uint32_t* codes) const;
  float decode(uint32_t code) const;
};

// Replaces numbers by what they read back as. Groups run along them.
void round_trip(const KvFormat& format, std::span<float> numbers);

}  // namespace kvstress
