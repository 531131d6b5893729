#include "records/sample_record.h"

#include <algorithm>
#include <climits>

#include "common/text.h"

namespace kvstress {

std::string CellKey::name() const {
  std::string text = shown_task();
  if (length) text += " " + std::to_string(*length);
  text += " " + shown_policy();
  if (budget) text += " " + *budget;
  if (regime) text += " " + to_string(*regime);
  return text;
}

const Score* score_named(const std::vector<Score>& scores, std::string_view metric) {
  const auto found = std::ranges::find(scores, metric, &Score::metric);
  return found == scores.end() ? nullptr : &*found;
}

std::vector<RepeatedReply> SampleRecord::replies() const {
  if (!repeats.empty()) return repeats;
  return {{output.value_or(""), output_ids, scores, hit_cap, finished, thought_tokens,
           cache && !cache->declared ? std::optional(cache->mean_with_state()) : std::nullopt,
           is_budget_idle() || quantised == 0 || answered_before_compression}};
}

// A share is weighed as its metric weighs samples. The other kinds are sums over their weights.
std::optional<Score> mean_score(std::span<const RepeatedReply> replies, const std::string& metric,
                                bool is_share, size_t of) {
  Score sum{metric, 0, 0};
  for (const RepeatedReply& reply : replies) {
    const Score* score = score_named(reply.scores, metric);
    if (score == nullptr) continue;
    sum.value += is_share ? score->value * score->weight : score->value;
    sum.weight += score->weight;
  }
  if (sum.weight == 0) return std::nullopt;
  const auto count = static_cast<double>(of);
  return Score{metric, sum.value / (is_share ? sum.weight : count), sum.weight / count};
}

bool SampleRecord::presumably_answered_before_compression() const {
  if (output_ids.empty() || !cache) return false;
  int early_tokens = 0;
  if (cell.regime == Regime::kStreaming) {
    early_tokens = budget_entries.value_or(0) + 2 - prompt_tokens.value_or(INT_MAX);
  } else if (cell.regime) {
    early_tokens = cell.regime == Regime::kBeforeQuestion ? 0 : 1;
  } else if (cache->number_type.starts_with("kivi") ||
             ascii_lower(cell.policy).find("kv-from=answer") != std::string::npos) {
    early_tokens = 1;
  }
  if (early_tokens <= 0) return false;
  const auto may_be_one_token = [](const std::string& answer) {
    return answer.size() == 1 || std::ranges::all_of(answer, is_ascii_letter);
  };
  // Unless it met the cap, a reply ends in a token that only stops it.
  return std::ssize(output_ids) <= early_tokens + (hit_cap ? 0 : 1) ||
         std::ranges::any_of(expected, may_be_one_token);
}

}  // namespace kvstress
