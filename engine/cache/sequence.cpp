#include "engine/cache/sequence.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "engine/cache/encoding.h"
#include "engine/cache/marked_entries.h"
#include "engine/cache/rewriting.h"

namespace kvstress {
namespace {

int64_t quantised_entries(const LayerCache& cache) {
  const LayerFormat& format = cache.format();
  if (format.is_skipped || format.stores_like(cache.shape().format({}))) return 0;
  int64_t count = 0;
  for (int head = 0; head < cache.shape().kv_heads; ++head) {
    const int entries = cache.entries(head);
    // KIVI's keys leave the residual as soon as it is full, and no value leaves before its key.
    count +=
        entries - (format.is_kivi() ? entries % format.residual_entries
                                    : std::min(entries, format.exact_tokens(cache.tokens_seen())));
  }
  return count;
}

}  // namespace

Sequence::Sequence(std::vector<std::unique_ptr<LayerCache>> caches, const CacheSpec& cache_spec,
                   const ModelAccess& model, const SampleMetadata& metadata, int length)
    : model_(&model), metadata_(&metadata), length_(length), cache_spec_(cache_spec) {
  for (std::unique_ptr<LayerCache>& cache : caches) layers_.push_back({std::move(cache), {}});
}

void Sequence::Account::catch_up(const LayerCache& cache, int up_to_token, bool has_rolled) {
  const CacheBytes now = cache.bytes(0);
  peak_bytes = std::max(peak_bytes, now.allocated);
  peak_policy_bytes = std::max(peak_policy_bytes, now.policy + summary_bytes);
  while (tokens_summed < up_to_token) {
    ++tokens_summed;
    const CacheBytes then = has_rolled ? now : cache.bytes(cache.tokens_seen() - tokens_summed);
    summed_bytes += then.held;
    summed_policy_bytes += then.policy + summary_bytes;
    if (tokens_summed > reads_from)
      summed_read_bytes += selected_bytes.value_or(then.held) + then.biases + summary_bytes;
  }
}

CacheUsage Sequence::usage() const {
  CacheUsage usage;
  for (const Layer& layer : layers_) {
    Account account = layer.account;
    account.catch_up(*layer.cache, tokens_seen());
    usage.allocated_bytes +=
        layer.cache->bytes(0).allocated + layer.cache->bytes(0).policy + account.summary_bytes;
    const EvictionCounts counts = layer.has_evicted ? layer.cache->evictions() : EvictionCounts{};
    usage.evicted += counts.evicted;
    usage.evicted_by_ties += counts.by_ties;
    usage.quantised += quantised_entries(*layer.cache);
    usage.skipped += layer.skipped_count;
    usage.encoded += layer.encoded_count;
    usage.read_bytes += static_cast<double>(account.summed_read_bytes);
    usage.peak_bytes += account.peak_bytes;
    usage.peak_policy_bytes += account.peak_policy_bytes;
    usage.mean_bytes += static_cast<double>(account.summed_bytes);
    usage.mean_policy_bytes += static_cast<double>(account.summed_policy_bytes);
  }
  usage.allocated_bytes += model_->state_bytes;
  usage.peak_bytes = std::max(usage.peak_bytes + model_->state_bytes, scoring_peak_bytes_);
  usage.peak_policy_bytes = std::max(usage.peak_policy_bytes, scoring_peak_policy_bytes_);
  const int steps = std::max(1, tokens_seen() - answer_start_);
  usage.mean_bytes = usage.mean_bytes / steps + static_cast<double>(model_->state_bytes);
  usage.mean_policy_bytes /= steps;
  const int reading_steps = tokens_seen() - std::max(answer_start_, layers_[0].account.reads_from);
  usage.read_bytes = reading_steps > 0 ? usage.read_bytes / reading_steps +
                                             static_cast<double>(model_->state_bytes)
                                       : usage.mean_bytes;
  return usage;
}

std::vector<std::vector<std::vector<int>>> Sequence::kept() const {
  std::vector<std::vector<std::vector<int>>> kept(layers_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (int head = 0; head < layers_[layer].cache->shape().kv_heads; ++head) {
      std::vector<int> positions = layers_[layer].cache->held_positions(head);
      const int first = layers_[layer].cache->shape().first_visible(tokens_seen());
      std::erase_if(positions, [&](int position) { return position < first; });
      std::sort(positions.begin(), positions.end());
      kept[layer].push_back(std::move(positions));
    }
  }
  return kept;
}

LayerView Sequence::view(int layer) const {
  return {*layers_[layer].cache,
          layer,
          tokens_,
          *metadata_,
          model_->layers[layer],
          *model_->backend,
          static_cast<int>(layers_.size())};
}

std::vector<LayerView> Sequence::views() const {
  std::vector<LayerView> all;
  all.reserve(layers_.size());
  for (int layer = 0; layer < std::ssize(layers_); ++layer) all.push_back(view(layer));
  return all;
}

void Sequence::begin_answer(const KvFormat& format, bool with_last_token) {
  if (format != cache_spec_.kv) {
    CacheSpec cache_spec = cache_spec_;
    cache_spec.kv = format;
    change_spec(cache_spec);
  }
  answer_start_ = tokens_seen() - int{with_last_token};
  for (Layer& layer : layers_) {
    layer.account.tokens_summed = answer_start_;
    layer.account.summed_bytes = layer.account.summed_policy_bytes = 0;
    layer.account.summed_read_bytes = 0;
  }
}

void Sequence::change_spec(const CacheSpec& cache_spec) {
  cache_spec_ = cache_spec;
  model_->backend->for_each(static_cast<int>(layers_.size()), [&](int index) {
    Layer& layer = layers_[index];
    layer.account.catch_up(*layer.cache, layer.cache->tokens_seen());
    layer.cache = layer.cache->fork(cache_spec);
    layer.has_peaked = false;
  });
}

Sequence Sequence::copy(const CacheSpec& cache_spec) const {
  Sequence copy;
  for (const Layer& layer : layers_)
    copy.layers_.push_back({layer.cache->fork(cache_spec), layer.account, layer.state,
                            layer.dropped, layer.votes, layer.has_evicted, layer.selection,
                            layer.skipped, layer.skipped_count, layer.encoded_count});
  copy.model_ = model_;
  copy.metadata_ = metadata_;
  copy.length_ = length_;
  copy.tokens_ = tokens_;
  copy.recurrent_state_ = recurrent_state_;
  copy.next_logits_ = next_logits_;
  copy.cache_spec_ = cache_spec;
  copy.answer_start_ = answer_start_;
  copy.scoring_peak_bytes_ = scoring_peak_bytes_;
  copy.scoring_peak_policy_bytes_ = scoring_peak_policy_bytes_;
  copy.streaming_scorer_ = streaming_scorer_;
  copy.streaming_editor_ = streaming_editor_;
  copy.streaming_evictions_ = streaming_evictions_;
  copy.followed_ = followed_;
  copy.pinned_ = pinned_;
  return copy;
}

Sequence Sequence::fork() const { return copy(cache_spec_); }

Sequence Sequence::fork_with(const CacheSpec& cache_spec) const {
  assert(streaming_scorer_ == nullptr && !layers_.front().has_evicted);
  Sequence fork = copy(cache_spec);
  // A sliding window has had the account brought up to date, with the state of other needs.
  for (Layer& layer : fork.layers_)
    layer.account.peak_policy_bytes = layer.account.summed_policy_bytes = 0;
  return fork;
}

void Sequence::gather_votes(std::span<const VoteSchedule> schedules) {
  for (Layer& layer : layers_) layer.votes.clear();
  for (const VoteSchedule& schedule : schedules) layers_[schedule.layer].votes.push_back(schedule);
  for (int layer = 0; layer < std::ssize(layers_); ++layer)
    open_ballots(layer, tokens_seen(), tokens_seen());
}

void Sequence::open_ballots(int layer, int from, int end) {
  std::vector<Ballot> ballots;
  for (const VoteSchedule& schedule : layers_[layer].votes)
    schedule.add_ballots(from, end, ballots);
  std::sort(ballots.begin(), ballots.end());
  ballots.erase(std::unique(ballots.begin(), ballots.end()), ballots.end());
  layers_[layer].cache->open_ballots(std::move(ballots));
}

void Sequence::unshare() {
  for (Layer& layer : layers_) layer.cache->unshare();
}

void Sequence::stream(const Policy& policy, std::vector<Eviction> evictions) {
  streaming_evictions_ = std::move(evictions);
  if (policy.keeps_all_entries()) {
    streaming_editor_ = &policy;
    model_->backend->for_each(static_cast<int>(layers_.size()), [&](int layer) {
      if (policy.encoder() != nullptr) return encode(layer, policy, streaming_evictions_[layer]);
      layers_[layer].account.reads_from = tokens_seen();
      layers_[layer].account.summed_read_bytes = 0;
    });
    return;
  }
  streaming_scorer_ = &policy.scorer();
}

void Sequence::cut(const Policy& policy, const SequenceScores& scores,
                   std::span<const Eviction> evictions) {
  const int count = static_cast<int>(layers_.size());
  assert(policy.selector() == nullptr);
  if (policy.encoder() != nullptr) {
    model_->backend->for_each(count, [&](int layer) { encode(layer, policy, evictions[layer]); });
  } else {
    std::vector<Cut> cuts(count);
    model_->backend->for_each(count, [&](int layer) {
      const Eviction& eviction = evictions[layer];
      cuts[layer] =
          plan_cut(view(layer), policy.scorer(), scores.layers[layer], eviction, eviction.budget);
    });
    policy.sharing().deal_places(views(), cuts);
    model_->backend->for_each(count,
                              [&](int layer) { apply(layer, policy.scorer(), cuts[layer]); });
  }
  scoring_peak_bytes_ = scores.peak_bytes;
  scoring_peak_policy_bytes_ = scores.peak_policy_bytes;
  gather_votes({});
  change_spec(cache_spec_.after_cut());
}

void Sequence::announce(std::span<const int> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

bool Sequence::is_bounded(int layer) const {
  return streaming_scorer_ != nullptr &&
         streaming_evictions_[layer].binds(layers_[layer].cache->shape());
}

bool Sequence::can_roll(int layer, int tokens) const {
  if (!layers_[layer].has_peaked || !followed_.empty() || !pinned_.empty()) return false;
  const LayerCache& cache = *layers_[layer].cache;
  const Eviction& eviction = streaming_evictions_[layer];
  for (int head = 0; head < cache.shape().kv_heads; ++head) {
    if (cache.entries(head) != eviction.budget) return false;
  }
  return streaming_scorer_->rolling_score() && eviction.streaming_keep() == eviction.budget &&
         layers_[layer].votes.empty() && !cache_spec_.reindex &&
         cache.format().residual == Residual::kNone && model_->backend->rolls(cache, tokens);
}

RollingEviction Sequence::plan_rolling(int layer, int tokens) const {
  const LayerView now = view(layer);
  RollingEviction rolling{*streaming_scorer_->rolling_score(), std::vector<Protection>(tokens)};
  for (int token = 0; token < tokens; ++token)
    rolling.protections[token] = streaming_evictions_[layer].protection_in(now, token + 1);
  if (rolling.score != RollingScore::kFixed) return rolling;
  const int heads = now.shape().kv_heads;
  const int seen = now.cache.tokens_seen();
  std::vector<float> coming(heads * tokens);
  for (int i = 0; i < heads * tokens; ++i)
    coming[i] = streaming_scorer_->fixed_score(now, i / tokens, seen + i % tokens);
  rolling.held_scores = streaming_scorer_->score(now).values;
  rolling.new_scores = now.backend.allocate(heads, tokens);
  now.backend.upload(coming, rolling.new_scores);
  return rolling;
}

AttentionJob Sequence::next_job(int layer, Rows qkv, Rows out) {
  LayerCache& cache = *layers_[layer].cache;
  const int seen = cache.tokens_seen();
  if (can_roll(layer, qkv.count)) {
    layers_[layer].account.catch_up(cache, seen);
    return {&cache, qkv, out, plan_rolling(layer, qkv.count)};
  }
  int tokens = std::min(qkv.count, cache.format().tokens_at_once(seen));
  if (is_bounded(layer)) {
    tokens = std::clamp(streaming_evictions_[layer].budget + 1 - cache.most_entries(), 1, tokens);
  } else if (cache.shape().window && !cache_spec_.keeps_hidden) {
    // Each token frees a slot, and the order of slots must not depend on the size of blocks.
    tokens = std::clamp(*cache.shape().window - seen, 1, tokens);
  }
  if (streaming_editor_ != nullptr && seen < streaming_evictions_[layer].budget)
    tokens = std::min(tokens, streaming_evictions_[layer].budget - seen);
  if (!layers_[layer].votes.empty()) open_ballots(layer, seen + 1, seen + tokens);
  return {&cache, qkv.first(tokens), out.first(tokens)};
}

void Sequence::finish_job(int layer, const AttentionJob& job) {
  if (!job.rolling) return;
  layers_[layer].account.catch_up(*job.cache, job.cache->tokens_seen() - 1, /*has_rolled=*/true);
}

// A bounded layer's evictions must come at known steps, so there hidden entries wait for the next.
bool Sequence::must_expire(int layer) const {
  const LayerCache& cache = *layers_[layer].cache;
  return cache.shape().first_visible(cache.tokens_seen()) > 0 && !cache_spec_.keeps_hidden &&
         !is_bounded(layer) && layers_[layer].encoded_count == 0;
}

void Sequence::expire(int layer) {
  LayerCache& cache = *layers_[layer].cache;
  const int first = cache.shape().first_visible(cache.tokens_seen());
  const Span behind_window{0, first};
  std::vector<int> keep;
  bool drops_any = false;
  for (int head = 0; head < cache.shape().kv_heads; ++head) {
    // A head that has lost nothing else need not be read, which on a GPU is a copy.
    int hidden = layers_[layer].has_evicted ? cache.count_within(head, {&behind_window, 1})[0]
                                            : cache.entries(head) - cache.shape().most_visible();
    if (cache.format().is_kivi()) hidden -= hidden % cache.format().residual_entries;
    keep.push_back(cache.entries(head) - hidden);
    drops_any |= hidden > 0;
  }
  if (!drops_any) return;
  layers_[layer].account.catch_up(cache, cache.tokens_seen() - 1);
  cache.evict(cache.positions(), keep, {.first_visible = first});
}

bool Sequence::must_evict(int layer) const {
  return is_bounded(layer) &&
         layers_[layer].cache->most_entries() > streaming_evictions_[layer].budget;
}

void Sequence::evict(int layer, Rows ahead) {
  const Eviction& eviction = streaming_evictions_[layer];
  LayerView streamed = view(layer);
  streamed.state = &layers_[layer].state;
  streamed.ahead = ahead;
  apply(layer, *streaming_scorer_,
        plan_cut(streamed, *streaming_scorer_, streaming_scorer_->score(streamed), eviction,
                 eviction.streaming_keep()));
  layers_[layer].has_peaked = true;
  const int seen = streamed.cache.tokens_seen();
  open_ballots(layer, seen + 1, seen);
}

Cut Sequence::plan_cut(const LayerView& layer, const Scorer& scorer, Scores scores,
                       const Eviction& eviction, int keep) const {
  const LayerCache& cache = layer.cache;
  Cut cut{std::move(scores), std::vector<int>(cache.shape().kv_heads),
          eviction.protection_in(layer), eviction.drop};
  for (int head = 0; head < cache.shape().kv_heads; ++head) {
    cut.keep[head] = cache.entries(head) > eviction.budget ? keep : cache.entries(head);
  }
  scorer.adjust(layer, cut);
  if (!pinned_.empty()) pin_entries(layer, cut, pinned_, eviction.budget);
  return cut;
}

void Sequence::apply(int layer, const Scorer& scorer, const Cut& cut) {
  LayerCache& cache = *layers_[layer].cache;
  Account& account = layers_[layer].account;
  // The newest token's step is summed later, as it stands after this eviction.
  account.catch_up(cache, cache.tokens_seen() - 1);
  for (int head = 0; head < cache.shape().kv_heads; ++head)
    layers_[layer].has_evicted |= cut.keep[head] < cache.entries(head);
  std::vector<DroppedEntry> now;
  if (!followed_.empty()) now = entries_dropped(view(layer), cut, followed_);
  if (scorer.rewrites()) rewrite_survivors(view(layer), editable(layer), scorer, cut, now);
  layers_[layer].dropped.insert(layers_[layer].dropped.end(), now.begin(), now.end());
  cache.evict(cut.scores, cut.keep, cut.protection);
}

EditableCache& Sequence::editable(int layer) {
  auto* cache = dynamic_cast<EditableCache*>(layers_[layer].cache.get());
  if (cache == nullptr) throw Error("this device cannot rewrite, select or encode entries");
  return *cache;
}

bool Sequence::edits(const Policy& policy, int layer) const {
  const LayerCache& cache = *layers_[layer].cache;
  return policy.edits_layer(cache.shape(), length_) && cache.most_entries() == cache.tokens_seen();
}

void Sequence::encode(int layer, const Policy& policy, const Eviction& budget) {
  if (budget.share >= 1 || !edits(policy, layer)) return;
  Layer& own = layers_[layer];
  own.account.catch_up(*own.cache, own.cache->tokens_seen() - 1);
  own.encoded_count += encode_entries(view(layer), editable(layer), policy, budget);
}

std::vector<SlotsRead> Sequence::select(int layer, Rows qkv) {
  Layer& own = layers_[layer];
  const Selector& selector = *streaming_editor_->selector();
  const AttentionShape& shape = own.cache->shape();
  const int seen = own.cache->tokens_seen();
  std::vector<SlotsRead> reading =
      own.selection.choose(view(layer), selector, qkv, streaming_evictions_[layer], pinned_);
  own.account.summary_bytes = selector.summary_bytes(shape, own.cache->format(), seen);
  own.account.selected_bytes =
      entries_read(reading, shape.group()) * own.cache->format().head_bytes(1, seen);
  own.skipped_count += int64_t{seen} * shape.query_heads - entries_read(reading, 1);
  for (int position = 0; position < seen && !followed_.empty(); ++position) {
    if (!is_within(followed_, position)) continue;
    for (int head = 0; head < shape.query_heads; ++head) {
      if (!is_read(reading[head], position)) own.skipped.push_back({head, position, seen - 1});
    }
  }
  return reading;
}

bool Sequence::attends_by_token(int layer) const {
  if (streaming_editor_ == nullptr || !edits(*streaming_editor_, layer)) return false;
  const Eviction& budget = streaming_evictions_[layer];
  return streaming_editor_->encoder() != nullptr
             ? budget.share < 1
             : layers_[layer].cache->tokens_seen() >= budget.budget;
}

void Sequence::attend_by_token(int layer, Rows qkv, Rows out) {
  EditableCache& cache = editable(layer);
  for (int token = 0; token < qkv.count; ++token) {
    const Rows own = qkv.slice(token, 1);
    layers_[layer].account.catch_up(cache, cache.tokens_seen());
    cache.append_token(own);
    std::vector<SlotsRead> reading;
    if (streaming_editor_->encoder() != nullptr) {
      encode(layer, *streaming_editor_, streaming_evictions_[layer]);
    } else {
      reading = select(layer, own);
    }
    cache.attend_newest(own, out.slice(token, 1), reading);
  }
}

}  // namespace kvstress
