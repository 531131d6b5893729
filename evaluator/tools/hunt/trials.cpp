#include "evaluator/tools/hunt/trials.h"

#include <cmath>

#include "common/error.h"
#include "records/run_files.h"
#include "tasks/registry.h"

namespace kvstress {

HuntTrial trial_of(const SampleRecord& full, const SampleRecord& own) {
  constexpr double kTellingNats = 2;
  HuntTrial trial{full.find_score("exact_match")->value, own.find_score("exact_match")->value};
  const Score* of_full = full.find_score(kAnswerLogprob);
  const Score* of_cell = own.find_score(kAnswerLogprob);
  if (of_full != nullptr && of_cell != nullptr) {
    const double fall = of_full->value - of_cell->value - own.answer_logprob_left_out.value_or(0);
    trial.strain += 0.75 * (1 - std::exp(-std::max(0.0, fall) / kTellingNats));
  }
  if (own.needle_survival) trial.strain += 0.25 * (1 - own.needle_survival->answer);
  trial.depth = own.depth;
  trial.is_idle = std::ranges::all_of(own.replies(), &RepeatedReply::is_idle);
  return trial;
}

CellKey cell_in(const ProbeFamily& family, CellKey cell) {
  cell.task = family.spec();
  cell.length = family.length;
  return cell;
}

TrialJournal::TrialJournal(const std::filesystem::path& file, const Plan& plan, Runner& runner)
    : plan_(plan), runner_(runner) {
  const auto keep = [&](const SampleRecord& record, LinePlace /*place*/) {
    records_[{record.cell, record.sample}] = record;
  };
  journal_.emplace(file, scan_journal(file, keep));
}

std::vector<HuntTrial> TrialJournal::run(const CellKey& cell, const ProbeFamily& family, int first,
                                         int count, const std::function<void()>& tick) {
  const CellKey own = cell_in(family, cell);
  PlannedSet planned{own.task, own.length, first + count, {own.full(), own}};
  for (int sample = first; sample < first + count; ++sample) {
    if (!records_.contains({own, sample}) || !records_.contains({own.full(), sample}))
      planned.only.push_back(sample);
  }
  if (!planned.only.empty()) {
    // Each family has samples of its own, and none has those of the run's seed, which confirm.
    const uint64_t seed = Rng(plan_.manifest().config.seed).derive(own.task).next();
    const std::unique_ptr<Task> task = make_task(own.task);
    std::optional<TaskSet> set;
    try {
      // Room for more samples than these, so that one which fits here fits when it is confirmed.
      set = plan_.workload().make_set(own.task, *task, own.length,
                                      first + count + 2 * kConfirmationSamples, seed);
      runner_.cost({*set, planned}, {first, set->samples->sample(first), {0, 1}});
    } catch (const Error&) {
      return {};  // It is too long for this length, or for the endpoint's route.
    }
    const RecordIndex none{Manifest()};
    const auto keep = [&](std::span<Answer> answers) {
      for (const Answer& answer : answers) {
        if (records_.try_emplace({answer.record.cell, answer.record.sample}, answer.record).second)
          journal_->append(record_to_json(answer.record) + '\n');
      }
    };
    PendingSamples(*set, planned, none).answer(runner_, keep, tick);
  }
  std::vector<HuntTrial> trials(count);
  for (int index = 0; index < count; ++index)
    trials[index] =
        trial_of(records_.at({own.full(), first + index}), records_.at({own, first + index}));
  return trials;
}

}  // namespace kvstress
