#include "evaluator/statistics/reply_tally.h"

#include <algorithm>
#include <cmath>

#include "evaluator/statistics/estimates.h"

namespace kvstress {

bool has_loop(std::span<const int> ids) {
  constexpr size_t kLongestBlock = 128;
  constexpr size_t kLeastRounds = 3;
  constexpr size_t kLeastTokens = 12;
  for (size_t block = 1; block <= std::min(kLongestBlock, ids.size() / kLeastRounds); ++block) {
    size_t periodic = block;
    for (size_t at = block; at < ids.size(); ++at) {
      periodic = ids[at] == ids[at - block] ? periodic + 1 : block;
      if (periodic >= std::max(kLeastTokens, kLeastRounds * block)) return true;
    }
  }
  return false;
}

void ReplyTally::add(const SampleRecord& record) {
  if (record.output_ids.empty()) return;
  replies_.emplace(record.sample, Reply{prompt_id(record), record.output_ids});
  hit_cap_ += record.hit_cap;
  loops_ += has_loop(record.output_ids);
}

std::optional<GenerationChange> ReplyTally::compare_with(const ReplyTally& full) const {
  GenerationChange change;
  std::vector<WeightedValue> lengths;
  std::vector<PromptId> prompts;
  std::vector<int> divergences;
  for (const auto& [sample, reply] : replies_) {
    const auto found = full.replies_.find(sample);
    if (found == full.replies_.end()) continue;
    const std::vector<int>& own = reply.ids;
    const std::vector<int>& reference = found->second.ids;
    ++change.n;
    prompts.push_back(reply.prompt);
    lengths.push_back({static_cast<double>(own.size()), static_cast<double>(reference.size())});
    if (own == reference) continue;
    const auto first = std::mismatch(own.begin(), own.end(), reference.begin(), reference.end());
    divergences.push_back(static_cast<int>(first.first - own.begin()));
  }
  if (change.n == 0) return std::nullopt;
  const Interval ratio = estimate(MetricKind::kRatio, lengths, prompts);
  change.length_ratio = ratio.value;
  // Samples that all have one ratio say nothing of its spread.
  if (std::isfinite(ratio.high) && ratio.high - ratio.low > 1e-9) {
    change.length_ratio_low = ratio.low;
    change.length_ratio_high = ratio.high;
  }
  change.diverged_share = static_cast<double>(divergences.size()) / change.n;
  if (!divergences.empty()) change.median_first_divergence = median(divergences);
  return change;
}

std::optional<CellGeneration> ReplyTally::summarise(const ReplyTally* full) const {
  if (replies_.empty()) return std::nullopt;
  const auto n = static_cast<double>(replies_.size());
  size_t tokens = 0;
  for (const auto& [sample, reply] : replies_) tokens += reply.ids.size();
  return CellGeneration{
      .mean_tokens = static_cast<double>(tokens) / n,
      .hit_cap_share = hit_cap_ / n,
      .loop_share = loops_ / n,
      .vs_full = full == nullptr || full == this ? std::nullopt : compare_with(*full)};
}

}  // namespace kvstress
