// Each rule with its engine's own operations in their own order, as that decides the last bit. The
// host and the GPU both run this, and neither fuses a multiply-add in it.
// python/kvstress/_torch/formats.py follows it step by step.
#pragma once

#include "kernels/formats/block_format.h"

namespace kvstress::coding {

constexpr uint32_t kZeroCodeMask = 15;

// Where a block's levels lie. A number's place among them is (x - origin) / step + zero.
struct LevelGrid {
  float step = 0;
  float origin = 0;
  float zero = 0;
};

constexpr uint32_t last_code(const BlockFormat& type) { return (1U << type.bits) - 1; }

KVSTRESS_PORTABLE float level_of(const VectorFormat& format, uint32_t code) {
  switch (format.type->levels) {
    case Levels::kFloats:
      return widen_float(format.type->floats, code);
    case Levels::kUnsigned:
      return static_cast<float>(code);
    case Levels::kSigned:
      return static_cast<int8_t>(code);
    default:
      return format.table[code];
  }
}

KVSTRESS_PORTABLE float highest_level(const VectorFormat& format) {
  const Levels levels = format.type->levels;
  return level_of(format, levels == Levels::kFloats   ? 0x7E
                          : levels == Levels::kSigned ? 0x7F
                                                      : last_code(*format.type));
}

constexpr FloatType header_floats(const VectorFormat& format) {
  switch (format.type->header) {
    case Header::kFp8:
      return FloatType::kFp8E4m3;
    case Header::kF32:
      return FloatType::kF32;
    case Header::kComputedPair:
      return float_type_of(format.arithmetic);
    default:
      return FloatType::kF16;
  }
}

// Of each number in a header that holds two.
constexpr int pair_bits(const VectorFormat& format) {
  return header_floats(format) == FloatType::kF32 ? 32 : 16;
}

KVSTRESS_PORTABLE uint64_t header_of(const VectorFormat& format, const LevelGrid& grid) {
  const BlockFormat& type = *format.type;
  const uint64_t step =
      narrow_float(header_floats(format),
                   type.header == Header::kFp8 ? grid.step * (1 / format.scale) : grid.step);
  if (type.rule == ScaleRule::kRangeWithZero)
    return (step & ~kZeroCodeMask) | static_cast<uint32_t>(grid.zero);
  if (type.rule != ScaleRule::kRange) return step;
  return step << pair_bits(format) | narrow_float(header_floats(format), grid.origin);
}

// With `zero` taken into the origin.
KVSTRESS_PORTABLE LevelGrid grid_in(const VectorFormat& format, uint64_t header) {
  const BlockFormat& type = *format.type;
  if (type.rule == ScaleRule::kFixed) return {format.scale};
  const FloatType floats = header_floats(format);
  if (type.rule == ScaleRule::kRange) {
    const int half = pair_bits(format);
    return {widen_float(floats, header >> half),
            widen_float(floats, header & ((uint64_t{1} << half) - 1))};
  }
  const bool holds_zero = type.rule == ScaleRule::kRangeWithZero;
  const uint32_t zero = holds_zero ? header & kZeroCodeMask : type.zero_code();
  const float step = widen_float(floats, holds_zero ? header - zero : header) * format.scale;
  return {step, -step * static_cast<float>(zero)};
}

KVSTRESS_PORTABLE float computed(const VectorFormat& format, float value) {
  return rounded_to(float_type_of(format.arithmetic), value);
}

// A block with a NaN or an infinity gets a step of NaN.
template <typename Read>
KVSTRESS_PORTABLE LevelGrid find_grid(const VectorFormat& format, int count, const Read& number_at,
                                      bool& is_finite) {
  const BlockFormat& type = *format.type;
  float lowest = type.rule == ScaleRule::kRange ? computed(format, number_at(0)) : 0;
  float highest = lowest;
  float peak = 0;
  double squares = 0;
  for (int i = 0; i < count; ++i) {
    const float number = computed(format, number_at(i));
    is_finite &= std::isfinite(number);
    lowest = std::min(lowest, number);
    highest = std::max(highest, number);
    peak = std::abs(number) > std::abs(peak) ? number : peak;
    if (type.rule == ScaleRule::kLength) squares += static_cast<double>(number) * number;
  }
  if (!is_finite) return {NAN};
  if (type.rule == ScaleRule::kLength) return {static_cast<float>(std::sqrt(squares))};
  const float top = highest_level(format);
  if (type.rule == ScaleRule::kRange || type.rule == ScaleRule::kRangeWithZero) {
    const float step =
        std::max(computed(format, computed(format, highest - lowest) / top), type.least_step);
    if (type.rule == ScaleRule::kRange) return {step, lowest};
    return {step, 0, std::min(std::trunc(-lowest / step + 0.5F), top)};
  }
  if (type.rule != ScaleRule::kPeak)
    return {peak / (level_of(format, 0) - static_cast<float>(type.zero_code()))};
  return {std::max(type.header == Header::kFp8 ? std::abs(peak) * (1 / top) : std::abs(peak) / top,
                   type.least_step)};
}

KVSTRESS_PORTABLE uint32_t nearest_in_table(const VectorFormat& format, float place) {
  const uint32_t last = last_code(*format.type);
  const auto midpoint = [&](uint32_t code) {
    return (format.table[code] + format.table[code + 1]) / 2;
  };
  uint32_t code = 0;
  for (uint32_t below = 0; below < last; ++below) code += place >= midpoint(below);
  // Such a table is a float's sign and magnitude, so evenness counts from its middle.
  const uint32_t magnitude = code > last / 2 ? code - last / 2 - 1 : last / 2 - code;
  const bool goes_down = format.type->rounding == Rounding::kToEven && magnitude % 2 == 1 &&
                         code > 0 && place == midpoint(code - 1);
  return code - uint32_t{goes_down};
}

// `top` is highest_level().
KVSTRESS_PORTABLE uint32_t code_at(const VectorFormat& format, float place, float top) {
  const BlockFormat& type = *format.type;
  if (type.levels == Levels::kFloats) return narrow_float(type.floats, place);
  if (format.table != nullptr) return nearest_in_table(format, place);
  if (type.rounding == Rounding::kHalfUp) place += static_cast<float>(type.zero_code()) + 0.5F;
  if (type.rounding == Rounding::kHalfOutwards) place += std::copysign(0.5F, place);
  // The float just below a half gives roundf's results, with no call.
  if (type.rounding == Rounding::kAwayFromZero) place += std::copysign(0x1.fffffep-2F, place);
  // In this order, a NaN from a step of zero becomes the lowest code.
  place = std::min(top, std::max(type.levels == Levels::kSigned ? -top - 1 : 0.0F, place));
  if (type.rounding == Rounding::kToEven) return round_to_even(place);
  return static_cast<uint32_t>(static_cast<int>(place)) & 0xFF;
}

// For a type with headers. It calls take(i, code) for each number in turn, and returns the header.
template <typename Read, typename Take>
KVSTRESS_PORTABLE uint64_t encode(const VectorFormat& format, int count, const Read& number_at,
                                  const Take& take) {
  const BlockFormat& type = *format.type;
  bool is_finite = true;
  LevelGrid grid = find_grid(format, count, number_at, is_finite);
  const uint64_t header = header_of(format, grid);
  if (type.reads_header) grid = grid_in(format, header);
  if (type.rule == ScaleRule::kLength) grid.step += 1e-8F;
  const float reciprocal = grid.step != 0 ? 1 / grid.step : 0;
  const float top = highest_level(format);
  const bool refits = is_finite && type.rule == ScaleRule::kRefittedPeak;
  float products = 0;
  float squares = 0;
  for (int i = 0; i < count; ++i) {
    const float number = number_at(i);
    const float above = computed(format, computed(format, number) - grid.origin);
    const float place = (type.divides ? above / grid.step : above * reciprocal) + grid.zero;
    const uint32_t code = is_finite ? code_at(format, computed(format, place), top) : 0;
    take(i, code);
    if (!refits) continue;
    const float weighted = number * number * format.table[code];
    products += weighted * number;
    squares += weighted * format.table[code];
  }
  return refits ? header_of(format, {squares > 0 ? products / squares : 0}) : header;
}

// What a block reads back with. Only ScaleRule::kLength looks at its codes for that.
template <typename Read>
KVSTRESS_PORTABLE LevelGrid reading_grid(const VectorFormat& format, uint64_t header, int count,
                                         const Read& code_of) {
  LevelGrid grid = grid_in(format, header);
  if (format.type->rule != ScaleRule::kLength) return grid;
  float squares = 0;
  for (int i = 0; i < count; ++i) {
    const float level = format.table[code_of(i)];
    squares += level * level;
  }
  grid.step /= std::sqrt(squares);
  return grid;
}

KVSTRESS_PORTABLE float decode(const VectorFormat& format, const LevelGrid& grid, uint32_t code) {
  const float number = computed(format, level_of(format, code) * grid.step);
  return format.type->levels == Levels::kUnsigned ? computed(format, number + grid.origin) : number;
}

}  // namespace kvstress::coding
