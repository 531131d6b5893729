#include "tests/engine/policies/masked_model.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace kvstress::test {
namespace {

using Vector = MaskedModel::Vector;

std::vector<Vector> read_matrix(const MatrixSource& source) {
  std::vector<std::byte> bytes(bytes_of(source.type) * source.rows * source.columns);
  source.read_rows(0, source.rows, bytes.data());
  std::vector<Vector> matrix(source.rows, Vector(source.columns));
  size_t index = 0;
  for (Vector& row : matrix) {
    for (double& value : row) value = widen(source.type, bytes.data(), index++);
  }
  return matrix;
}

Vector widened(const NormWeights& norm) { return {norm.scale.begin(), norm.scale.end()}; }

double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  const double* other = b.data();
  for (const double *own = a.data(), *end = own + a.size(); own < end;) sum += *own++ * *other++;
  return sum;
}

Vector times(const std::vector<Vector>& matrix, const Vector& x) {
  Vector result(matrix.size());
  for (size_t row = 0; row < matrix.size(); ++row) result[row] = dot(matrix[row], x);
  return result;
}

void add(Vector& to, const Vector& more, double factor = 1) {
  for (size_t i = 0; i < more.size(); ++i) to[i] += factor * more[i];
}

Vector part(const Vector& whole, int first, int count) {
  return {whole.begin() + first, whole.begin() + first + count};
}

}  // namespace

MaskedModel::MaskedModel(const ModelConfig& config, const ModelWeights& weights, MaskRule rule)
    : config_(config),
      rule_(std::move(rule)),
      group_(config.query_heads / config.kv_heads),
      embedding_(read_matrix(weights.token_embedding)),
      head_(weights.head ? read_matrix(*weights.head) : embedding_),
      final_norm_(widened(*weights.final_norm)) {
  for (const LayerWeights& layer : weights.layers) {
    layers_.push_back({widened(layer.attention_norm),
                       widened(*layer.mlp_norm),
                       read_matrix(layer.qkv.matrix),
                       read_matrix(layer.attention_out.matrix),
                       read_matrix(layer.mlp_in.matrix),
                       read_matrix(layer.mlp_out.matrix),
                       {},
                       std::vector<Head>(config.kv_heads)});
  }
}

Vector MaskedModel::normed(const Vector& x, const Vector& scale) const {
  const double spread = std::sqrt(dot(x, x) / config_.hidden_size + config_.norm_epsilon);
  Vector result = x;
  for (size_t i = 0; i < x.size(); ++i) result[i] *= scale[i] / spread;
  return result;
}

Vector MaskedModel::rotated(Vector head, int position) const {
  const size_t pairs = config_.rotary->frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const double angle = static_cast<double>(position) * config_.rotary->frequencies[i];
    const double x = head[i];
    head[i] = x * std::cos(angle) - head[i + pairs] * std::sin(angle);
    head[i + pairs] = head[i + pairs] * std::cos(angle) + x * std::sin(angle);
  }
  return head;
}

// Re-indexed, a token stands at the slot of the newest visible entry that is not after it.
int MaskedModel::place_of(const Head& head, int position) const {
  if (!rule_.slots) return position;
  const auto after = std::upper_bound(head.visible.begin(), head.visible.end(), position);
  return static_cast<int>(after - head.visible.begin()) - 1;
}

Vector MaskedModel::attention(const Layer& layer, int query_head, int position) const {
  const Head& head = layer.heads[query_head / group_];
  const int size = config_.head_dim;
  const Vector query =
      rotated(part(layer.queries[position], query_head * size, size), place_of(head, position));
  Vector weights(seen_);
  double total = 0;
  for (const int entry : head.visible) {
    if (entry > position) break;
    const double score = dot(query, rotated(head.keys[entry], place_of(head, entry)));
    total += weights[entry] = std::exp(score * config_.layers[0].score_scale);
  }
  for (double& weight : weights) weight /= total > 0 ? total : 1;
  return weights;
}

Vector MaskedModel::mean_attention(const Layer& layer, int first_head, int heads,
                                   int position) const {
  Vector mean(seen_);
  for (int head = first_head; head < first_head + heads; ++head) {
    add(mean, attention(layer, head, position), 1.0 / heads);
  }
  return mean;
}

