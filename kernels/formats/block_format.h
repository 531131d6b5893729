// The one description of a number type, from which follow its bytes, its packing, and how every
// back end writes and reads it.
//
// A vector is cut into blocks. Each number of a block becomes a code, and the block has a header
// that gives a step and an origin. A number reads back as level(code) × step + origin.
#pragma once

#include <span>
#include <string_view>

#include "kernels/formats/floats.h"
#include "kernels/kv_format.h"

namespace kvstress {

// What a code stands for.
enum class Levels {
  kFloats,    // The bits of a floating-point number.
  kUnsigned,  // Itself. Only these have an origin.
  kSigned,    // A byte in two's complement.
  kTable,     // An index among ascending levels.
  kLloydMax,  // The same, of the levels that suit N(0, 1/size) best.
};

// How a block's step is found.
enum class ScaleRule {
  kFixed,          // It is VectorFormat::scale, and there is no header.
  kRange,          // The lowest and highest numbers get the first and last level.
  kRangeWithZero,  // The same for a range that takes in 0, which then gets a level of its own.
  kPeak,           // The largest magnitude gets the highest level.
  kSignedPeak,     // The first number of that magnitude gets the lowest level.
  kRefittedPeak,   // Codes as with kSignedPeak; then least squares, weighted by squares, refit it.
  kLength,         // Codes are of the unit vector, and read back with the vector's length.
};

// How that is stored.
enum class Header {
  kNone,
  kFp8,           // The step over VectorFormat::scale, in e4m3.
  kF16,           // The step, or with kLength the length.
  kF32,           // With kRangeWithZero, the code of 0 replaces its four lowest bits.
  kF16Pair,       // The origin, then the step.
  kComputedPair,  // The same in VectorFormat::arithmetic.
};

// Which level a number gets that lies between two.
enum class Rounding {
  kToEven,
  kHalfUp,        // It adds a half, and truncates.
  kHalfOutwards,  // It adds a half of its own sign, and truncates.
  kAwayFromZero,  // As roundf.
};

// Whose type it is.
enum class KvEngine { kNone, kLlamaCpp, kVllm, kTransformers };

// The rotation that its engine applies.
enum class OwnRotation {
  kNone,
  kIf64Divides,  // Keys by the largest power of two that divides them, and values by 64.
  kWhole,
  kSigned,  // By the largest power of two that divides the vector.
};

// Where VectorFormat::scale comes from, if none is given.
enum class LayerScale { kNone, kOne, kCheckpoint };

struct BlockFormat {
  std::string_view name;
  KvEngine engine = KvEngine::kNone;
  int bits = 0;
  Levels levels = Levels::kUnsigned;
  FloatType floats = FloatType::kF32;  // With Levels::kFloats.
  const float* table = nullptr;        // With Levels::kTable.

  int block = 0;  // 0: the whole vector.
  ScaleRule rule = ScaleRule::kFixed;
  Header header = Header::kNone;
  float least_step = 0;

  // Engines differ in these three, and a number near a tie shows it.
  Rounding rounding = Rounding::kToEven;
  bool divides = false;       // By the step; otherwise it multiplies by the reciprocal.
  bool reads_header = false;  // Codes follow the step as it is stored, and not as it was found.

  bool takes_group = false;  // In place of `block`.
  LayerScale layer_scale = LayerScale::kNone;
  OwnRotation rotation = OwnRotation::kNone;
  Residual residual = Residual::kNone;
  int size_multiple = 1;  // Of the vectors that it can hold.
  int outer_layers = 0;   // At either end of a model that is no hybrid, these are skipped.

  // With no header, so each number stands alone.
  constexpr bool is_plain_floats() const { return rule == ScaleRule::kFixed; }
  bool is_quantised() const { return bits < 16; }
  // The code of 0, where a signed peak is held in unsigned codes.
  constexpr int zero_code() const {
    return levels == Levels::kUnsigned && rule == ScaleRule::kSignedPeak ? 1 << (bits - 1) : 0;
  }
};

// A value of `kv=`.
struct KvType {
  std::string_view name;
  const BlockFormat* keys;
  const BlockFormat* values;
  std::string_view summary;
};

std::span<const KvType> kv_types();

// The levels of Levels::kLloydMax. They are computed once, and stay.
const float* lloyd_max_levels(int bits, int size);

// Fills in a code for each number, and returns the header. A NaN or an infinity in a block with a
// header makes all of it read as NaN, so that it cannot pass unseen.
uint64_t encode_block(const VectorFormat& format, std::span<const float> numbers, uint32_t* codes);
void decode_block(const VectorFormat& format, uint64_t header, const uint32_t* codes,
                  std::span<float> numbers);

// Replaces numbers by what they read back as. Blocks run along them, and they are not rotated.
void round_trip(const VectorFormat& format, std::span<float> numbers);

}  // namespace kvstress
