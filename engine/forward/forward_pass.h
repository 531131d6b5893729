// The one forward pass, for every model family and back end.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "engine/forward/engine.h"

namespace kvstress {

// Tokens go through the layers this many at a time, and get logits this many at a time.
constexpr int kBlockTokens = 576;
constexpr int kLogitRows = 96;

AttentionShape attention_shape(const ModelConfig& config, int layer, const RotaryTable* rotary);

class ForwardPass {
 public:
  ForwardPass(const ModelConfig& config, const ModelWeights& weights, Backend& backend);

  int64_t weight_bytes() const { return weight_bytes_; }
  std::vector<AttentionWeights> attention_weights() const;
  double eviction_seconds() const { return eviction_time_.count(); }
  const RotaryTable* rotary() const { return rotary_ ? &*rotary_ : nullptr; }

  // Feeds up to kBlockTokens tokens in all. Returns the final states of those that predict, in
  // order, valid until the next call.
  Rows run(std::span<const Feed> block, const PassObserver& observer = {});
  void logits(Rows states, Rows out);
  void attend(int layer, std::span<const Feed> block, Rows qkv, Rows out);

 private:
  struct Layer {
    Norm attention_norm;
    Linear qkv;
    std::optional<Norm> query_norm;
    std::optional<Norm> key_norm;
    Linear attention_out;
    Norm mlp_norm;
    Linear mlp_in;
    Linear mlp_out;
  };

  using Show = std::function<void(LayerStage, Rows)>;

  Buffer load(const std::vector<float>& values);
  Linear load(const LinearWeights& weights);
  Norm load(const NormWeights& weights, NormKind kind);

  void embed(std::span<const int> ids, std::span<const int> positions, Rows x);
  void project_qkv(const Layer& layer, Rows x, std::span<const int> positions, Rows qkv);
  void finish_layer(const Layer& layer, Rows attention, Rows x, const Show& show);

  const ModelConfig& config_;
  Backend& backend_;
  int64_t weight_bytes_ = 0;
  std::chrono::duration<double> eviction_time_{};
  std::optional<RotaryTable> rotary_;

  Linear token_embedding_;
  std::optional<Linear> position_embedding_;
  std::optional<Linear> project_in_;
  std::vector<Layer> layers_;
  std::optional<Norm> final_norm_;
  std::optional<Linear> project_out_;
  std::optional<Linear> head_;

  // Each has kBlockTokens rows.
  Buffer residual_;   // [hidden_size]
  Buffer normed_;     // [hidden_size]
  Buffer embedded_;   // [embedding_size]
  Buffer qkv_;        // [all queries, keys and values]
  Buffer attention_;  // [all query heads]
  Buffer mlp_;        // [mlp_size], twice if gated
};

}  // namespace kvstress
