#include "engine/forward/engine.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/interruption.h"
#include "engine/forward/calibrate.h"
#include "engine/forward/forward_pass.h"
#include "engine/policies/matrix.h"

namespace kvstress {
namespace {

int token_count(const Feed& feed) { return static_cast<int>(feed.tokens.size()); }

// Takes the first `count` tokens off a feed, with the predictions and targets that are theirs.
Feed take_front(Feed& feed, int count) {
  const int predictions = std::max(0, feed.predictions - (token_count(feed) - count));
  const size_t targets = feed.targets.empty() ? 0 : predictions;
  const Feed front{feed.sequence, feed.tokens.first(count), predictions,
                   feed.targets.first(targets)};
  feed.tokens = feed.tokens.subspan(count);
  feed.predictions -= predictions;
  feed.targets = feed.targets.subspan(targets);
  return front;
}

// Appends to each layer's list.
PassObserver input_measurer(Backend& backend, std::vector<std::vector<float>>& lengths) {
  return [&](const Observation& seen) {
    if (seen.stage != LayerStage::kInput) return;
    std::ranges::copy(Matrix(backend, Buffer{seen.rows}).reduced(Reduction::kL2).download(),
                      std::back_inserter(lengths[seen.layer]));
  };
}

}  // namespace

PackedFeeds pack_feeds(std::span<const Feed> feeds) {
  PackedFeeds packed;
  for (const Feed& feed : feeds) {
    const int count = token_count(feed);
    const int first_position = feed.sequence->tokens_seen();
    for (int i = 0; i < count; ++i) {
      if (i >= count - feed.predictions)
        packed.predicting.push_back(static_cast<int>(packed.ids.size()));
      packed.ids.push_back(feed.tokens[i]);
      packed.positions.push_back(first_position + i);
    }
    packed.reach = std::max(packed.reach, first_position + count);
  }
  return packed;
}

Engine::Engine(ModelConfig config, const ModelWeights& weights, std::unique_ptr<Backend> backend)
    : Engine(std::move(config), weights, *backend) {
  owned_backend_ = std::move(backend);
}

Engine::Engine(ModelConfig config, const ModelWeights& weights, Backend& backend)
    : config_(std::move(config)),
      cache_scales_(weights.cache_scales),
      backend_(&backend),
      model_(weights.load_borrowed ? weights.load_borrowed(backend)
                                   : std::make_unique<ForwardPass>(config_, weights, backend)),
      access_{.backend = backend_, .state_bytes = config_.state_bytes()},
      logits_(backend_->allocate(kLogitRows, config_.vocab_size)) {
  for (int layer = 0; layer < std::ssize(config_.layers); ++layer)
    access_.layers.push_back(model_->attention_weights(layer));
  model_->verify(*this);
}

Sequence Engine::start(const CacheSpec& cache_spec, const SampleMetadata* metadata, int length) {
  static const SampleMetadata kNoMetadata;
  if (metadata != nullptr && metadata->tokenizer && !metadata->tokenizer->calibration.empty()) {
    const std::vector<int>& text = metadata->tokenizer->calibration;
    if (const auto& last = access_.layers[0].calibration; !last || last->tokens != text) {
      const auto calibration = std::make_shared<const Calibration>(calibrate(*this, text));
      for (AttentionWeights& layer : access_.layers) layer.calibration = calibration;
    }
  }
  std::vector<std::unique_ptr<LayerCache>> caches(config_.layers.size());
  for (int layer = 0; layer < std::ssize(caches); ++layer) {
    AttentionShape shape = model_->shape(layer, length);
    if (!cache_scales_.empty()) shape.stated_scales = cache_scales_[layer];
    caches[layer] = backend_->make_cache(shape, cache_spec);
  }
  return {std::move(caches), cache_spec, access_, metadata != nullptr ? *metadata : kNoMetadata,
          length};
}

SequenceScores Engine::score(const Sequence& sequence, const Policy& policy,
                             const FeedOptions& options) {
  const Scorer& scorer = policy.scorer();
  const std::vector<LayerView> layers = sequence.views();
  const int count = static_cast<int>(layers.size());
  SequenceScores scores;
  if (scorer.extra_pass_tokens(sequence.tokens_seen(), layers[0].metadata) == 0) {
    scores.layers.resize(count);
    backend_->for_each(count,
                       [&](int layer) { scores.layers[layer] = scorer.score(layers[layer]); });
    return scores;
  }

  const auto extra_pass = [&](std::span<const int> tokens, const auto& visit) {
    CacheSpec cache_spec = policy.cache_spec();
    cache_spec.keeps_hidden = true;  // A block's attention is recomputed after all of it.
    Sequence extra_passes = sequence.fork_with(cache_spec);
    extra_passes.gather_votes({});
    for (Feed rest{&extra_passes, tokens}; !rest.tokens.empty();) {
      const Feed block =
          take_front(rest, std::min(policy.cache_spec().recent_queries, token_count(rest)));
      std::vector<std::vector<float>> input_lengths(count);
      FeedOptions watching = options;
      if (scorer.reads_inputs()) watching.observer = input_measurer(*backend_, input_lengths);
      feed({&block, 1}, watching);
      std::vector<LayerView> grown = extra_passes.views();
      for (LayerView& layer : grown) layer.input_lengths = input_lengths[layer.index];
      backend_->for_each(count, [&](int layer) { visit(grown[layer], token_count(block)); });
    }
    scores.peak_bytes = std::max(scores.peak_bytes, extra_passes.usage().peak_bytes);
    scores.peak_policy_bytes =
        std::max(scores.peak_policy_bytes, extra_passes.usage().peak_policy_bytes);
  };
  scores.layers = scorer.score_with_extra_passes(layers, extra_pass);
  return scores;
}

void Engine::check(const Feed& feed) const {
  assert(feed.predictions <= token_count(feed));
  assert(feed.targets.empty() || static_cast<int>(feed.targets.size()) == feed.predictions);
  for (const std::span<const int> ids : {feed.tokens, feed.targets}) {
    for (const int id : ids) {
      if (id >= 0 && id < config_.vocab_size) continue;
      throw Error("token id {} is outside the model's vocabulary of {}; is the tokenizer its own?",
                  id, config_.vocab_size);
    }
  }
  const int tokens = feed.sequence->tokens_seen() + token_count(feed);
  if (!config_.rotary && tokens > config_.max_positions) {
    throw Error("{} tokens are more than the model's {} learned positions", tokens,
                config_.max_positions);
  }
}

void Engine::run_model(std::span<const Feed> block, const PassObserver& observer) {
  check_interruption();
  for (const Feed& feed : block) feed.sequence->announce(feed.tokens);
  model_->run(block, std::bind_front(&Engine::attend_in_rounds, this), observer);
}

// A layer's evictions depend only on its own queries, keys and values. So the block stays a matrix
// everywhere else, and only here goes in rounds: each sequence up to its next eviction.
void Engine::attend_in_rounds(int layer, std::span<const Feed> block, Rows qkv, Rows out) {
  struct Waiting {
    Sequence* sequence;
    int row;
    int end;
  };
  std::vector<Waiting> waiting;
  for (const Feed& feed : block) {
    const int row = waiting.empty() ? 0 : waiting.back().end;
    waiting.push_back({feed.sequence, row, row + static_cast<int>(feed.tokens.size())});
  }

  std::vector<AttentionJob> jobs;
  std::vector<Sequence*> past_window;
  std::vector<Waiting> over_budget;
  std::vector<Waiting> by_token;
  for (;;) {
    std::erase_if(waiting, [&](const Waiting& next) {
      if (next.row == next.end) return true;
      if (!next.sequence->attends_by_token(layer)) return false;
      by_token.push_back(next);
      return true;
    });
    if (waiting.empty()) break;
    jobs.clear();
    for (Waiting& next : waiting) {
      const int left = next.end - next.row;
      jobs.push_back(
          next.sequence->next_job(layer, qkv.slice(next.row, left), out.slice(next.row, left)));
      next.row += jobs.back().qkv.count;
    }
    backend_->attend(jobs);

    past_window.clear();
    over_budget.clear();
    for (const AttentionJob* job = jobs.data(); const Waiting& next : waiting) {
      next.sequence->finish_job(layer, *job++);
      if (next.sequence->must_expire(layer)) past_window.push_back(next.sequence);
      if (next.sequence->must_evict(layer)) over_budget.push_back(next);
    }
    backend_->for_each(static_cast<int>(past_window.size()),
                       [&](int index) { past_window[index]->expire(layer); });
    const auto start = std::chrono::steady_clock::now();
    backend_->for_each(static_cast<int>(over_budget.size()), [&](int index) {
      const auto [sequence, row, end] = over_budget[index];
      sequence->evict(layer, qkv.slice(row - 1, end - row + 1));
    });
    eviction_time_ += std::chrono::steady_clock::now() - start;
  }
  backend_->for_each(static_cast<int>(by_token.size()), [&](int index) {
    const auto [sequence, row, end] = by_token[index];
    sequence->attend_by_token(layer, qkv.slice(row, end - row), out.slice(row, end - row));
  });
}

// `logits` are those of the block's predictions from the `first` on.
void Engine::keep_logits(std::span<const Feed> block, int first, Rows logits) {
  int last = -1 - first;
  for (const Feed& feed : block) {
    last += feed.predictions;
    if (feed.predictions == 0 || last < 0 || last >= logits.count) continue;
    feed.sequence->next_logits() = backend_->allocate(1, logits.width);
    backend_->gather(logits, {&last, 1}, feed.sequence->next_logits());
  }
}

std::vector<Prediction> Engine::run_block(std::span<const Feed> block, const FeedOptions& options) {
  std::vector<int> targets;
  for (const Feed& feed : block) {
    targets.insert(targets.end(), feed.targets.begin(), feed.targets.end());
    if (feed.targets.empty()) targets.resize(targets.size() + feed.predictions);
  }
  run_model(block, options.observer);
  const int count = static_cast<int>(targets.size());
  std::vector<Prediction> predictions;
  for (int first = 0; first < count; first += kLogitRows) {
    const Rows logits = logits_.first(std::min(kLogitRows, count - first));
    model_->logits(first, logits);
    if (options.keeps_logits) keep_logits(block, first, logits);
    const std::vector<Prediction> part = backend_->predict(
        logits, std::span(targets).subspan(first, logits.count), options.barred_ids, {});
    predictions.insert(predictions.end(), part.begin(), part.end());
  }
  if (options.on_progress) options.on_progress();
  return predictions;
}

std::vector<std::vector<Prediction>> Engine::feed(std::span<const Feed> feeds,
                                                  const FeedOptions& options) {
  int tokens_left = 0;
  for (const Feed& feed : feeds) {
    check(feed);
    tokens_left += token_count(feed);
  }

  std::vector<Prediction> flat;
  std::vector<Feed> block;
  int room = 0;
  for (Feed rest : feeds) {
    while (!rest.tokens.empty()) {
      // Blocks are of equal size: a short last one would read all the weights for a few tokens.
      if (room == 0) room = ceil_div(tokens_left, ceil_div(tokens_left, kBlockTokens));
      block.push_back(take_front(rest, std::min(room, token_count(rest))));
      room -= token_count(block.back());
      tokens_left -= token_count(block.back());
      if (room > 0) continue;
      const std::vector<Prediction> part = run_block(block, options);
      flat.insert(flat.end(), part.begin(), part.end());
      block.clear();
    }
  }

  std::vector<std::vector<Prediction>> predictions;
  auto next = flat.begin();
  for (const Feed& feed : feeds) {
    predictions.emplace_back(next, next + feed.predictions);
    next += feed.predictions;
  }
  return predictions;
}

std::vector<std::vector<Prediction>> Engine::compare(std::span<Sequence* const> sequences,
                                                     std::span<const int> tokens,
                                                     std::span<const int> targets,
                                                     const FeedOptions& options) {
  std::vector<std::vector<Prediction>> predictions(sequences.size());
  const Buffer reference = backend_->allocate(kLogitRows, config_.vocab_size);
  for (size_t first = 0; first < tokens.size(); first += kLogitRows) {
    const int count = static_cast<int>(std::min<size_t>(kLogitRows, tokens.size() - first));
    for (size_t index = 0; index < sequences.size(); ++index) {
      const Feed feed{sequences[index], tokens.subspan(first, count), count,
                      targets.subspan(first, count)};
      check(feed);
      const Rows logits = (index == 0 ? reference : logits_).first(count);
      run_model({&feed, 1}, options.observer);
      model_->logits(0, logits);
      const std::vector<Prediction> part = backend_->predict(
          logits, feed.targets, options.barred_ids, reference.first(index == 0 ? 0 : count));
      predictions[index].insert(predictions[index].end(), part.begin(), part.end());
      if (options.on_progress) options.on_progress();
    }
  }
  return predictions;
}

std::vector<std::vector<Prediction>> Engine::follow(std::span<Sequence* const> sequences,
                                                    std::span<const int> tokens,
                                                    const FeedOptions& options) {
  check({sequences[0], tokens.first(1)});
  auto predictions =
      compare(sequences, tokens.first(tokens.size() - 1), tokens.subspan(1), options);
  for (size_t index = 0; index < sequences.size(); ++index) {
    const Rows reference = sequences[0]->next_logits().first(index == 0 ? 0 : 1);
    predictions[index].insert(predictions[index].begin(),
                              backend_->predict(sequences[index]->next_logits(), tokens.first(1),
                                                options.barred_ids, reference)[0]);
  }
  return predictions;
}

void Engine::attend(int layer, const Feed& feed, Rows qkv, Rows out) {
  if (layer == 0) feed.sequence->announce(feed.tokens);
  attend_in_rounds(layer, {&feed, 1}, qkv, out);
}

std::vector<float> Engine::logits(Sequence& sequence, std::span<const int> tokens) {
  Feed rest{&sequence, tokens, static_cast<int>(tokens.size())};
  check(rest);
  std::vector<float> all;
  while (!rest.tokens.empty()) {
    const Feed feed = take_front(rest, std::min(kLogitRows, token_count(rest)));
    run_model({&feed, 1}, {});
    model_->logits(0, logits_.first(feed.predictions));
    const std::vector<float> part = backend_->download(logits_.first(feed.predictions));
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace kvstress
