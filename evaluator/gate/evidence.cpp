#include "evaluator/gate/evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/text.h"
#include "evaluator/plan/workload.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

constexpr double kMinProbeReference = 0.5;

struct IdleWording {
  const char* of_cell;
  const char* of_samples;
};

// In the order of Idle.
constexpr std::array kIdleWordings = {
    IdleWording{"its budget never took effect: nothing was evicted", "nothing was evicted"},
    IdleWording{"its budget never took effect: every query read everything", "everything was read"},
    IdleWording{"its budget never took effect: nothing was encoded", "nothing was encoded"},
    IdleWording{"its number type never took effect", "nothing was quantised"},
    IdleWording{"every answer came before the cache was compressed",
                "the answer came before the cache was compressed"},
    IdleWording{"every token that the metric scores came before the cache was compressed",
                "the scored tokens came before the cache was compressed"},
    IdleWording{"the two servers never differed in a token or a log-probability",
                "the two servers gave the same tokens and log-probabilities"},
    IdleWording{"both sides have the same uncompressed cache", "both sides have the same cache"},
    IdleWording{"each `full` was graded against its own reply, and not the other's",
                "`full` was graded against its own reply"},
};

const IdleWording& wording_of(Idle cause) { return kIdleWordings.at(static_cast<size_t>(cause)); }

std::string_view slice_of(std::string_view metric) {
  return metric.substr(std::min(metric.find('@'), metric.size()));
}

// Up to the first compression a cell has the very bits of `full`, and afterwards it has not.
bool has_logprobs_of(const SampleRecord& full, const SampleRecord& own, std::string_view slice) {
  return own.loglikelihoods == full.loglikelihoods &&
         std::ranges::all_of(own.scores, [&](const Score& score) {
           const Score* other = full.find_score(score.metric);
           return slice_of(score.metric) != slice || (other != nullptr && *other == score);
         });
}

std::optional<Idle> idle_sample(const SampleRecord& own, const SampleRecord* full,
                                const MetricDescription& metric) {
  if (const std::optional<Idle> cause = idle_cache(own)) return cause;
  const bool is_of_answer = own.evicted && metric.name == kAnswerLogprob;
  if (own.answered_before_compression && !is_of_answer) return Idle::kAnsweredBefore;
  if (full == nullptr) return std::nullopt;
  if (own.cell.policy == own.reference && metric.is_graded && metric.name != kAnswerLogprob) {
    return Idle::kOwnReply;
  }
  if (!own.evicted) {
    // A log-probability that has been rounded to 0 would hide a difference.
    const bool is_precise =
        own.forced_shift || (own.reply_logprob.value_or(0) != 0 && full->reply_logprob);
    const std::optional<ServerShifts> shifts = server_shifts(own, *full, metric);
    const bool is_same = shifts ? shifts->are_none() : has_same_reply(own, *full);
    return is_precise && is_same ? std::optional(Idle::kSameLogprob) : std::nullopt;
  }
  if (own.cell.is_full() && own.cache && full->cache &&
      own.cache->number_type == full->cache->number_type) {
    return Idle::kNoCompression;
  }
  const Score* of_full = full->find_score(metric.name);
  const bool is_unchanged = is_of_answer
                                ? of_full != nullptr && *of_full == *own.find_score(metric.name)
                                : !own.output && has_logprobs_of(*full, own, slice_of(metric.name));
  return is_unchanged ? std::optional(Idle::kScoredBefore) : std::nullopt;
}

// Repeats in which nothing was compressed would dilute the others, as such samples would. Nothing,
// if there are none.
std::optional<ScorePair> pair_of_active_repeats(const SampleSides& sample,
                                                const MetricDescription& metric) {
  const std::vector<RepeatedReply>& repeats = sample.own.repeats;
  if (std::ranges::none_of(repeats, &RepeatedReply::is_idle)) return std::nullopt;
  const std::vector<RepeatedReply> references = sample.reference.replies();
  std::vector<RepeatedReply> own;
  std::vector<RepeatedReply> paired;
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat) {
    if (repeats[repeat].is_idle) continue;
    own.push_back(repeats[repeat]);
    paired.push_back(references[repeat % references.size()]);
  }
  const auto score = mean_score(own, metric.name, metric.is_bounded(), repeats.size());
  const auto reference = mean_score(paired, metric.name, metric.is_bounded(), repeats.size());
  if (!score || !reference) return std::nullopt;
  const double left_out = sample.own.answer_logprob_left_out.value_or(0) -
                          sample.reference.answer_logprob_left_out.value_or(0);
  return pair_of(metric, {score->value, score->weight}, {reference->value, reference->weight},
                 left_out * static_cast<double>(own.size()) / static_cast<double>(repeats.size()),
                 sample.own.cell.budget.has_value());
}

