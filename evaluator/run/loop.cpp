#include "evaluator/run/loop.h"

#include <algorithm>
#include <utility>

#include "evaluator/run/repeats.h"
#include "tasks/metrics/graded.h"
#include "tasks/settled.h"

namespace kvstress {
namespace {

// A lower cap is cut to the answer's size, so a reply that reaches it has had its chance.
constexpr int kLongReplyTokens = 128;

void note_whether_finished(const Sample& sample, const MetricDescription& main_metric,
                           SampleRecord& record) {
  const bool is_long = sample.text.max_new_tokens >= kLongReplyTokens && !main_metric.is_graded;
  if (record.finished || !record.output || (!is_long && !record.thought_tokens)) return;
  const Score* score = record.find_score(main_metric.name);
  record.finished = !is_long || !record.hit_cap || (score != nullptr && score->value == 1);
}

}  // namespace

PendingSamples::PendingSamples(const TaskSet& set, const PlannedSet& planned,
                               const RecordIndex& done)
    : set_(set), planned_(planned), done_(done) {
  const auto add = [&](int sample) {
    const auto is_done = [&](const CellKey& cell) { return done.has(cell, sample); };
    if (!std::ranges::all_of(planned.cells, is_done)) pending_.push_back(sample);
  };
  std::ranges::for_each(planned.only, add);
  if (!planned.only.empty()) return;
  for (int sample = done.shard().index; sample < planned.samples; sample += done.shard().count) {
    add(sample);
  }
}

Job PendingSamples::job(int index) const {
  Job job{index, set_.samples->sample(index)};
  for (int cell = 0; cell < std::ssize(planned_.cells); ++cell) {
    if (!done_.has(planned_.cells[cell], index)) job.cells.push_back(cell);
  }
  const Sample& sample = job.sample;
  std::vector<std::string> expected = sample.text.earlier_answers;
  expected.insert(expected.end(), sample.text.answers.begin(), sample.text.answers.end());
  job.blank = {.sample = index,
               .item = sample.item,
               .shots = sample.shots,
               .depth = sample.depth(),
               .prompt_sha256 = sample.prompt_digest(),
               .prompt_tokens = sample.prompt_tokens(),
               .expected = expected,
               .sampled = set_.sampling.is_on(),
               .warnings = sample.warnings};
  return job;
}

Cost PendingSamples::cost(Runner& runner) const {
  constexpr int64_t kSamplesEstimated = 24;
  const int64_t chosen = std::min<int64_t>(size(), kSamplesEstimated);
  Cost total;
  for (int64_t i = 0; i < chosen; ++i) {
    total += runner.cost({set_, planned_}, job(pending_[i * size() / chosen]));
  }
  return chosen == 0 ? total : total.scaled(size(), chosen);
}

void PendingSamples::answer(Runner& runner, const Sink& sink, const std::function<void()>& tick,
                            bool first_alone) const {
  auto index = pending_.begin();
  auto end = first_alone && size() > 1 ? index + 1 : pending_.end();
  const auto next = [&] { return index == end ? std::nullopt : std::optional(job(*index++)); };
  const auto finish = [&](const Job& finished, std::vector<Answer> answers) {
    for (auto& [record, responses, repeat] : answers) {
      if (set_.grading.decodes) record.scores = set_.samples->score(finished.sample, responses);
      // Thoughts that never ended have left no answer to go on from.
      if (record.hit_cap && record.finished != false && !record.scores.empty())
        record.settled = is_settled(*set_.samples, finished.sample, responses);
      if (set_.grading.is_on()) add_graded_scores(set_.metrics, responses.at(0), record);
      // Predictions do not say whether they met the cap.
      if (record.evicted || record.from_server)
        note_whether_finished(finished.sample, set_.metrics.at(0), record);
    }
    answers = join_repeats(std::move(answers), set_);
    if (!answers.empty()) sink(answers);
  };
  const Jobs jobs{set_, planned_, next, finish, tick};
  runner.run(jobs);
  if (std::exchange(end, pending_.end()) != pending_.end()) runner.run(jobs);
}

}  // namespace kvstress
