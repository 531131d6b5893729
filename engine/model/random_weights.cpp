#include <cmath>
#include <numbers>

#include "common/rng.h"
#include "engine/model/config_file.h"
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

// The middles of equally likely slices of a normal distribution, scaled to a deviation of 1.
std::vector<double> normal_palette() {
  constexpr int kHalvings = 50;
  std::vector<double> values(kPaletteSize);
  double squares = 0;
  for (size_t i = 0; i < kPaletteSize; ++i) {
    double step = 4;
    for (int halving = 0; halving < kHalvings; ++halving, step /= 2) {
      const double below = std::erfc(-values[i] / std::numbers::sqrt2) / 2;
      values[i] += below * kPaletteSize < static_cast<double>(i) + 0.5 ? step : -step;
    }
    squares += values[i] * values[i];
  }
  for (double& value : values) value /= std::sqrt(squares / kPaletteSize);
  return values;
}

// Rounds towards zero. The value must be within the type's range.
uint32_t narrow(float value, NumberType type) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == NumberType::kF32) return bits;
  if (type == NumberType::kBf16) return bits >> 16;
  return (bits >> 16 & 0x8000) | std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F) >> 13;
}

// What narrow() takes to the value's nearest neighbour. Always rounding down would shrink a bf16
// MLP's output by 1%.
float half_step_further(float value, NumberType type) {
  const uint32_t half = type == NumberType::kBf16  ? 1 << 15
                        : type == NumberType::kF16 ? 1 << 12
                                                   : 0;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) + half);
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
  RandomWeights(const ModelConfig& config, NumberType type, uint64_t seed,
                std::optional<Initialisation> initial = {})
      : config_(config), type_(type), rng_(seed), initial_(initial) {}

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
    weights.attention_out = residual_linear(query_width, has.attention_out_bias);
    if (has.mlp_norm) weights.mlp_norm = norm(hidden, config_.norm);
    weights.mlp_in = linear(config_.mlp_size * (config_.gated_mlp ? 2 : 1), hidden, has.mlp_bias);
    weights.mlp_out = residual_linear(config_.mlp_size, has.mlp_bias);
    return weights;
  }

  // Each row has its own stream, so it does not matter how many are read at a time.
  MatrixSource matrix(int rows, int columns, double gain, bool feeds_residual = false) {
    static const std::vector<double> kNormal = normal_palette();
    std::vector<uint32_t> palette(kPaletteSize);
    for (size_t i = 0; i < kPaletteSize; ++i) {
      const double fraction = (static_cast<double>(i) + 0.5) / kPaletteSize;
      float value = centred(fraction, gain / std::sqrt(columns));
      if (initial_) {
        const double deviation =
            feeds_residual ? initial_->residual_deviation : initial_->deviation;
        value = half_step_further(static_cast<float>(kNormal[i] * deviation), type_);
      }
      palette[i] = narrow(value, type_);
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
    std::vector<float> values(size, mean);
    if (initial_) return values;
    for (float& value : values) value += centred(rng_.fraction(), kVectorSpread);
    return values;
  }

  LinearWeights linear(int outputs, int inputs, bool has_bias, double gain = 1) {
    return {matrix(outputs, inputs, gain), around(0, has_bias ? outputs : 0)};
  }

  LinearWeights residual_linear(int inputs, bool has_bias) {
    const int outputs = config_.hidden_size;
    return {matrix(outputs, inputs, 1, /*feeds_residual=*/true), around(0, has_bias ? outputs : 0)};
  }

  NormWeights norm(int size, NormKind kind) {
    if (!config_.has.learned_norms) return {.scale = std::vector<float>(size, 1)};
    return {around(1, size), around(0, kind == NormKind::kLayer ? size : 0)};
  }

  const ModelConfig& config_;
  NumberType type_;
  Rng rng_;
  std::optional<Initialisation> initial_;
};

}  // namespace

ModelWeights random_model_weights(const ModelConfig& config, NumberType type, uint64_t seed) {
  return RandomWeights(config, type, seed).model();
}

Initialisation read_initialisation(const std::filesystem::path& folder, const ModelConfig& config) {
  constexpr double kUsualDeviation = 0.02;
  const ConfigFile file(folder / "config.json");
  const char* key = file.has("initializer_range") ? "initializer_range" : "init_std";
  const double deviation = file.positive(key, kUsualDeviation);
  if (deviation > 1) file.refuse(key, "must be at most 1");
  const bool scales_by_depth = config.model_type == "gpt2" || config.model_type == "gpt_bigcode";
  const double branches = 2.0 * static_cast<double>(config.layers.size());
  return {deviation, scales_by_depth ? deviation / std::sqrt(branches) : deviation};
}

ModelWeights initial_model_weights(const ModelConfig& config, Initialisation initialisation,
                                   uint64_t seed) {
  return RandomWeights(config, config.stated_type, seed, initialisation).model();
}

}  // namespace kvstress
