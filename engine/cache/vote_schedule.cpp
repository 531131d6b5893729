#include "engine/cache/vote_schedule.h"

#include <algorithm>
#include <limits>

#include "common/error.h"
#include "engine/cache/attention_shape.h"

namespace kvstress {
namespace {

std::optional<Voting> voting_of(const Policy& policy, int tokens) {
  constexpr int kMostVotes = std::numeric_limits<VoteCount>::max();
  const std::optional<Voting> voting = policy.evicts() ? policy.scorer().voting() : std::nullopt;
  if (voting && std::min(voting->history, tokens) > kMostVotes) {
    throw Error("policy \"{}\": a counter holds {} votes, so this history needs votes=recomputed",
                policy.spec(), kMostVotes);
  }
  return voting;
}

}  // namespace

void VoteSchedule::add_ballots(int from, int end, std::vector<Ballot>& ballots) const {
  for (int64_t seen = first + round_up(std::max(0, from - first), period); seen <= last;
       seen += period) {
    const Ballot ballot =
        voting.ballot(static_cast<int>(seen), seen == first ? held_at_first : held);
    if (ballot.first >= end) return;
    ballots.push_back(ballot);
  }
}

int VoteSchedule::most_ballots() const {
  return std::min(ceil_div(voting.history, period), (last - first) / period + 1);
}

std::vector<VoteSchedule> schedule_cut(const ModelConfig& model, const Policy& policy, int tokens) {
  std::vector<VoteSchedule> schedules;
  const std::optional<Voting> voting = voting_of(policy, tokens);
  for (int layer = 0; voting && layer < std::ssize(model.layers); ++layer) {
    const int held = std::min(tokens, attention_shape(model, layer, nullptr).most_visible());
    schedules.push_back({layer, *voting, tokens, 1, tokens, held, held});
  }
  return schedules;
}

std::vector<VoteSchedule> schedule_stream(const ModelConfig& model, const Policy& policy,
                                          std::span<const Eviction> evictions, int tokens,
                                          int read_in_full) {
  std::vector<VoteSchedule> schedules;
  const std::optional<Voting> voting = voting_of(policy, tokens);
  for (int layer = 0; voting && layer < std::ssize(model.layers); ++layer) {
    const Eviction& eviction = evictions[layer];
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    if (eviction.budget >= tokens || !eviction.binds(shape)) continue;
    const int held = eviction.budget + 1;
    const int first = std::max(held, read_in_full);
    schedules.push_back({layer, *voting, first, held - eviction.streaming_keep(), tokens, held,
                         std::min(first - 1, shape.most_visible()) + 1});
  }
  return schedules;
}

}  // namespace kvstress
