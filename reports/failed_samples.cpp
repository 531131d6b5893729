#include "reports/failed_samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kvstress {
namespace {

// What the cell's value would be if this were its only sample.
std::optional<double> value_alone(const SampleRecord* record, const MetricDescription& metric) {
  const Score* score = record == nullptr ? nullptr : record->find_score(metric.name);
  if (score == nullptr) return std::nullopt;
  if (metric.is_bounded()) return score->value;
  const double ratio = score->value / score->weight;
  if (metric.kind == MetricKind::kPerplexity) return std::exp(-ratio);
  return metric.kind == MetricKind::kBitsPerByte ? -ratio / std::numbers::ln2 : ratio;
}

double loss_of(const FailedSample& sample, const MetricDescription& metric) {
  // Two infinite perplexities have no difference.
  if (!sample.value_of_reference || sample.value == *sample.value_of_reference) return 0;
  return (*sample.value_of_reference - sample.value) * (metric.higher_is_better ? 1 : -1);
}

std::optional<FailureGroup> group_of(const FailedSample& sample, const MetricDescription& metric) {
  if (loss_of(sample, metric) > 0) return FailureGroup::kLost;
  if (metric.is_bounded() && sample.value != (metric.higher_is_better ? 1 : 0))
    return FailureGroup::kWrong;
  return sample.own->parting ? std::optional(FailureGroup::kParted) : std::nullopt;
}

}  // namespace

std::map<CellKey, std::vector<FailedSample>> failed_samples(const StoredRun& run) {
  std::map<CellKey, std::map<int, const SampleRecord*>> records;
  for (const SampleRecord& record : run.records) records[record.cell][record.sample] = &record;

  std::map<CellKey, std::vector<FailedSample>> failed;
  for (const Cell& cell : run.report.cells) {
    const MetricDescription& metric = run.report.task(cell.key.task).metrics[0];
    const std::map<int, const SampleRecord*>& of_reference = records[cell.reference_key()];
    std::vector<FailedSample>& samples = failed[cell.key];
    for (const auto& [index, record] : records[cell.key]) {
      const std::optional<double> value = value_alone(record, metric);
      if (!value) continue;
      FailedSample sample{.own = record, .value = *value};
      if (!cell.is_reference() && of_reference.contains(index))
        sample.reference = of_reference.at(index);
      sample.value_of_reference = value_alone(sample.reference, metric);
      const std::optional<FailureGroup> group = group_of(sample, metric);
      if (!group) continue;
      sample.group = *group;
      samples.push_back(sample);
    }
    const MetricDescription divergence{kKlDivergence, MetricKind::kRatio};
    std::ranges::stable_sort(samples, {}, [&](const FailedSample& sample) {
      return std::tuple(sample.group, -loss_of(sample, metric),
                        -value_alone(sample.own, divergence).value_or(0),
                        sample.own->parting ? sample.own->parting->token : INT32_MAX);
    });
  }
  return failed;
}

int telling_repeat(const SampleRecord& record, const SampleRecord* full,
                   const std::string& metric) {
  const auto standing = [&](size_t repeat) {
    const double own = record.repeats[repeat].score(metric);
    const bool is_paired = full != nullptr && repeat < full->repeats.size();
    return std::pair(is_paired ? own - full->repeats[repeat].score(metric) : 0, own);
  };
  int best = 0;
  for (int repeat = 1; repeat < std::ssize(record.repeats); ++repeat) {
    if (standing(repeat) < standing(best)) best = repeat;
  }
  return best;
}

}  // namespace kvstress
