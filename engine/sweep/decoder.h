// Takes one cell's sequence through the rest of its script, a turn at a time.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/cache/sequence.h"
#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"
#include "engine/sweep/reply_writer.h"
#include "engine/sweep/sweep.h"

namespace kvstress {

// One cell's sequence, fed to the end of its prefill.
struct DecodeRequest {
  const Prompt* prompt;
  const BranchPlan* plan;
  size_t next_step;
  Outcome* outcome;
  Sequence sequence;
  std::optional<Prediction> next;  // From the last token fed.
  const Inspection* inspection = nullptr;
  // If set, the reply is known to begin so, and only kExcerptTokens more of it are wanted.
  std::optional<std::span<const int>> opening;
};

class Decoder {
 public:
  explicit Decoder(DecodeRequest request);

  Sequence& sequence() { return request_.sequence; }
  const BranchPlan& plan() const { return plan_; }
  Outcome& outcome() { return outcome_; }

  bool has_turn() const { return step_ <= &prompt_.script.steps.back(); }
  // Goes up to the next reply, and returns what is to be fed before it. That may be nothing.
  Feed open_turn();
  void take(const std::vector<Prediction>& predictions);
  void begin_reply();
  // Adds a token to the reply, and returns what is to be fed next unless the reply has ended.
  std::optional<Feed> next_token(Backend& backend, std::span<const int> barred);
  void close_turn(bool list_kept);

 private:
  std::span<const int> reply() const { return outcome_.reply(turn_); }

  DecodeRequest request_;
  const Prompt& prompt_;
  const BranchPlan& plan_;
  Outcome& outcome_;
  const Step* step_;
  int turn_ = 0;
  std::optional<Sequence> marked_;
  std::vector<int> fed_;
  std::optional<ReplyWriter> writer_;
};

// Counts one more of the sequences that a cell ends in. The peaks and the evictions are the highest
// among them; the means are left to the caller.
void record_peaks(Outcome& outcome, const Policy& policy, const CacheUsage& usage);

// Throws an Error that names the prompt.
void require_finite(const Prediction& prediction, const Prompt& prompt, const Policy& policy);

// What the prompt's first reply may not hold. Prompts can share a batch only if they agree in it.
std::vector<int> barred_at_first(const Prompt& prompt, const SweepOptions& options);

// Decoding of many sequences together, through all the turns of their prompts. It writes
// the replies and the use of memory to each outcome.
void generate_replies(Engine& engine, std::vector<DecodeRequest> requests,
                      const SweepOptions& options);

// The same, and what each prompt's Grading asks for. The requests hold each one's reference, which
// only follows its replies if its outcome has them already.
void generate_and_grade(Engine& engine, std::vector<DecodeRequest> requests,
                        const SweepOptions& options);

}  // namespace kvstress
