#include "engine/forward/forward_pass.h"

#include "common/interruption.h"

namespace kvstress {

ForwardPass::ForwardPass(const ModelConfig& config, const ModelWeights& weights, Backend& backend)
    : config_(config), backend_(backend) {
  if (config.rotary) rotary_.emplace(config.rotary->frequencies);
  token_embedding_ = load(LinearWeights{weights.token_embedding});
  if (weights.position_embedding) {
    position_embedding_ = load(LinearWeights{*weights.position_embedding});
  }
  if (weights.project_in) project_in_ = load(*weights.project_in);
  for (const LayerWeights& stored : weights.layers) {
    Layer& layer = layers_.emplace_back();
    layer.attention_norm = load(stored.attention_norm, config.norm);
    layer.qkv = load(stored.qkv);
    if (stored.query_norm) layer.query_norm = load(*stored.query_norm, NormKind::kRms);
    if (stored.key_norm) layer.key_norm = load(*stored.key_norm, NormKind::kRms);
    layer.attention_out = load(stored.attention_out);
    layer.mlp_norm = stored.mlp_norm ? load(*stored.mlp_norm, config.norm) : layer.attention_norm;
    layer.mlp_in = load(stored.mlp_in);
    layer.mlp_out = load(stored.mlp_out);
  }
  if (weights.final_norm) final_norm_ = load(*weights.final_norm, config.norm);
  if (weights.project_out) project_out_ = load(*weights.project_out);
  if (weights.head) head_ = load(LinearWeights{*weights.head});

  residual_ = backend.allocate(kBlockTokens, config.hidden_size);
  normed_ = backend.allocate(kBlockTokens, config.hidden_size);
  embedded_ = backend.allocate(kBlockTokens, config.embedding_size);
  qkv_ = backend.allocate(kBlockTokens, layers_[0].qkv.matrix->outputs);
  attention_ = backend.allocate(kBlockTokens, layers_[0].attention_out.matrix->inputs);
  mlp_ = backend.allocate(kBlockTokens, layers_[0].mlp_in.matrix->outputs);
}

Buffer ForwardPass::load(const std::vector<float>& values) {
  if (values.empty()) return {};
  Buffer buffer = backend_.allocate(1, static_cast<int>(values.size()));
  backend_.upload(values, buffer);
  weight_bytes_ += static_cast<int64_t>(sizeof(float) * values.size());
  return buffer;
}

Linear ForwardPass::load(const LinearWeights& weights) {
  check_interruption();
  Linear linear{backend_.pack(weights.matrix), load(weights.bias)};
  weight_bytes_ += linear.matrix->bytes;
  return linear;
}

Norm ForwardPass::load(const NormWeights& weights, NormKind kind) {
  return {kind, config_.norm_epsilon, load(weights.scale), load(weights.bias)};
}

AttentionShape ForwardPass::shape(int layer, int /*length*/) const {
  AttentionShape shape = attention_shape(config_, layer, rotary_ ? &*rotary_ : nullptr);
  shape.product_type = layers_[layer].qkv.matrix->type;
  return shape;
}

AttentionWeights ForwardPass::attention_weights(int layer) {
  const Layer& own = layers_[layer];
  return {[&own]() -> const PackedMatrix& { return *own.qkv.matrix; },
          [&own]() -> const PackedMatrix& { return *own.attention_out.matrix; }};
}

void ForwardPass::run(std::span<const Feed> block, const Attend& attend,
                      const PassObserver& observer) {
  const PackedFeeds packed = pack_feeds(block);
  if (rotary_) rotary_->reserve(packed.reach);

  Rows x = residual_.first(static_cast<int>(packed.ids.size()));
  const auto keep_predicting = [&](Rows rows) {
    backend_.gather(rows, packed.predicting, rows);
    return rows.first(static_cast<int>(packed.predicting.size()));
  };
  embed(packed.ids, packed.positions, x);
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Rows qkv = qkv_.first(x.count);
    Rows attention = attention_.first(x.count);
    const Show show = [&](LayerStage stage, Rows rows) {
      if (observer) observer({block, static_cast<int>(index), stage, rows});
    };
    project_qkv(layers_[index], x, packed.positions, qkv);
    show(LayerStage::kInput, config_.layout == BlockLayout::kPostNorm ? x : normed_.first(x.count));
    show(LayerStage::kProjected, qkv);
    attend(static_cast<int>(index), block, qkv, attention);
    show(LayerStage::kAttended, attention);
    if (index + 1 == layers_.size() && !observer) {
      // Nothing that is cached depends on the rest, so only tokens that predict go on.
      x = keep_predicting(x);
      attention = keep_predicting(attention);
    }
    finish_layer(layers_[index], attention, x, show);
  }
  if (observer) x = keep_predicting(x);

