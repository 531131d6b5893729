#include "evaluator/tools/analyze/summary.h"

#include <algorithm>
#include <numeric>

#include "evaluator/statistics/distributions.h"

namespace kvstress {
namespace {

template <typename Values>
double mean_of(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// The interval is cut off where the figure's range ends.
Mean passage_mean(const PassageValues& values, double least = 0, double most = kInfinity) {
  if (values.empty()) return std::nullopt;
  const Interval mean = student_mean(values);
  const auto n = static_cast<int>(values.size());
  if (n == 1) return PassageMean{.value = mean.value, .n = n};
  return PassageMean{mean.value, std::max(mean.low, least), std::min(mean.high, most), n};
}

MlpFigures<Mean> mlp_means(const std::vector<std::vector<MlpMeans>>& passages, size_t first,
                           size_t end) {
  const auto values = [&](double MlpMeans::*figure) {
    PassageValues means;
    for (const std::vector<MlpMeans>& layers : passages) {
      double sum = 0;
      for (size_t layer = first; layer < end; ++layer) sum += layers[layer].*figure;
      means.push_back(sum / static_cast<double>(end - first));
    }
    return means;
  };
  return {
      passage_mean(values(&MlpMeans::cosine), -1, 1), passage_mean(values(&MlpMeans::input_length)),
      passage_mean(values(&MlpMeans::mlp_length)), passage_mean(values(&MlpMeans::output_length))};
}

}  // namespace

// A random S1 of the same size holds each token of S2 with a chance of |S1| / t. So the chance
// level is the pivotal share, over the heads that have a ratio.
void PersistenceSummary::Figures::add(std::span<const PivotalSets> sets, int half_length) {
  std::vector<double> shares;
  std::vector<double> ratios;
  std::vector<double> chances;
  for (const PivotalSets& head : sets) {
    shares.push_back(static_cast<double>(head.early) / half_length);
    if (head.late == 0) continue;
    ratios.push_back(static_cast<double>(head.both) / head.late);
    chances.push_back(shares.back());
  }
  heads += static_cast<int>(sets.size());
  heads_left_out += static_cast<int>(sets.size() - ratios.size());
  pivotal_share.push_back(mean_of(shares));
  if (ratios.empty()) return;
  ratio.push_back(mean_of(ratios));
  chance.push_back(mean_of(chances));
  excess.push_back(ratio.back() - chance.back());
}

PersistenceFigures PersistenceSummary::Figures::means() const {
  return {passage_mean(ratio, 0, 1),
          passage_mean(pivotal_share, 0, 1),
          passage_mean(chance, 0, 1),
          passage_mean(excess, -1, 1),
          heads,
          heads_left_out};
}

void PersistenceSummary::add(const FullPass& reading, int length) {
  if (variants_.empty()) {
    for (const HeadKind heads : {HeadKind::kQuery, HeadKind::kKv}) {
      if (heads == HeadKind::kKv && reading.layers[0].kv_heads.empty()) continue;
      for (const PivotThreshold threshold : kPivotThresholds) {
        variants_.push_back({threshold, heads, std::vector<Figures>(reading.layers.size())});
      }
    }
  }
  for (Variant& variant : variants_) {
    std::vector<PivotalSets> all;
    for (size_t index = 0; index < reading.layers.size(); ++index) {
      const LayerActivations& layer = reading.layers[index];
      const std::vector<PivotTally>& heads =
          variant.heads == HeadKind::kKv ? layer.kv_heads : layer.query_heads;
      for (const PivotTally& head : heads) all.push_back(head.sets(variant.threshold));
      variant.layers[index].add(std::span(all).last(heads.size()), length / 2);
    }
    variant.all_layers.add(all, length / 2);
  }
}

std::vector<Persistence> PersistenceSummary::means() const {
  std::vector<Persistence> all;
  for (const Variant& variant : variants_) {
    all.push_back({variant.threshold, variant.heads, {variant.all_layers.means()}});
    for (const Figures& layer : variant.layers) all.back().figures.layers.push_back(layer.means());
  }
  return all;
}

void MlpSummary::add(const FullPass& reading) {
  passages_.emplace_back();
  for (const LayerActivations& layer : reading.layers) passages_.back().push_back(layer.mlp);
}

ByLayer<MlpFigures<Mean>> MlpSummary::means() const {
  const size_t layers = passages_.at(0).size();
  ByLayer<MlpFigures<Mean>> figures{mlp_means(passages_, 0, layers)};
  for (size_t layer = 0; layer < layers; ++layer)
    figures.layers.push_back(mlp_means(passages_, layer, layer + 1));
  return figures;
}

void ErrorSummary::Stretch::add(const PolicyErrors& errors) {
  const auto mean = [&](std::span<const float> by_position) {
    return mean_of(by_position.first(end).subspan(first));
  };
  const auto add_layers = [&](const std::vector<std::vector<float>>& layers,
                              std::vector<PassageValues>& by_layer, PassageValues& overall) {
    by_layer.resize(layers.size());
    std::vector<double> means;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      means.push_back(mean(layers[layer]));
      by_layer[layer].push_back(means.back());
    }
    overall.push_back(mean_of(means));
  };
  divergence.push_back(mean(errors.divergence));
  same_top.push_back(mean(errors.same_top));
  add_layers(errors.total, total_by_layer, total);
  add_layers(errors.own, own_by_layer, own);
}

StretchErrors ErrorSummary::Stretch::means() const {
  return {first,
          end - 1,
          passage_mean(divergence),
          passage_mean(same_top, 0, 1),
          passage_mean(total),
          passage_mean(own)};
}

void ErrorSummary::add(const PolicyErrors& errors) {
  if (bins_.empty()) {
    const int length = static_cast<int>(errors.divergence.size());
    whole_ = {first_position_, length};
    for (int first = 0; first < length; first += bin_) {
      bins_.push_back({first, std::min(first + bin_, length)});
    }
  }
  whole_.add(errors);
  for (Stretch& bin : bins_) bin.add(errors);
}

CellErrors ErrorSummary::means() const {
  CellErrors errors{.overall = whole_.means()};
  for (const Stretch& bin : bins_) errors.positions.push_back(bin.means());
  for (size_t layer = 0; layer < whole_.total_by_layer.size(); ++layer) {
    LayerErrors& figures = errors.layers.emplace_back(LayerErrors{
        passage_mean(whole_.total_by_layer[layer]), passage_mean(whole_.own_by_layer[layer])});
    for (const Stretch& bin : bins_) {
      figures.error_by_position.push_back(mean_of(bin.total_by_layer[layer]));
      figures.own_error_by_position.push_back(mean_of(bin.own_by_layer[layer]));
    }
  }
  return errors;
}

}  // namespace kvstress