bool shows_compression(const SampleRecord& own, const SampleRecord* full) {
  if (own.evicted) return true;
  if (full == nullptr) return false;
  return !has_same_reply(own, *full) ||
         (own.cache && full->cache && own.cache->peak_bytes < full->cache->peak_bytes);
}

std::optional<std::string> why_incomparable(const SampleRecord& own, const SampleRecord& reference,
                                            const MetricDescription& metric) {
  if (own.prompt_sha256.empty() || own.prompt_sha256 != reference.prompt_sha256) {
    return fmt::format(
        "sample {} has another prompt in the reference: the seed, data, wording or tokenizer "
        "differs",
        own.sample);
  }
  if (own.expected != reference.expected) {
    return fmt::format("sample {} has another right answer in the reference", own.sample);
  }
  const bool has_own = own.find_score(metric.name) != nullptr;
  if (has_own == (reference.find_score(metric.name) != nullptr)) return std::nullopt;
  return fmt::format("{} lacks {} for sample {}", has_own ? "the reference" : "the cell",
                     metric.name, own.sample);
}

std::optional<std::string> why_at_chance(std::string_view name, const MetricDescription& metric,
                                         std::span<const WeightedValue> scores, double chance,
                                         Outlook outlook) {
  if (chance == 0) return std::nullopt;
  const Interval score = estimate(metric.kind, scores);
  if ((outlook == Outlook::kAtBest ? score.high : score.low) > chance) return std::nullopt;
  return fmt::format(
      "{} has {} {:.4f} [{:.4f}, {:.4f}], which is not shown to be above the {:.4f} that guessing "
      "scores, so there may be nothing to lose",
      name, metric.name, score.value, score.low, score.high, chance);
}

std::optional<std::string> why_no_room(std::string_view name, const MetricDescription& metric,
                                       double score, double max_drop) {
  if ((metric.higher_is_better ? score : 1 - score) > max_drop + kRoundingSlack) return {};
  return fmt::format("{} has {} {:.4f}, which leaves no room to get worse by more than {:g}", name,
                     metric.name, score, max_drop);
}

}  // namespace

std::vector<WeightedValue> PairedSamples::reference_scores() const {
  return side_of(pairs, &ScorePair::reference);
}

std::optional<Idle> idle_cache(const SampleRecord& record) {
  if (record.is_budget_idle()) {
    return record.skipped   ? Idle::kNothingSkipped
           : record.encoded ? Idle::kNothingEncoded
                            : Idle::kNothingEvicted;
  }
  return record.quantised == 0 ? std::optional(Idle::kNothingQuantised) : std::nullopt;
}

std::string describe_idle_cell(Idle cause) {
  return fmt::format("{}, so compression was not tested", wording_of(cause).of_cell);
}

Evidence::Evidence(const TaskDescription& task, const MetricDescription& metric, Subject subject)
    : task_(&task),
      metric_(&metric),
      accuracy_(metric.is_accuracy() ? &metric : task.metrics.data()),
      subject_(subject),
      chance_among_candidates_(is_probe(task.name) ? make_task(task.name)->chance() : 0) {
  if (!accuracy_->is_accuracy()) accuracy_ = nullptr;
}

void Evidence::add(const SampleSides& sample) {
  if (!mismatch_) mismatch_ = why_incomparable(sample.own, sample.reference, *metric_);
  if (mismatch_ || sample.own.find_score(metric_->name) == nullptr) return;
  ++samples_;
  if (!prompts_.insert(sample.own.prompt_sha256).second) return;

  const ScorePair pair = pair_of(*metric_, sample.own, sample.reference);
  distinct_.samples.push_back(sample.own.sample);
  distinct_.pairs.push_back(pair);
  servers_.add(sample.own, sample.own_full, *metric_);
  const std::optional<Idle> idle = subject_ == Subject::kCompression
                                       ? idle_sample(sample.own, sample.own_full, *metric_)
                                       : std::nullopt;
  if (!idle) {
    const std::optional<ScorePair> active = pair_of_active_repeats(sample, *metric_);
    // Against a baseline, the idle repeats may have changed too.
    has_idle_change_ |= active && &sample.reference != sample.own_full;
    return count(sample, active.value_or(pair));
  }
  ++idle_[*idle];
  has_idle_change_ |= change_of(*metric_, pair) != Change::kSame;
}

