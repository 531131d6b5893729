#include "engine/sweep/decoder.h"

#include <algorithm>
#include <cassert>
#include <list>
#include <utility>

#include "common/error.h"
#include "common/lists.h"
#include "engine/cache/marked_entries.h"

namespace kvstress {
namespace {

// Calls note(held, heads, statement, answer) with each layer's counts of each needle of the turn.
template <typename Note>
void count_needles(const Prompt& prompt, int turn, const Sequence& sequence, Outcome& outcome,
                   const Note& note) {
  outcome.needles.resize(prompt.needles.size());
  std::vector<Span> spans;
  std::vector<NeedleHeld*> asked;
  for (size_t index = 0; index < prompt.needles.size(); ++index) {
    const AskedNeedle& needle = prompt.needles[index];
    if (needle.turn != turn) continue;
    spans.insert(spans.end(), {needle.statement, needle.answer});
    asked.push_back(&outcome.needles[index]);
  }
  if (asked.empty()) return;
  // The same in every cell, however long its reply turns out.
  const int fed = std::max(0, static_cast<int>(outcome.reply(turn).size()) - 1);
  const int seen_at_cap =
      sequence.tokens_seen() - fed + std::max(0, prompt.script.max_new_tokens() - 1);
  for (const LayerView& layer : sequence.views()) {
    const std::vector<int> counts = count_held(layer.cache, spans);
    for (size_t index = 0; index < asked.size(); ++index) {
      if (spans[2 * index].begin < layer.shape().first_visible(seen_at_cap)) continue;
      note(*asked[index], layer.shape().kv_heads, counts[2 * index], counts[2 * index + 1]);
    }
  }
}

// Each fills its part of Outcome::needles, for the needles of this turn.
void count_needles_at_start(const Prompt& prompt, int turn, const Sequence& sequence,
                            Outcome& outcome) {
  count_needles(prompt, turn, sequence, outcome,
                [](NeedleHeld& held, int heads, int statement, int answer) {
                  held.heads += heads;
                  held.statement += statement;
                  held.answer += answer;
                });
}

void count_needles_at_end(const Prompt& prompt, int turn, const Sequence& sequence,
                          Outcome& outcome) {
  count_needles(prompt, turn, sequence, outcome,
                [](NeedleHeld& held, int /*heads*/, int statement, int /*answer*/) {
                  held.statement_at_end += statement;
                });
}

}  // namespace

Decoder::Decoder(DecodeRequest request)
    : request_(std::move(request)),
      prompt_(*request_.prompt),
      plan_(*request_.plan),
      outcome_(*request_.outcome),
      step_(prompt_.script.steps.data() + request_.next_step) {}

Feed Decoder::open_turn() {
  fed_.clear();
  if (turn_ > 0 && step_->kind != Step::kRewind) fed_.push_back(outcome_.output_ids.back());
  for (; step_->kind != Step::kGenerate; ++step_) {
    fed_.insert(fed_.end(), step_->tokens.begin(), step_->tokens.end());
    if (step_->kind == Step::kRewind) request_.sequence = std::exchange(marked_, {}).value();
    if (step_->kind == Step::kMark && step_[1].kind != Step::kGenerate) {
      assert(fed_.empty());
      marked_ = request_.sequence.fork();
    }
  }
  return {&request_.sequence, fed_, fed_.empty() ? 0 : 1};
}

void Decoder::take(const std::vector<Prediction>& predictions) {
  if (!predictions.empty()) request_.next = predictions.back();
}

void Decoder::begin_reply() {
  request_.sequence.begin_answer(plan_.policy->kv_format(), /*with_last_token=*/true);
  // What is marked just before a reply already has the answer's number type.
  if (step_[-1].kind == Step::kMark) marked_ = request_.sequence.fork();
  writer_.emplace(prompt_, *step_, outcome_);
  count_needles_at_start(prompt_, turn_, request_.sequence, outcome_);
  if (const Inspection* look = request_.inspection; look != nullptr && look->at_reply_start)
    look->at_reply_start(turn_, request_.sequence);
}

std::optional<Feed> Decoder::next_token(Backend& backend, std::span<const int> barred) {
  Sequence& sequence = request_.sequence;
  if (const auto& opening = request_.opening) {
    if (reply().size() < opening->size()) {
      for (const int token : *opening) writer_->add(token, 0, false);
      return Feed{&sequence, *opening, 1};
    }
  }
  if (step_->max_tokens == 0) return std::nullopt;
  const Prediction& next = request_.next.value();
  require_finite(next, prompt_, *plan_.policy);
  const auto [token, logprob] =
      prompt_.sampling.is_on() ? writer_->draw(backend.download(sequence.next_logits()), barred)
                               : ReplyWriter::Drawn{next.token, next.logprob};
  const std::span<const int> fed =
      writer_->add(token, logprob, sequence.tokens_seen() <= plan_.uncompressed_tokens);
  if (fed.empty() ||
      (request_.opening && reply().size() == request_.opening->size() + kExcerptTokens))
    return std::nullopt;
  return Feed{&sequence, fed, 1};
}

void Decoder::close_turn(bool list_kept) {
  const CacheUsage usage = request_.sequence.usage();
  record_peaks(outcome_, *plan_.policy, usage);
  // The means are over the steps of all replies so far.
  const double share =
      turn_ == 0 ? 1
                 : static_cast<double>(reply().size()) /
                       static_cast<double>(std::max<size_t>(1, outcome_.output_ids.size()));
  outcome_.mean_bytes += share * (usage.mean_bytes - outcome_.mean_bytes);
  outcome_.mean_policy_bytes += share * (usage.mean_policy_bytes - outcome_.mean_policy_bytes);
  outcome_.read_bytes += share * (usage.read_bytes - outcome_.read_bytes);
  count_needles_at_end(prompt_, turn_, request_.sequence, outcome_);
  if (const Inspection* look = request_.inspection; look != nullptr && look->at_reply_end)
    look->at_reply_end(turn_, request_.sequence, outcome_);
  ++turn_;
  ++step_;
  if (list_kept && !has_turn()) outcome_.kept = request_.sequence.kept();
}

void record_peaks(Outcome& outcome, const Policy& policy, const CacheUsage& usage) {
  // Choices come in an order that depends on the other cells, and that must leave no trace.
  if (std::pair(usage.evicted, usage.evicted_by_ties) >
      std::pair(outcome.evicted, outcome.evicted_by_ties)) {
    outcome.evicted = usage.evicted;
    outcome.evicted_by_ties = usage.evicted_by_ties;
  }
  if (policy.quantises()) outcome.quantised = std::max(outcome.quantised, usage.quantised);
  if (policy.kind() == MethodKind::kSelects)
    outcome.skipped = std::max(outcome.skipped.value_or(0), usage.skipped);
  if (policy.kind() == MethodKind::kEncodes)
    outcome.encoded = std::max(outcome.encoded.value_or(0), usage.encoded);
  outcome.peak_bytes = std::max(outcome.peak_bytes, usage.peak_bytes);
  outcome.policy_bytes = std::max(outcome.policy_bytes, usage.peak_policy_bytes);
}

void require_finite(const Prediction& prediction, const Prompt& prompt, const Policy& policy) {
  if (prediction.finite) return;
  throw Error("{}: the logits hold a NaN or an infinity under the policy {}; check the weights",
              prompt.name, policy.spec());
}

std::vector<int> barred_at_first(const Prompt& prompt, const SweepOptions& options) {
  std::vector<int> barred = options.barred_ids;
  if (prompt.script.turns().at(0).step->ignore_eos) add_all_new(barred, prompt.stop_ids);
  return barred;
}

void generate_replies(Engine& engine, std::vector<DecodeRequest> requests,
                      const SweepOptions& options) {
  if (requests.empty()) return;
  std::vector<int> barred = barred_at_first(*requests[0].prompt, options);
  const bool samples = std::ranges::any_of(
      requests, [](const DecodeRequest& request) { return request.prompt->sampling.is_on(); });
  // A list, since feeds point into it. One that is over is dropped at once, with its cache.
  std::list<Decoder> waiting;
  for (DecodeRequest& request : requests) waiting.emplace_back(std::move(request));

  std::list<Decoder> decoding;
  std::vector<Feed> feeds;
  const auto feed_all = [&] {
    const auto predictions =
        engine.feed(feeds, {barred, options.on_progress, {}, /*keeps_logits=*/samples});
    auto heard = predictions.begin();
    for (Decoder& decoder : decoding) decoder.take(*heard++);
    feeds.clear();
  };
  for (; !waiting.empty(); barred = options.barred_ids) {
    decoding.swap(waiting);
    for (Decoder& decoder : decoding) feeds.push_back(decoder.open_turn());
    feed_all();
    for (Decoder& decoder : decoding) decoder.begin_reply();
    while (!decoding.empty()) {
      for (auto next = decoding.begin(); next != decoding.end();) {
        const auto one = next++;
        if (const std::optional<Feed> feed = one->next_token(engine.backend(), barred)) {
          feeds.push_back(*feed);
          continue;
        }
        one->close_turn(options.list_kept);
        if (one->has_turn()) {
          waiting.splice(waiting.end(), decoding, one);
        } else {
          decoding.erase(one);
        }
      }
      feed_all();
    }
  }
}

}  // namespace kvstress
