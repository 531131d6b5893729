#include "engine/cache/sequence.h"

#include <algorithm>
#include <cassert>

namespace kvstress {

Sequence::Sequence(std::vector<std::unique_ptr<LayerCache>> caches, int kv_heads,
                   const Needs& needs)
    : kv_heads_(kv_heads), needs_(needs) {
  for (std::unique_ptr<LayerCache>& cache : caches) layers_.push_back({std::move(cache), {}});
}

void Sequence::Account::catch_up(const LayerCache& cache, int up_to_token) {
  const CacheBytes now = cache.bytes(0);
  peak_bytes = std::max(peak_bytes, now.allocated);
  peak_policy_bytes = std::max(peak_policy_bytes, now.policy);
  while (tokens_summed < up_to_token) {
    const CacheBytes then = cache.bytes(cache.tokens_seen() - ++tokens_summed);
    summed_bytes += then.held;
    summed_policy_bytes += then.policy;
  }
}

CacheUsage Sequence::usage() const {
  CacheUsage usage;
  for (const Layer& layer : layers_) {
    Account account = layer.account;
    account.catch_up(*layer.cache, tokens_seen());
    usage.allocated_bytes += layer.cache->bytes(0).allocated + layer.cache->bytes(0).policy;
    usage.evicted += account.evicted;
    usage.peak_bytes += account.peak_bytes;
    usage.peak_policy_bytes += account.peak_policy_bytes;
    usage.mean_bytes += static_cast<double>(account.summed_bytes);
    usage.mean_policy_bytes += static_cast<double>(account.summed_policy_bytes);
  }
  const int steps = std::max(1, tokens_seen() - answer_start_);
  usage.mean_bytes /= steps;
  usage.mean_policy_bytes /= steps;
  return usage;
}

void Sequence::begin_answer(bool with_last_token) {
  answer_start_ = tokens_seen() - int{with_last_token};
  for (Layer& layer : layers_) {
    layer.account.tokens_summed = answer_start_;
    layer.account.summed_bytes = layer.account.summed_policy_bytes = 0;
  }
}

std::vector<std::vector<std::vector<int>>> Sequence::kept() const {
  std::vector<std::vector<std::vector<int>>> kept(layers_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (int head = 0; head < kv_heads_; ++head) {
      std::vector<int> positions = layers_[layer].cache->held_positions(head);
      std::sort(positions.begin(), positions.end());
      kept[layer].push_back(std::move(positions));
    }
  }
  return kept;
}

Sequence Sequence::copy(const Needs& needs) const {
  Sequence copy;
  copy.kv_heads_ = kv_heads_;
  copy.needs_ = needs;
  copy.answer_start_ = answer_start_;
  copy.streaming_ = streaming_;
  for (const Layer& layer : layers_) {
    copy.layers_.push_back({layer.cache->fork(needs), layer.account});
  }
  return copy;
}

Sequence Sequence::fork() const { return copy(needs_); }

Sequence Sequence::fork_needing(const Needs& needs) const {
  assert(!streaming_ && layers_.front().account.evicted == 0);
  return copy(needs);
}

void Sequence::unshare() {
  for (Layer& layer : layers_) layer.cache->unshare();
}

void Sequence::stream(const Policy& policy, int budget) {
  assert(most_entries(layers_.front()) <= budget);
  streaming_ = Streaming{&policy.scorer(), policy.eviction(budget)};
}

std::vector<Scores> Sequence::score(const Policy& policy, Backend& backend) const {
  std::vector<Scores> scores(layers_.size());
  backend.for_each(static_cast<int>(layers_.size()), [&](int layer) {
    scores[layer] = policy.scorer().score(*layers_[layer].cache);
  });
  return scores;
}

void Sequence::cut(const std::vector<Scores>& scores, const Eviction& eviction, Backend& backend) {
  needs_ = {.reindex = needs_.reindex};
  backend.for_each(static_cast<int>(layers_.size()), [&](int index) {
    Layer& layer = layers_[index];
    evict_to(layer, scores[index], eviction.budget, eviction.protection);
    layer.cache = layer.cache->fork(needs_);
  });
}

int Sequence::most_entries(const Layer& layer) const {
  int most = 0;
  for (int head = 0; head < kv_heads_; ++head) most = std::max(most, layer.cache->entries(head));
  return most;
}

int Sequence::tokens_until_eviction(int layer) const {
  if (!streaming_) return std::numeric_limits<int>::max();
  return streaming_->eviction.budget + 1 - most_entries(layers_[layer]);
}

bool Sequence::must_evict(int layer) const { return tokens_until_eviction(layer) == 0; }

void Sequence::evict(int layer) {
  const Eviction& eviction = streaming_->eviction;
  evict_to(layers_[layer], streaming_->scorer->score(cache(layer)), eviction.streaming_keep(),
           eviction.protection);
}

void Sequence::evict_to(Layer& layer, const Scores& scores, int keep, Protection protection) const {
  LayerCache& cache = *layer.cache;
  // The newest token's step is summed later, as it stands after this eviction.
  layer.account.catch_up(cache, cache.tokens_seen() - 1);
  std::vector<int> kept(kv_heads_);
  for (int head = 0; head < kv_heads_; ++head) {
    kept[head] = std::min(keep, cache.entries(head));
    layer.account.evicted += cache.entries(head) - kept[head];
  }
  cache.evict(scores, kept, protection);
}

}  // namespace kvstress