void Evidence::count(const SampleSides& sample, const ScorePair& pair) {
  counted_.samples.push_back(sample.own.sample);
  counted_.pairs.push_back(pair);
  shows_compression_ |= shows_compression(sample.own, sample.own_full);
  is_from_server_ |= sample.own.from_server;
  has_full_ |= sample.own_full != nullptr;
  guessing_.add(sample.reference);
  if (accuracy_ == nullptr || sample.reference_full == nullptr) return;
  if (const Score* score = sample.reference_full->find_score(accuracy_->name)) {
    full_accuracies_.push_back({score->value, score->weight});
  }
}

double Evidence::chance() const {
  return std::max(guessing_.score().value_or(0), chance_among_candidates_);
}

std::vector<const PairedSamples*> Evidence::sets_to_judge() const {
  if (counted_.pairs.empty()) return {&distinct_};
  if (has_idle_change_) return {&counted_, &distinct_};
  return {&counted_};
}

std::optional<std::string> Evidence::uncounted() const {
  std::vector<std::string> causes;
  if (const size_t repeats = samples_ - distinct_.pairs.size(); repeats > 0) {
    causes.push_back(fmt::format("on {}, the prompt repeats an earlier one", repeats));
  }
  for (const auto& [cause, samples] : idle_) {
    causes.push_back(fmt::format("on {}, {}", samples, wording_of(cause).of_samples));
  }
  if (causes.empty()) return std::nullopt;
  return fmt::format("the samples that count are {} of {} ({})", counted_.pairs.size(), samples_,
                     join(causes, "; "));
}

std::optional<std::string> Evidence::why_no_pass(const Limits& limits) const {
  if (mismatch_) return mismatch_;
  if (auto reason = why_untested()) return reason;
  std::optional<std::string> reason = why_nothing_to_lose(limits);
  if (!reason) reason = why_reference_cannot_drop(counted_, limits, "`full`");
  // The score of the few that are left says little about `full`.
  return reason && !counts_most() ? uncounted() : reason;
}

std::optional<std::string> Evidence::why_untested() const {
  if (samples_ == 0) return "no sample has " + metric_->name;
  if (counted_.pairs.empty()) {
    return idle_.size() == 1 ? describe_idle_cell(idle_.begin()->first) : uncounted();
  }
  if (auto reason = servers_.why_bound_is_loose()) return reason;
  if (subject_ == Subject::kReference) return std::nullopt;
  if (servers_.knows_noise()) return servers_.why_not_beyond_noise();
  if (shows_compression_) return std::nullopt;
  if (!has_full_) return "it has no `full` of its own, so nothing shows that it compresses";
  if (is_from_server_) return describe_idle_cell(Idle::kSameLogprob);
  return "nothing shows that a cache was compressed: no reply differs from that of `full`, and no "
         "smaller `bytes` are declared";
}

std::optional<std::string> Evidence::why_nothing_to_lose(const Limits& limits,
                                                         Outlook outlook) const {
  if (full_accuracies_.empty()) return std::nullopt;
  const double score = outlook == Outlook::kAtBest
                           ? estimate(accuracy_->kind, full_accuracies_).high
                           : weighted_mean(full_accuracies_);
  if (accuracy_ == metric_) {
    if (auto reason = why_no_room("`full`", *metric_, score, *limits.max_drop)) return reason;
  }
  const double least = limits.min_reference.value_or(task_->is_probe ? kMinProbeReference : 0);
  if (score + kRoundingSlack < least) {
    return fmt::format(
        "`full` has {} {:.4f}, below the least reference of {:g}: it is too weak to show what "
        "compression loses",
        accuracy_->name, score, least);
  }
  return why_at_chance("`full`", *accuracy_, full_accuracies_, chance(), outlook);
}

bool Evidence::has_room_to_drop(const Limits& limits) const {
  return !metric_->is_bounded() ||
         !why_no_room("", *metric_, weighted_mean(distinct_.reference_scores()), *limits.max_drop);
}

std::optional<std::string> Evidence::why_reference_cannot_drop(const PairedSamples& samples,
                                                               const Limits& limits,
                                                               std::string_view name) const {
  if (!metric_->is_bounded()) return std::nullopt;
  const double score = weighted_mean(samples.reference_scores());
  if (auto reason = why_no_room(name, *metric_, score, *limits.max_drop)) return reason;
  if (!metric_->is_accuracy() || score - chance() > *limits.max_drop) return std::nullopt;
  return fmt::format(
      "{} has {} {:.4f}, which is within the limit of the {:.4f} that guessing scores", name,
      metric_->name, score, chance());
}

}  // namespace kvstress