Vector MaskedModel::feed(int token) {
  const int position = seen_++;
  const int size = config_.head_dim;
  const int query_width = config_.query_heads * size;
  Vector x = embedding_[token];
  for (Layer& layer : layers_) {
    const Vector qkv = times(layer.qkv, normed(x, layer.attention_norm));
    layer.queries.push_back(part(qkv, 0, query_width));
    Vector attended;
    for (int index = 0; index < config_.kv_heads; ++index) {
      Head& head = layer.heads[index];
      head.keys.push_back(part(qkv, query_width + index * size, size));
      head.values.push_back(part(qkv, query_width + (config_.kv_heads + index) * size, size));
      head.visible.push_back(position);
      head.received.push_back(0);
      for (int member = 0; member < group_; ++member) {
        const Vector weights = attention(layer, index * group_ + member, position);
        add(head.received, weights, 1.0 / group_);
        Vector mixed(size);
        for (const int entry : head.visible) add(mixed, head.values[entry], weights[entry]);
        attended.insert(attended.end(), mixed.begin(), mixed.end());
      }
    }
    add(x, times(layer.attention_out, attended));
    const Vector both = times(layer.mlp_in, normed(x, layer.mlp_norm));
    Vector hidden = part(both, config_.mlp_size, config_.mlp_size);
    for (int i = 0; i < config_.mlp_size; ++i) hidden[i] *= both[i] / (1 + std::exp(-both[i]));
    add(x, times(layer.mlp_out, hidden));
  }
  Vector logits = times(head_, normed(x, final_norm_));
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  for (double& logit : logits) logit -= std::log(total);
  return logits;
}

Vector MaskedModel::scores(const Layer& layer, int kv_head) const {
  const Head& head = layer.heads[kv_head];
  if (rule_.policy == "h2o") return head.received;
  if (rule_.policy == "tova") return mean_attention(layer, 0, config_.query_heads, seen_ - 1);
  Vector scores(seen_);
  if (rule_.policy == "scissorhands") {
    for (int query = std::max(0, seen_ - rule_.history); query < seen_; ++query) {
      const Vector given = mean_attention(layer, kv_head * group_, group_, query);
      for (const int entry : head.visible) scores[entry] += given[entry] >= 1.0 / seen_ ? 1 : 0;
    }
  } else if (rule_.policy == "snapkv") {
    Vector given(seen_);
    for (int query = std::max(0, seen_ - rule_.recent); query < seen_; ++query) {
      add(given, mean_attention(layer, kv_head * group_, group_, query));
    }
    std::vector<int> older = head.visible;
    std::erase_if(older, [&](int entry) { return entry >= seen_ - rule_.recent; });
    for (int i = 0; i < std::ssize(older); ++i) {
      for (int near = std::max(0, i - 2); near <= i + 2 && near < std::ssize(older); ++near) {
        scores[older[i]] += given[older[near]] / 5;
      }
    }
  } else {
    Vector mean(config_.head_dim);
    const auto key_of = [&](int entry) { return rotated(head.keys[entry], place_of(head, entry)); };
    const auto length_of = [](const Vector& vector) { return std::sqrt(dot(vector, vector)); };
    for (const int entry : head.visible) add(mean, key_of(entry), 1 / length_of(key_of(entry)));
    for (const int entry : head.visible) {
      const Vector key = key_of(entry);
      scores[entry] = rule_.policy == "streamingllm" ? entry
                      : rule_.policy == "knorm"      ? -length_of(key)
                                                     : -dot(key, mean) / length_of(key);
    }
  }
  return scores;
}

void MaskedModel::mask_down(int budget, int keep) {
  for (Layer& layer : layers_) {
    if (std::ssize(layer.heads[0].visible) <= budget) continue;
    std::vector<Vector> all_scores(config_.kv_heads);
    for (int head = 0; head < config_.kv_heads; ++head) all_scores[head] = scores(layer, head);
    for (int head = 0; head < config_.kv_heads; ++head) {
      const auto priority = [&](int entry) {
        if (entry < rule_.sinks) return std::tuple(2, 0.0, -entry);
        if (entry >= seen_ - rule_.recent) return std::tuple(1, 0.0, entry);
        return std::tuple(0, all_scores[head][entry], entry);
      };
      std::vector<int>& visible = layer.heads[head].visible;
      std::sort(visible.begin(), visible.end(),
                [&](int a, int b) { return priority(a) > priority(b); });
      visible.resize(keep);
      std::sort(visible.begin(), visible.end());
    }
  }
}

std::vector<std::vector<std::vector<int>>> MaskedModel::visible() const {
  std::vector<std::vector<std::vector<int>>> visible;
  for (const Layer& layer : layers_) {
    visible.emplace_back();
    for (const Head& head : layer.heads) visible.back().push_back(head.visible);
  }
  return visible;
}

}  // namespace kvstress::test
