#include "engine/sweep/generation.h"

#include <list>
#include <utility>

#include "common/lists.h"
#include "engine/sweep/inspection.h"
#include "engine/sweep/needle_count.h"
#include "engine/sweep/outcomes.h"

namespace kvstress {
namespace {

// A speaker in the course of its turns.
class Conversation {
 public:
  explicit Conversation(Speaker speaker)
      : speaker_(std::move(speaker)), prompt_(*speaker_.prompt), outcome_(*speaker_.outcome) {}

  bool has_turn() const { return turn_ <= std::ssize(prompt_.sequel.turns); }

  // What is to be fed before this turn's reply. It may be nothing.
  Feed open_turn() {
    if (saved_) speaker_.sequence = *std::exchange(saved_, std::nullopt);
    save_if(SequelKind::kRestart);
    fed_.clear();
    if (turn_ > 0) {
      fed_ = prompt_.sequel.turns[turn_ - 1];
      if (is(SequelKind::kAfterGap)) fed_.insert(fed_.begin(), outcome_.output_ids.back());
    } else if (is(SequelKind::kRestart)) {
      fed_ = prompt_.question;
    }
    return {&speaker_.sequence, fed_, fed_.empty() ? 0 : 1};
  }

  void hear(const std::vector<Prediction>& predictions) {
    if (!predictions.empty()) speaker_.next = predictions.back();
  }

  void begin_reply() {
    speaker_.sequence.begin_answer(speaker_.policy->kv_format(), /*with_last_token=*/true);
    save_if(SequelKind::kGoldHistory);
    outcome_.reply_starts.push_back(static_cast<int>(outcome_.output_ids.size()));
    outcome_.before_compression = 0;
    count_needles_at_start(prompt_, turn_, speaker_.sequence, outcome_);
    if (const Inspection* look = speaker_.inspection; look != nullptr && look->at_reply_start)
      look->at_reply_start(turn_, speaker_.sequence);
  }

  // Adds the predicted token to the reply, and returns it as a feed unless the reply has ended.
  std::optional<Feed> speak() {
    const bool is_gap = turn_ == 0 && is(SequelKind::kAfterGap);
    const int cap = is_gap ? prompt_.sequel.gap : prompt_.max_new_tokens;
    if (cap == 0) return std::nullopt;
    const Prediction& next = speaker_.next.value();
    require_finite(next, prompt_, *speaker_.policy);
    outcome_.output_ids.push_back(next.token);
    outcome_.logprobs.push_back(next.logprob);
    outcome_.before_compression += speaker_.sequence.tokens_seen() <= speaker_.uncompressed_tokens;
    if (!is_gap && is_complete()) return std::nullopt;
    if (std::ssize(reply()) < cap) return Feed{&speaker_.sequence, {&next.token, 1}, 1};
    outcome_.hit_cap = outcome_.hit_cap || !is_gap;
    return std::nullopt;
  }

  void close_turn(bool list_kept) {
    const CacheUsage usage = speaker_.sequence.usage();
    record_peaks(outcome_, *speaker_.policy, usage);
    // The means are over the steps of all replies so far.
    const double share =
        turn_ == 0 ? 1
                   : static_cast<double>(reply().size()) /
                         static_cast<double>(std::max<size_t>(1, outcome_.output_ids.size()));
    outcome_.mean_bytes += share * (usage.mean_bytes - outcome_.mean_bytes);
    outcome_.mean_policy_bytes += share * (usage.mean_policy_bytes - outcome_.mean_policy_bytes);
    count_needles_at_end(prompt_, turn_, speaker_.sequence, outcome_);
    if (const Inspection* look = speaker_.inspection; look != nullptr && look->at_reply_end)
      look->at_reply_end(turn_, speaker_.sequence, reply());
    ++turn_;
    if (list_kept && !has_turn()) outcome_.kept = speaker_.sequence.kept();
  }

 private:
  bool is(SequelKind kind) const { return prompt_.sequel.kind == kind; }
  std::span<const int> reply() const { return outcome_.reply(turn_); }
  bool is_complete() const {
    return holds(prompt_.stop_ids, reply().back()) ||
           (prompt_.is_complete && prompt_.is_complete(reply()));
  }
  void save_if(SequelKind kind) {
    if (is(kind) && turn_ < std::ssize(prompt_.sequel.turns)) saved_ = speaker_.sequence.fork();
  }

  Speaker speaker_;
  const Prompt& prompt_;
  Outcome& outcome_;
  int turn_ = 0;
  std::optional<Sequence> saved_;  // Where the next turn starts, if not after this one's reply.
  std::vector<int> fed_;
};

}  // namespace

std::vector<int> barred_at_first(const Prompt& prompt, const SweepOptions& options) {
  std::vector<int> barred = options.barred_ids;
  if (prompt.sequel.kind == SequelKind::kAfterGap) add_all_new(barred, prompt.stop_ids);
  return barred;
}

void generate_replies(Engine& engine, std::vector<Speaker> speakers, const SweepOptions& options) {
  if (speakers.empty()) return;
  std::vector<int> barred = barred_at_first(*speakers[0].prompt, options);
  // A list, since feeds point into it. One that is over is dropped at once, with its cache.
  std::list<Conversation> waiting;
  for (Speaker& speaker : speakers) waiting.emplace_back(std::move(speaker));

  std::list<Conversation> speaking;
  std::vector<Feed> feeds;
  const auto feed_all = [&] {
    const auto predictions = engine.feed(feeds, {barred, options.on_progress});
    auto heard = predictions.begin();
    for (Conversation& conversation : speaking) conversation.hear(*heard++);
    feeds.clear();
  };
  for (; !waiting.empty(); barred = options.barred_ids) {
    speaking.swap(waiting);
    for (Conversation& conversation : speaking) feeds.push_back(conversation.open_turn());
    feed_all();
    for (Conversation& conversation : speaking) conversation.begin_reply();
    while (!speaking.empty()) {
      for (auto next = speaking.begin(); next != speaking.end();) {
        const auto one = next++;
        if (const std::optional<Feed> feed = one->speak()) {
          feeds.push_back(*feed);
          continue;
        }
        one->close_turn(options.list_kept);
        if (one->has_turn()) {
          waiting.splice(waiting.end(), speaking, one);
        } else {
          speaking.erase(one);
        }
      }
      feed_all();
    }
  }
}

}  // namespace kvstress
