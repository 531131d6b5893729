#include <cmath>
#include <memory>

#include "common/rng.h"
#include "engine/model/weights.h"

namespace kvstress {
namespace {

// Standard deviations of a matrix's outputs, for inputs of unit size.
constexpr double kQkvGain = 1.5;  // Attention scores then vary by about 2.
constexpr double kLogitGain = 2;
constexpr double kVectorSpread = 0.2;

// A matrix draws its elements from this many values, so that one random number makes several.
constexpr int kPaletteBits = 10;
constexpr size_t kPaletteSize = 1 << kPaletteBits;
constexpr int kElementsPerDraw = 64 / kPaletteBits;

// Spreads a fraction evenly around zero, with this standard deviation.
float centred(double fraction, double deviation) {
  return static_cast<float>((2 * fraction - 1) * std::sqrt(3.0) * deviation);
}

// Rounds towards zero. The value must be within the type's range.
uint32_t narrow(float value, NumberType type) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == NumberType::kF32) return bits;
  if (type == NumberType::kBf16) return bits >> 16;
  return (bits >> 16 & 0x8000) | std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F) >> 13;
}

template <typename Element>
void fill_row(Rng rng, const uint32_t* palette, int columns, std::byte* out) {
  for (int first = 0; first < columns; first += kElementsPerDraw) {
    uint64_t draw = rng.next();
    for (int i = first; i < std::min(first + kElementsPerDraw, columns); ++i) {
      const auto element = static_cast<Element>(palette[draw % kPaletteSize]);
      std::memcpy(out + i * sizeof element, &element, sizeof element);
      draw >>= kPaletteBits;
    }
  }
}

class RandomWeights {
 public:
  RandomWeights(const ModelConfig& config, NumberType type, uint64_t seed)
      : config_(config), type_(type), rng_(seed) {}

  ModelWeights model() {
    const int hidden = config_.hidden_size;
    const int embedding = config_.embedding_size;
    ModelWeights weights;
    weights.token_embedding = matrix(config_.vocab_size, embedding, kLogitGain);
    if (!config_.rotary) {
      weights.position_embedding =
          matrix(config_.max_positions + config_.position_offset, hidden, kLogitGain);
    }
    if (embedding != hidden) {
      weights.project_in = linear(hidden, embedding, false);
      weights.project_out = linear(embedding, hidden, false);
    }
    weights.layers.resize(config_.layers.size());
    for (LayerWeights& each : weights.layers) each = layer();
    if (config_.has.final_norm) weights.final_norm = norm(hidden, config_.norm);
    if (!config_.has.tied_head) weights.head = matrix(config_.vocab_size, embedding, kLogitGain);
    return weights;
  }

 private:
  LayerWeights layer() {
    const OptionalWeights& has = config_.has;
    const int hidden = config_.hidden_size;
    const int query_width = config_.query_heads * config_.head_dim;
    const int kv_width = config_.kv_heads * config_.head_dim;
    LayerWeights weights;
    weights.attention_norm = norm(hidden, config_.norm);
    weights.qkv = linear(query_width + 2 * kv_width, hidden, has.qkv_bias, kQkvGain);
    if (has.head_norms) {
      weights.query_norm = norm(config_.head_dim, NormKind::kRms);
      weights.key_norm = norm(config_.head_dim, NormKind::kRms);
    }
    weights.attention_out = linear(hidden, query_width, has.attention_out_bias);
    if (has.mlp_norm) weights.mlp_norm = norm(hidden, config_.norm);
    weights.mlp_in = linear(config_.mlp_size * (config_.gated_mlp ? 2 : 1), hidden, has.mlp_bias);
    weights.mlp_out = linear(hidden, config_.mlp_size, has.mlp_bias);
    return weights;
  }

  // Each row has its own stream, so it does not matter how many are read at a time.
  MatrixSource matrix(int rows, int columns, double gain) {
    std::vector<uint32_t> palette(kPaletteSize);
    for (size_t i = 0; i < kPaletteSize; ++i) {
      const double fraction = (static_cast<double>(i) + 0.5) / kPaletteSize;
      palette[i] = narrow(centred(fraction, gain / std::sqrt(columns)), type_);
    }
    const auto fill = type_ == NumberType::kF32 ? fill_row<uint32_t> : fill_row<uint16_t>;
    const size_t row_bytes = columns * bytes_of(type_);
    const Rng rng(rng_.next());
    return {rows, columns, type_, [=](int first_row, int row_count, std::byte* out) {
              for (int i = 0; i < row_count; ++i) {
                fill(rng.derive(first_row + i), palette.data(), columns, out + i * row_bytes);
              }
            }};
  }

  std::vector<float> around(float mean, int size) {
    std::vector<float> values(size);
    for (float& value : values) value = mean + centred(rng_.fraction(), kVectorSpread);
    return values;
  }

  LinearWeights linear(int outputs, int inputs, bool has_bias, double gain = 1) {
    return {matrix(outputs, inputs, gain), around(0, has_bias ? outputs : 0)};
  }

  NormWeights norm(int size, NormKind kind) {
    if (!config_.has.learned_norms) return {.scale = std::vector<float>(size, 1)};
    return {around(1, size), around(0, kind == NormKind::kLayer ? size : 0)};
  }

  const ModelConfig& config_;
  NumberType type_;
  Rng rng_;
};

}  // namespace

ModelWeights random_model_weights(const ModelConfig& config, NumberType type, uint64_t seed) {
  return RandomWeights(config, type, seed).model();
}

}  // namespace kvstress
