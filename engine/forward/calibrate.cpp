#include "engine/forward/calibrate.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "engine/policies/ordered_head.h"

namespace kvstress {
namespace {

constexpr int kCalibrationBlock = 128;  // So many queries are stored at a time.

int rotary_pairs(const AttentionShape& shape) {
  if (shape.rotary == nullptr) return 0;
  shape.rotary->require_known();
  return shape.rotary->pairs();
}

void add_rows(const Matrix& rows, float weight, std::vector<float>& sums) {
  auto sum = sums.begin();
  for (const float part : rows.folded(Operation::kAdd).download()) *sum++ += weight * part;
}

// Adds the last `count` of `total` queries.
void add_queries(const LayerView& layer, int count, int total, std::vector<QueryCentre>& centres) {
  const AttentionShape& shape = layer.shape();
  const int pairs = rotary_pairs(shape);
  const int group = shape.group();
  const int first = layer.cache.tokens_seen() - count;
  const float weight = 1.0F / static_cast<float>(total);
  centres.resize(shape.query_heads,
                 {std::vector<float>(shape.head_dim), std::vector<float>(pairs)});
  std::vector<int> positions(static_cast<size_t>(count) * group);
  for (int row = 0; row < count * group; ++row) positions[row] = first + row / group;
  const Matrix minus_one = Matrix::number(layer.backend, -1);
  for (int head = 0; head < shape.kv_heads; ++head) {
    const Matrix queries(layer.backend, layer.cache.read_queries(head, {first, first + count}));
    if (pairs > 0) {
      // Between two mirrorings, a rotation goes backwards.
      queries.columns(pairs, pairs) *= minus_one;
      layer.backend.rotate(queries.rows(), shape.head_dim, *shape.rotary, positions, 1);
      queries.columns(pairs, pairs) *= minus_one;
    }
    for (int member = 0; member < group; ++member) {
      QueryCentre& centre = centres[head * group + member];
      const Matrix own = queries.every(group, member);
      add_rows(own, weight, centre.mean);
      if (pairs == 0) continue;
      add_rows(own.columns(0, pairs).apply(Operation::kHypot, own.columns(pairs, pairs)), weight,
               centre.pair_lengths);
    }
  }
}

std::vector<float> mean_key(const LayerView& layer, int head) {
  const Matrix keys = OrderedHead(layer, head).read(EntryPart::kUnrotatedKeys);
  std::vector<float> mean(keys.width());
  add_rows(keys, 1.0F / static_cast<float>(keys.count()), mean);
  return mean;
}

// kvpress's stand-in for DuoAttention's training. With the same key at every position, only the
// rotation shapes attention; this is the area under its running sum.
double reach_of(const AttentionShape& shape, std::span<const float> query,
                std::span<const float> key) {
  constexpr int kPositions = 500;
  const int pairs = rotary_pairs(shape);
  std::vector<double> logits(kPositions);  // By distance.
  for (int i = 0; i < pairs; ++i) {
    std::complex<double> product = std::complex<double>(query[i], query[pairs + i]) *
                                   std::complex<double>(key[i], -key[pairs + i]);
    const std::complex<double> turn = std::polar<double>(1, shape.rotary->frequency(i));
    for (double& logit : logits) {
      logit += shape.score_scale * product.real();
      product *= turn;
    }
  }
  const double highest = std::ranges::max(logits);
  double total = 0;
  double area = 0;
  for (int distance = 0; distance < kPositions; ++distance) {
    const double weight = std::exp(logits[distance] - highest);
    total += weight;
    area += weight * (distance + 1) / kPositions;
  }
  return area / total;
}

}  // namespace

Calibration calibrate(Engine& engine, std::span<const int> tokens) {
  Calibration calibration{.tokens = {tokens.begin(), tokens.end()}};
  const int total = std::min(static_cast<int>(tokens.size()), engine.config().max_positions);
  const int layers = static_cast<int>(engine.config().layers.size());
  calibration.queries.resize(layers);
  calibration.reach.resize(layers);

  Sequence sequence =
      engine.start({.recent_queries = kCalibrationBlock, .keeps_hidden = true}, nullptr, total);
  for (int first = 0; first < total; first += kCalibrationBlock) {
    const int count = std::min(kCalibrationBlock, total - first);
    const Feed feed{&sequence, tokens.subspan(first, count)};
    engine.feed({&feed, 1});
    const std::vector<LayerView> views = sequence.views();
    engine.backend().for_each(layers, [&](int layer) {
      add_queries(views[layer], count, total, calibration.queries[layer]);
    });
  }
  for (const LayerView& layer : sequence.views()) {
    const int group = layer.shape().group();
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      const std::vector<float> key = mean_key(layer, head);
      double sum = 0;
      for (const QueryCentre& centre :
           std::span(calibration.queries[layer.index]).subspan(head * group, group))
        sum += reach_of(layer.shape(), centre.mean, key);
      calibration.reach[layer.index].push_back(static_cast<float>(sum / group));
    }
  }
  return calibration;
}

}  // namespace kvstress
