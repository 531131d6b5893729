#include "evaluator/statistics/units.h"

#include <algorithm>
#include <unordered_map>

#include "common/rng.h"

namespace kvstress {
namespace {

// The units give the same value but for rounding, and a score must equal lm-eval's to the bit.
Interval around(double value, const Interval& of_units) {
  return {value, std::min(of_units.low, value), std::max(of_units.high, value)};
}

}  // namespace

PromptId prompt_id(const SampleRecord& record) {
  const std::string& digest = record.prompt_sha256;
  return Rng(0).derive(digest.empty() ? std::to_string(record.sample) : digest).next();
}

std::vector<WeightedValue> units_of(MetricKind kind, std::span<const WeightedValue> scores,
                                    std::span<const PromptId> prompts) {
  // A bounded score is a mean over its weight, and any other is a sum.
  const bool is_mean = kind == MetricKind::kBoundedMean;
  std::unordered_map<PromptId, size_t> places;
  std::vector<WeightedValue> units;
  for (size_t i = 0; i < scores.size(); ++i) {
    const auto [place, is_new] = places.emplace(prompts[i], units.size());
    if (is_new) units.push_back({.weight = 0});
    units[place->second].value += scores[i].value * (is_mean ? scores[i].weight : 1);
    units[place->second].weight += scores[i].weight;
  }
  if (units.size() == scores.size()) return {scores.begin(), scores.end()};
  for (WeightedValue& unit : units) unit.value /= is_mean ? unit.weight : 1;
  return units;
}

std::vector<ScorePair> units_of(MetricKind kind, std::span<const ScorePair> pairs,
                                std::span<const PromptId> prompts) {
  const auto units_of_side = [&](WeightedValue ScorePair::*side) {
    return units_of(kind, side_of(pairs, side), prompts);
  };
  const std::vector<WeightedValue> own = units_of_side(&ScorePair::score);
  const std::vector<WeightedValue> reference = units_of_side(&ScorePair::reference);
  std::vector<ScorePair> units(own.size());
  for (size_t i = 0; i < units.size(); ++i) units[i] = {own[i], reference[i], pairs[0].unseen_loss};
  return units;
}

Interval estimate(const MetricDescription& metric, std::span<const WeightedValue> scores,
                  std::span<const PromptId> prompts) {
  const Interval of_samples = estimate(metric, scores);
  const std::vector<WeightedValue> units = units_of(metric.kind, scores, prompts);
  return units.size() == scores.size() ? of_samples
                                       : around(of_samples.value, estimate(metric, units));
}

std::optional<double> standard_error(MetricKind kind, std::span<const WeightedValue> scores,
                                     std::span<const PromptId> prompts) {
  const std::optional<double> of_samples = standard_error(kind, scores);
  const std::vector<WeightedValue> units = units_of(kind, scores, prompts);
  if (!of_samples || units.size() == scores.size()) return of_samples;
  if (units.size() == 1) return std::nullopt;
  // The clustered standard error: a unit's residual is the sum of its samples'.
  const double mean = weighted_mean(scores);
  const double mean_weight =
      scores[0].weight * static_cast<double>(scores.size()) / static_cast<double>(units.size());
  std::vector<double> residuals;
  residuals.reserve(units.size());
  for (const auto& [value, weight] : units) {
    residuals.push_back((value - mean) * weight / mean_weight);
  }
  return standard_error_of(residuals);
}

PairedDifference compare(const MetricDescription& metric, std::span<const ScorePair> pairs,
                         std::span<const PromptId> prompts) {
  PairedDifference paired = compare(metric, pairs);
  const std::vector<ScorePair> units = units_of(metric.kind, pairs, prompts);
  if (units.size() == pairs.size()) return paired;
  const PairedDifference of_units = compare(metric, units);
  paired.difference = around(paired.difference.value, of_units.difference);
  if (paired.mcnemar_p) paired.mcnemar_p = mcnemar_p(of_units.lost, of_units.gained);
  return paired;
}

}  // namespace kvstress
