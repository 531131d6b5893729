#include "evaluator/run/repeats.h"

#include <algorithm>
#include <map>

#include "common/lists.h"

namespace kvstress {
namespace {

using RepeatRecords = std::span<const SampleRecord>;

// Rounded up, so that it is 0 only if it is 0 in every repeat.
std::optional<int64_t> mean_count(RepeatRecords records,
                                  std::optional<int64_t> SampleRecord::*count) {
  if (!(records[0].*count)) return std::nullopt;
  int64_t sum = 0;
  for (const SampleRecord& record : records) sum += (record.*count).value_or(0);
  return (sum + std::ssize(records) - 1) / std::ssize(records);
}

double mean_over(RepeatRecords records, const auto& figure) {
  double sum = 0;
  for (const SampleRecord& record : records) sum += figure(record);
  return sum / static_cast<double>(records.size());
}

void join_caches(RepeatRecords records, CacheUse& use) {
  for (const SampleRecord& record : records) {
    use.peak_bytes = std::max(use.peak_bytes, record.cache.value().peak_bytes);
    use.policy_bytes = std::max(use.policy_bytes, record.cache->policy_bytes);
  }
  for (const auto mean : {&CacheUse::mean_bytes, &CacheUse::mean_policy_bytes})
    use.*mean = mean_over(records, [&](const SampleRecord& one) { return (*one.cache).*mean; });
  if (!use.read_bytes) return;
  use.read_bytes =
      mean_over(records, [](const SampleRecord& one) { return one.cache->read_bytes.value(); });
}

void join_survivals(RepeatRecords records, NeedleSurvival& survival) {
  for (const auto share : {&NeedleSurvival::answer, &NeedleSurvival::weakest_answer,
                           &NeedleSurvival::statement, &NeedleSurvival::statement_at_end}) {
    survival.*share = mean_over(
        records, [&](const SampleRecord& one) { return one.needle_survival.value().*share; });
  }
}

SampleRecord joined(RepeatRecords records, std::span<const MetricDescription> metrics) {
  SampleRecord all = records[0];
  for (const auto count :
       {&SampleRecord::evicted, &SampleRecord::evicted_by_ties, &SampleRecord::quantised,
        &SampleRecord::skipped, &SampleRecord::encoded}) {
    all.*count = mean_count(records, count);
  }
  if (all.cache) join_caches(records, *all.cache);
  if (all.needle_survival) join_survivals(records, *all.needle_survival);
  if (std::ranges::any_of(
          records, [](const auto& one) { return one.answer_logprob_left_out.has_value(); })) {
    all.answer_logprob_left_out = mean_over(
        records, [](const SampleRecord& one) { return one.answer_logprob_left_out.value_or(0); });
  }
  for (const SampleRecord& record : records) {
    all.repeats.push_back(record.replies()[0]);
    if (record.hit_cap) all.settled = record.settled && (all.settled || !all.hit_cap);
    all.hit_cap |= record.hit_cap;
    all.answered_before_compression &= record.answered_before_compression;
    if (!all.parting) all.parting = record.parting;
    add_all_new(all.warnings, record.warnings);
  }
  all.scores.clear();
  for (const MetricDescription& metric : metrics) {
    if (auto mean = mean_score(all.repeats, metric.name, metric.is_bounded(), records.size()))
      all.scores.push_back(std::move(*mean));
  }
  return all;
}

}  // namespace

std::vector<Answer> join_repeats(std::vector<Answer> answers, const TaskSet& set) {
  if (set.sampling.repeats == 1) return answers;
  std::ranges::stable_sort(answers, {}, &Answer::repeat);
  std::map<CellKey, std::vector<SampleRecord>> by_cell;
  for (const Answer& answer : answers) by_cell[answer.record.cell].push_back(answer.record);
  std::erase_if(answers, [&](const Answer& answer) {
    return answer.repeat > 0 || std::ssize(by_cell[answer.record.cell]) < set.sampling.repeats;
  });
  for (Answer& answer : answers) answer.record = joined(by_cell[answer.record.cell], set.metrics);
  return answers;
}

}  // namespace kvstress