  if (final_norm_) backend_.normalize(x, *final_norm_, x);
  states_ = project_out_ ? embedded_.first(x.count) : x;
  if (project_out_) backend_.linear(x, *project_out_, states_, Store::kOverwrite);
}

void ForwardPass::logits(int first, Rows out) {
  backend_.linear(states_.slice(first, out.count), head_ ? *head_ : token_embedding_, out,
                  Store::kOverwrite);
}

void ForwardPass::embed(std::span<const int> ids, std::span<const int> positions, Rows x) {
  const Rows embedded = project_in_ ? embedded_.first(x.count) : x;
  backend_.embed(*token_embedding_.matrix, ids, embedded, Store::kOverwrite);
  if (project_in_) backend_.linear(embedded, *project_in_, x, Store::kOverwrite);
  if (!position_embedding_) return;
  std::vector<int> rows(positions.begin(), positions.end());
  for (int& row : rows) row += config_.position_offset;
  backend_.embed(*position_embedding_->matrix, rows, x, Store::kAdd);
}

void ForwardPass::project_qkv(const Layer& layer, Rows x, std::span<const int> positions,
                              Rows qkv) {
  Rows input = x;
  if (config_.layout != BlockLayout::kPostNorm) {
    input = normed_.first(x.count);
    backend_.normalize(x, layer.attention_norm, input);
  }
  backend_.linear(input, layer.qkv, qkv, Store::kOverwrite);

  const Rows queries = qkv.columns(0, config_.query_heads * config_.head_dim);
  const Rows keys = qkv.columns(queries.width, config_.kv_heads * config_.head_dim);
  if (layer.query_norm) backend_.normalize(queries, *layer.query_norm, queries);
  if (layer.key_norm) backend_.normalize(keys, *layer.key_norm, keys);
  if (rotary_) {
    backend_.rotate(qkv.columns(0, queries.width + keys.width), config_.head_dim, *rotary_,
                    positions, config_.rotary->attention_factor);
  }
}

void ForwardPass::finish_layer(const Layer& layer, Rows attention, Rows x, const Show& show) {
  const BlockLayout layout = config_.layout;
  const Rows normed = normed_.first(x.count);
  if (layout == BlockLayout::kParallel) backend_.normalize(x, layer.mlp_norm, normed);
  backend_.linear(attention, layer.attention_out, x, Store::kAdd);
  if (layout == BlockLayout::kPreNorm) backend_.normalize(x, layer.mlp_norm, normed);
  if (layout == BlockLayout::kPostNorm) backend_.normalize(x, layer.attention_norm, x);
  show(LayerStage::kBeforeMlp, x);

  const Rows mlp = mlp_.first(x.count);
  backend_.linear(layout == BlockLayout::kPostNorm ? x : normed, layer.mlp_in, mlp,
                  Store::kOverwrite);
  backend_.activate(mlp, config_.activation, config_.gated_mlp);
  backend_.linear(mlp.columns(0, config_.mlp_size), layer.mlp_out, x, Store::kAdd);
  show(LayerStage::kMlpAdded, x);
  if (layout == BlockLayout::kPostNorm) backend_.normalize(x, layer.mlp_norm, x);
  show(LayerStage::kLayerOutput, x);
}

}  // namespace kvstress
