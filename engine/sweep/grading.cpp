// Feeds `full`'s reply, and the right answer, through each cell's cache by the rules of its regime.
#include <algorithm>
#include <cassert>
#include <list>
#include <map>

#include "engine/sweep/decoder.h"

namespace kvstress {
namespace {

bool has_replies(const DecodeRequest& request) { return !request.outcome->reply_starts.empty(); }

// The cells of one prompt, with `full` first. They take each step together.
class Followers {
 public:
  Followers(Engine& engine, const Prompt& prompt, const SweepOptions& options)
      : engine_(engine), prompt_(prompt), options_(options) {}

  // Follows with a fork, so that the request can still decode a reply of its own.
  void add(const DecodeRequest& request) {
    const bool is_full = request.plan->is_reference;
    Cell& cell = *cells_.emplace(is_full ? cells_.begin() : cells_.end(), request);
    if (is_full) full_ = cell.result;
  }

  // Once `full` has its replies.
  void follow() {
    const int turns = static_cast<int>(full_->reply_starts.size());
    for (int turn = 0; turn < turns; ++turn) {
      const std::vector<int> barred =
          turn == 0 ? barred_at_first(prompt_, options_) : options_.barred_ids;
      const FeedOptions options{barred, options_.on_progress, {}, /*keeps_logits=*/true};
      open_turn(options);
      const bool is_last = turn + 1 == turns;
      if (is_last && !prompt_.answer.empty()) score_answer(options);
      if (is_last && !prompt_.grading.follows_reply) break;
      read_reply(full_->reply(turn), options);
    }
    for (Cell& cell : cells_) hand_over(cell);
    cells_.clear();
  }

 private:
  struct Cell {
    explicit Cell(const DecodeRequest& request)
        : result(request.outcome),
          followed(has_replies(request) ? Outcome() : *request.outcome),
          decoder({request.prompt, request.plan, request.next_step, &followed,
                   request.sequence.fork()}) {}

    Outcome* result;
    Outcome followed;  // As if the cell had given `full`'s replies.
    Decoder decoder;
  };

  void open_turn(const FeedOptions& options) {
    std::vector<Feed> feeds;
    for (Cell& cell : cells_) feeds.push_back(cell.decoder.open_turn());
    engine_.feed(feeds, options);
    for (Cell& cell : cells_) cell.decoder.begin_reply();
  }

  // Has each cell's sequence predict `tokens`, and adds how it did to a list of its outcome.
  void score(std::span<Sequence* const> sequences, std::span<const int> tokens,
             std::vector<TokenScore> Outcome::*list, const FeedOptions& options) {
    const int start = sequences[0]->tokens_seen();
    const auto predictions = engine_.follow(sequences, tokens, options);
    auto own = predictions.begin();
    for (Cell& cell : cells_) {
      const BranchPlan& plan = cell.decoder.plan();
      for (int index = 0; index < std::ssize(tokens); ++index) {
        const Prediction& prediction = (*own)[index];
        require_finite(prediction, prompt_, *plan.policy);
        (cell.followed.*list)
            .push_back({.logprob = prediction.target_logprob,
                        .divergence = prediction.divergence,
                        .same_top = prediction.token == predictions[0][index].token,
                        .full_logprob = predictions[0][index].target_logprob,
                        .before_compression = start + index <= plan.uncompressed_tokens});
      }
      ++own;
    }
  }

  void score_answer(const FeedOptions& options) {
    const std::optional<std::span<const int>> thoughts = full_->before_answer();
    if (!thoughts) return;
    std::list<Sequence> forks;
    std::vector<Sequence*> sequences;
    std::vector<Feed> feeds;
    for (Cell& cell : cells_) {
      sequences.push_back(&forks.emplace_back(cell.decoder.sequence().fork()));
      feeds.push_back({sequences.back(), *thoughts, thoughts->empty() ? 0 : 1});
    }
    engine_.feed(feeds, options);
    score(sequences, prompt_.answer, &Outcome::answer_tokens, options);
  }

  void read_reply(std::span<const int> reply, const FeedOptions& options) {
    std::vector<Sequence*> sequences;
    for (Cell& cell : cells_) sequences.push_back(&cell.decoder.sequence());
    if (!reply.empty()) score(sequences, reply, &Outcome::tokens, options);
    for (Cell& cell : cells_) {
      cell.followed.output_ids.insert(cell.followed.output_ids.end(), reply.begin(), reply.end());
      cell.decoder.close_turn(options_.list_kept);
    }
  }

  void hand_over(Cell& cell) const {
    if (cell.result != full_ && !prompt_.grading.decodes) {
      *cell.result = std::move(cell.followed);
      return;
    }
    cell.result->answer_tokens = std::move(cell.followed.answer_tokens);
    if (prompt_.grading.follows_reply) cell.result->tokens = std::move(cell.followed.tokens);
  }

  Engine& engine_;
  const Prompt& prompt_;
  const SweepOptions& options_;
  std::list<Cell> cells_;  // A list, since a decoder points into its cell.
  const Outcome* full_ = nullptr;
};

// A cell that has only followed would have given `full`'s reply up to the first token that it ranks
// otherwise. A few tokens from there on show what went wrong.
void decode_excerpts(Engine& engine, std::vector<DecodeRequest> requests,
                     const SweepOptions& options) {
  std::erase_if(requests, [](const DecodeRequest& request) {
    return std::ranges::all_of(request.outcome->tokens, &TokenScore::same_top);
  });
  std::list<std::pair<Outcome*, Outcome>> excerpts;
  for (DecodeRequest& request : requests) {
    const Outcome& followed = *request.outcome;
    const auto parting = std::ranges::find(followed.tokens, false, &TokenScore::same_top);
    request.opening = std::span(followed.output_ids).first(parting - followed.tokens.begin());
    request.outcome = &excerpts.emplace_back(request.outcome, Outcome()).second;
  }
  generate_replies(engine, std::move(requests), options);
  for (auto& [outcome, excerpt] : excerpts) outcome->output_ids = std::move(excerpt.output_ids);
}

}  // namespace

void generate_and_grade(Engine& engine, std::vector<DecodeRequest> requests,
                        const SweepOptions& options) {
  std::map<const Prompt*, Followers> followers;
  std::vector<DecodeRequest> decoding;
  std::vector<DecodeRequest> only_following;
  for (DecodeRequest& request : requests) {
    const Prompt& prompt = *request.prompt;
    if (prompt.grading.is_on())
      followers.try_emplace(&prompt, engine, prompt, options).first->second.add(request);
    if (has_replies(request)) continue;
    const bool decodes = prompt.grading.decodes || request.plan->is_reference;
    assert(decodes || prompt.script.turns().size() == 1);
    (decodes ? decoding : only_following).push_back(std::move(request));
  }
  requests.clear();  // A follower that shared its cache with one would copy it.
  generate_replies(engine, std::move(decoding), options);
  for (auto& [prompt, cells] : followers) cells.follow();
  decode_excerpts(engine, std::move(only_following), options);
}

}  // namespace kvstress
