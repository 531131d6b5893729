#include "evaluator/gate/server_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvstress {
namespace {

constexpr double kLeastShift = 1e-4;  // Above what f32 sums differ by when they are reordered.
// One server may repeat itself a little more closely than two of a kind agree.
constexpr double kNoiseMargin = 1.5;

// With less, the bound was found to miss a third of the divergence.
constexpr int kLeastListedTokens = 20;
constexpr double kLeastListedShare = 0.9;

// A server may answer for given tokens without reading its cache, so those are evidence apart.
std::optional<double> shift_of(const SampleRecord& record, const MetricDescription& metric) {
  const bool is_forced = metric.name == kAnswerLogprob || !record.loglikelihoods.empty();
  return is_forced ? record.forced_shift : record.reply_shift;
}

}  // namespace

bool ServerShifts::are_none() const { return std::max(own, noise) <= kLeastShift; }

bool has_same_reply(const SampleRecord& a, const SampleRecord& b) {
  const bool has_ids = !a.output_ids.empty() && !b.output_ids.empty();
  const bool has_logprobs = a.reply_logprob && b.reply_logprob;
  constexpr double kRounding = 1e-5;  // Of f32 sums, which a server's batches reorder.
  const auto is_near = [](double x, double y) {
    return std::abs(x - y) <= kRounding * std::abs(y);
  };
  // Servers need not draw alike, so only a short greedy reply beside the drawn ones tells.
  if (a.from_server && a.sampled)
    return !has_logprobs || is_near(*a.reply_logprob, *b.reply_logprob);
  return a.output == b.output && (!has_ids || a.output_ids == b.output_ids) &&
         (!has_logprobs || is_near(*a.reply_logprob, *b.reply_logprob)) &&
         std::ranges::equal(a.loglikelihoods, b.loglikelihoods, is_near);
}

std::optional<ServerShifts> server_shifts(const SampleRecord& own, const SampleRecord& full,
                                          const MetricDescription& metric) {
  const std::optional<double> shift = shift_of(own, metric);
  const std::optional<double> noise = shift_of(full, metric);
  if (!shift || !noise) return std::nullopt;
  if (own.cell.policy != own.reference) return ServerShifts{*shift, *noise};
  // Each is the `full` of a run, and was held only against itself. So only servers that repeat
  // themselves can be told apart.
  const Score* answer = own.find_score(kAnswerLogprob);
  const Score* other = full.find_score(kAnswerLogprob);
  const bool differs = metric.name == kAnswerLogprob && answer != nullptr && other != nullptr
                           ? std::abs(answer->value - other->value) > kLeastShift
                           : !has_same_reply(own, full);
  const double larger = std::max(*shift, *noise);
  return ServerShifts{differs && larger <= kLeastShift ? 1.0 : 0.0, larger};
}

void ServerEvidence::add(const SampleRecord& own, const SampleRecord* full,
                         const MetricDescription& metric) {
  if (own.top_lists && metric.name.starts_with(kKlDivergence)) {
    const double weight = own.find_score(metric.name)->weight;
    longest_list_ = std::max(longest_list_, own.top_lists->tokens);
    listed_share_ += weight * own.top_lists->share;
    listed_weight_ += weight;
  }
  if (full == nullptr || !shift_of(own, metric)) return;
  ++samples_;
  if (const std::optional<ServerShifts> shifts = server_shifts(own, *full, metric)) {
    above_noise_ += shifts->own > kNoiseMargin * shifts->noise + kLeastShift;
    below_noise_ += shifts->noise > shifts->own + kLeastShift;
  }
}

// Another `full` is below the noise at least as often as above it. So a bet of 80% of the stake on
// "above" is then never favourable, and the chance that it ever multiplies the stake by 40 is at
// most 2.5%, however often one looks.
std::optional<std::string> ServerEvidence::why_not_beyond_noise() const {
  const double win = std::log(1.8);
  const double loss = -std::log(0.2);
  const double goal = std::log(40.0);
  if (above_noise_ * win - below_noise_ * loss >= goal) return {};
  return fmt::format(
      "nothing shows that its server compresses: it differs from `full` clearly more than `full` "
      "does from itself on {} of {} samples, and less on {}, but that takes {}, and about {} more "
      "for each on which it differs less",
      above_noise_, samples_, below_noise_, std::ceil(goal / win), std::round(loss / win));
}

std::optional<std::string> ServerEvidence::why_bound_is_loose() const {
  if (listed_weight_ == 0) return std::nullopt;
  const double share = listed_share_ / listed_weight_;
  if (longest_list_ >= kLeastListedTokens && share >= kLeastListedShare) return std::nullopt;
  return fmt::format(
      "the servers list {} tokens, with {:.1f}% of `full`'s probability, which bounds {} too "
      "loosely: a pass takes {} tokens and {:g}%",
      longest_list_, 100 * share, kKlDivergence, kLeastListedTokens, 100 * kLeastListedShare);
}

}  // namespace kvstress
