// Our own forward pass, for every model family and back end.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/forward/engine.h"

namespace kvstress {

class ForwardPass final : public Model {
 public:
  ForwardPass(const ModelConfig& config, const ModelWeights& weights, Backend& backend);

  int64_t weight_bytes() const override { return weight_bytes_; }
  AttentionShape shape(int layer, int length) const override;
  AttentionWeights attention_weights(int layer) override;
  void run(std::span<const Feed> block, const Attend& attend,
           const PassObserver& observer) override;
  void logits(int first, Rows out) override;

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

  Rows states_;  // The final ones of the last block's tokens that predict.
};

}  // namespace kvstress
