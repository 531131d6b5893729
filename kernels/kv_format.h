// How a cache holds its keys and values: as it was chosen for a whole model, and as that comes out
// in one layer. kernels/formats/ has the types themselves.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "common/model_types.h"

namespace kvstress {

struct BlockFormat;
extern const BlockFormat kF32Vectors;

// The basis in which vectors are stored: Sylvester's Hadamard matrix on each run of `size`
// components. Component i of a vector may be `width` neighbouring floats, of as many vectors.
struct Rotation {
  static constexpr int kLargest = 4096;

  int size = 1;
  bool is_signed = false;  // vLLM's: fixed random signs come first, and it is not normalised.
  // Before that, components i and i + length / 2 become neighbours. See LayerTraits.
  bool interleaves = false;

  bool operator==(const Rotation&) const = default;
  explicit operator bool() const { return size > 1 || interleaves; }
  // What the matrix is multiplied by, on the way in and on the way back.
  float factor() const;
  float inverse_factor() const;
  std::span<const float> signs() const;  // None unless it is signed.

  void rotate(float* vector, int length) const;
  void rotate_back(float* vectors, int length, int width = 1) const;
  // So that its product with a rotated key is what it was with the key itself.
  void rotate_query(float* query, int length) const;
};

// One layer's keys, or its values.
struct VectorFormat {
  const BlockFormat* type = &kF32Vectors;
  int size = 0;   // The numbers in a vector.
  int block = 0;  // Those that share a scale. A last block may be short.
  float scale = 1;
  NumberType arithmetic = NumberType::kF32;  // What each step of the type's formulas is rounded to.
  Rotation rotation;
  const float* table = nullptr;  // The levels, if the type lists them.

  bool operator==(const VectorFormat&) const = default;
  int bits() const;
  int blocks() const { return (size + block - 1) / block; }
  int header_bytes() const;  // Of a block.
  int bytes() const;
  // If it holds plain floats of 16 or 32 bits: their type.
  std::optional<NumberType> plain_type() const;
};

// How the newest entries wait to be quantised.
enum class Residual {
  kNone,
  kKivi,         // In f16. Keys leave together, and share scales by channel; values one by one.
  kRequantised,  // transformers': when they are too many, the whole cache is quantised again.
};

struct LayerFormat {
  VectorFormat keys;
  VectorFormat values;
  Residual residual = Residual::kNone;
  int residual_entries = 0;
  bool is_skipped = false;  // It is as in the run's own cache.
  // With kRequantised: the tokens that were quantised at once as the cache began. Not known for a
  // cache that is only being sized.
  std::optional<int> start;

  bool is_kivi() const { return residual == Residual::kKivi; }
  bool stores_like(const LayerFormat& other) const;
  // With kRequantised: how many of the last tokens have not been quantised yet. Otherwise 0.
  int exact_tokens(int tokens_seen) const;
  bool is_residual_full(int tokens_seen) const {
    return residual == Residual::kRequantised && exact_tokens(tokens_seen) == residual_entries;
  }
  // How many tokens can come at once, and see what they would have seen one by one.
  int tokens_at_once(int tokens_seen) const;
  // What a head's keys and values take, with their scales and residuals.
  int64_t head_bytes(int entries, int tokens_seen) const;
  // The same for that many slots in whole pages, on every back end. A residual has its own room.
  int64_t allocated_bytes(int slots, int tokens_seen) const;
};

// What a layer's format depends on, beside the choice for the whole model.
struct LayerTraits {
  int head_dim = 0;
  int index = 0;
  int layers = 1;
  bool slides = false;
  bool in_hybrid = false;
  // The checkpoint's k_scale and v_scale. 0 where it has other than one positive number.
  std::array<float, 2> stated_scales = {1, 1};
  // A GGUF file has this model's keys with their rotary pairs side by side. That decides which
  // channels share a block in llama.cpp's types.
  bool gguf_interleaves = false;
};

struct SkippedLayers {
  std::bitset<256> listed;
  int last = 0;  // That many at the end.
  bool sliding = false;
  bool of_type = true;  // Also those that the type's own engine leaves out.

  bool operator==(const SkippedLayers&) const = default;
};

enum class Rotate { kAsItsEngine, kOn, kOff };

struct KvFormat {
  const BlockFormat* keys = &kF32Vectors;
  const BlockFormat* values = keys;
  // In place of the types' own, for those that take them.
  std::optional<int> group;
  std::optional<float> scale;
  int residual_entries = 128;
  Rotate rotate = Rotate::kAsItsEngine;
  SkippedLayers skipped;
  // What skipped layers hold: the run's types, or the weights' where those skip the layer too.
  const BlockFormat* run_keys = keys;
  const BlockFormat* run_values = values;
  NumberType weights = NumberType::kF32;

  bool operator==(const KvFormat&) const = default;
  // As `kv=` takes it, or else KEYS/VALUES.
  std::string name() const;
  Residual residual() const;
  bool is_kivi() const { return residual() == Residual::kKivi; }
  // Why it cannot hold heads of this size, if so.
  std::optional<std::string> why_not(int head_dim) const;
  // Throws if it cannot hold the layer.
  LayerFormat in_layer(const LayerTraits& layer) const;
};

// With its defaults, as a run's own type. The name is one of kv_types().
KvFormat kv_format_named(std::string_view name, NumberType weights = NumberType::kF32);

}  // namespace kvstress
