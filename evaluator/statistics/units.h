// Samples with one prompt say no more than one of them does. So in every interval they are one
// unit, which weighs what they weigh together. Values and counts stay those of all the samples.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "evaluator/statistics/estimates.h"

namespace kvstress {

// Equal for records with one prompt_sha256, in an eighth of its room. Without one, the sample
// stands alone.
using PromptId = uint64_t;
PromptId prompt_id(const SampleRecord& record);

// In each function, `prompts` has an item for each score or pair.

// One for each prompt, in the order of their first samples.
std::vector<WeightedValue> units_of(MetricKind kind, std::span<const WeightedValue> scores,
                                    std::span<const PromptId> prompts);
std::vector<ScorePair> units_of(MetricKind kind, std::span<const ScorePair> pairs,
                                std::span<const PromptId> prompts);

// As those of estimates.h, whose very bits they give if no prompt is repeated.
Interval estimate(const MetricDescription& metric, std::span<const WeightedValue> scores,
                  std::span<const PromptId> prompts);
std::optional<double> standard_error(MetricKind kind, std::span<const WeightedValue> scores,
                                     std::span<const PromptId> prompts);
PairedDifference compare(const MetricDescription& metric, std::span<const ScorePair> pairs,
                         std::span<const PromptId> prompts);

}  // namespace kvstress
