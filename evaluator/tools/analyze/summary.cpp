#include "evaluator/tools/analyze/summary.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "common/json.h"
#include "evaluator/statistics/student.h"

namespace kvstress {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

template <typename Values>
double mean_of(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// The mean with Student's interval, cut off where the figure's range ends. One passage has none.
Json mean_to_json(const PassageValues& values, double least, double most) {
  if (values.empty()) return nullptr;
  const Interval mean = student_mean(values);
  Json object;
  object["value"] = mean.value;
  object["low"] = values.size() > 1 ? Json(std::max(mean.low, least)) : Json();
  object["high"] = values.size() > 1 ? Json(std::min(mean.high, most)) : Json();
  object["n"] = values.size();
  return object;
}

Json mlp_to_json(const std::vector<std::vector<MlpMeans>>& passages, size_t first, size_t end) {
  const auto values = [&](double MlpMeans::*figure) {
    PassageValues means;
    for (const std::vector<MlpMeans>& layers : passages) {
      double sum = 0;
      for (size_t layer = first; layer < end; ++layer) sum += layers[layer].*figure;
      means.push_back(sum / static_cast<double>(end - first));
    }
    return means;
  };
  Json object;
  object["cosine"] = mean_to_json(values(&MlpMeans::cosine), -1, 1);
  object["input_length"] = mean_to_json(values(&MlpMeans::input_length), 0, kUnbounded);
  object["mlp_length"] = mean_to_json(values(&MlpMeans::mlp_length), 0, kUnbounded);
  object["output_length"] = mean_to_json(values(&MlpMeans::output_length), 0, kUnbounded);
  return object;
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

Json PersistenceSummary::Figures::to_json() const {
  Json object;
  object["ratio"] = mean_to_json(ratio, 0, 1);
  object["pivotal_share"] = mean_to_json(pivotal_share, 0, 1);
  object["chance"] = mean_to_json(chance, 0, 1);
  object["above_chance"] = mean_to_json(excess, -1, 1);
  object["heads"] = heads;
  object["heads_left_out"] = heads_left_out;
  return object;
}

void PersistenceSummary::add(const FullPass& reading, int length) {
  if (variants_.empty()) {
    for (const bool of_kv_heads : {false, true}) {
      if (of_kv_heads && reading.layers[0].kv_heads.empty()) continue;
      for (const PivotThreshold threshold : kPivotThresholds) {
        variants_.push_back({threshold, of_kv_heads, std::vector<Figures>(reading.layers.size())});
      }
    }
  }
  for (Variant& variant : variants_) {
    std::vector<PivotalSets> all;
    for (size_t index = 0; index < reading.layers.size(); ++index) {
      const LayerActivations& layer = reading.layers[index];
      const std::vector<PivotTally>& heads =
          variant.of_kv_heads ? layer.kv_heads : layer.query_heads;
      for (const PivotTally& head : heads) all.push_back(head.sets(variant.threshold));
      variant.layers[index].add(std::span(all).last(heads.size()), length / 2);
    }
    variant.all_layers.add(all, length / 2);
  }
}

Json PersistenceSummary::to_json() const {
  Json list = Json::array();
  for (const Variant& variant : variants_) {
    Json& object = list.emplace_back();
    object["threshold"] = variant.threshold == PivotThreshold::kHalfLength ? "1/t" : "1/i";
    object["heads"] = variant.of_kv_heads ? "kv" : "query";
    object["all_layers"] = variant.all_layers.to_json();
    for (const Figures& layer : variant.layers) object["layers"].push_back(layer.to_json());
  }
  return list;
}

void MlpSummary::add(const FullPass& reading) {
  passages_.emplace_back();
  for (const LayerActivations& layer : reading.layers) passages_.back().push_back(layer.mlp);
}

Json MlpSummary::to_json() const {
  const size_t layers = passages_.at(0).size();
  Json object;
  object["all_layers"] = mlp_to_json(passages_, 0, layers);
  for (size_t layer = 0; layer < layers; ++layer) {
    object["layers"].push_back(mlp_to_json(passages_, layer, layer + 1));
  }
  return object;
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

Json ErrorSummary::Stretch::to_json() const {
  Json object;
  object["first"] = first;
  object["last"] = end - 1;
  object["kl_divergence"] = mean_to_json(divergence, 0, kUnbounded);
  object["top_token_agreement"] = mean_to_json(same_top, 0, 1);
  object["error"] = mean_to_json(total, 0, kUnbounded);
  object["own_error"] = mean_to_json(own, 0, kUnbounded);
  return object;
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

Json ErrorSummary::to_json() const {
  Json object;
  object["overall"] = whole_.to_json();
  for (const Stretch& bin : bins_) object["positions"].push_back(bin.to_json());
  for (size_t layer = 0; layer < whole_.total_by_layer.size(); ++layer) {
    Json& figures = object["layers"].emplace_back();
    figures["error"] = mean_to_json(whole_.total_by_layer[layer], 0, kUnbounded);
    figures["own_error"] = mean_to_json(whole_.own_by_layer[layer], 0, kUnbounded);
    for (const Stretch& bin : bins_) {
      figures["error_by_position"].push_back(mean_of(bin.total_by_layer[layer]));
      figures["own_error_by_position"].push_back(mean_of(bin.own_by_layer[layer]));
    }
  }
  return object;
}

}  // namespace kvstress
