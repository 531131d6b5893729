// A Llama that never evicts. It keeps every key and masks those that a policy has dropped, in
// double precision and from the written rules alone: it shares no code with the engine.
#pragma once

#include <string>
#include <vector>

#include "engine/model/weights.h"

namespace kvstress::test {

struct MaskRule {
  std::string policy;
  int sinks = 0;
  int recent = 0;
  int drop = 1;
  int history = 400;
  bool slots = false;
};

class MaskedModel {
 public:
  using Vector = std::vector<double>;

  MaskedModel(const ModelConfig& config, const ModelWeights& weights, MaskRule rule);

  // The log-probabilities of the next token.
  Vector feed(int token);
  // Masks all but `keep` entries in each head that shows more than `budget`.
  void mask_down(int budget, int keep);
  std::vector<std::vector<std::vector<int>>> visible() const;

 private:
  using Matrix = std::vector<Vector>;
  struct Head {
    Matrix keys, values;  // By position. Keys are not rotated.
    std::vector<int> visible;
    Vector received;  // Attention, by position.
  };
  struct Layer {
    Vector attention_norm, mlp_norm;
    Matrix qkv, attention_out, mlp_in, mlp_out;
    Matrix queries;  // By position: all heads, not rotated.
    std::vector<Head> heads;
  };

  Vector normed(const Vector& x, const Vector& scale) const;
  Vector rotated(Vector head, int position) const;
  int place_of(const Head& head, int position) const;
  // By position, for one query head, and averaged over some of them.
  Vector attention(const Layer& layer, int query_head, int position) const;
  Vector mean_attention(const Layer& layer, int first_head, int heads, int position) const;
  Vector scores(const Layer& layer, int kv_head) const;

  ModelConfig config_;
  MaskRule rule_;
  int group_;
  int seen_ = 0;
  Matrix embedding_, head_;
  Vector final_norm_;
  std::vector<Layer> layers_;
};

}  // namespace kvstress::test
