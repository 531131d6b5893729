// Prompts that go through the engine together: one pass over what their cells share, from which
// each cell forks where it begins to differ.
#pragma once

#include "engine/cache/sequence.h"
#include "engine/forward/engine.h"
#include "engine/sweep/decoder.h"
#include "engine/sweep/plan.h"
#include "engine/sweep/prompt.h"
#include "engine/sweep/sweep.h"
#include "engine/sweep/waves.h"

namespace kvstress {

class Batch {
 public:
  // The prompts are all of one kind of work, and agree in barred_at_first() and their repeats.
  Batch(Engine& engine, std::span<const Compression> cells, const SweepOptions& options,
        std::span<const Prompt> prompts);

  // [prompt][by repeat, the entries of Prompt::cells]. Waves are for a batch of one prompt; without
  // them, all cells go at once.
  std::vector<std::vector<Outcome>> run(std::span<const Wave> waves = {}) &&;

 private:
  // The full-attention pass over one prefill.
  struct Trunk {
    int prompt;
    Prefill prefill;
    std::optional<Sequence> sequence;  // From its first token until its last branch has left.
    size_t branches_made = 0;
    std::optional<Prediction> next;        // From the prefill's last token.
    std::optional<SequenceScores> scores;  // While the next branch shares them with the last.
  };

  // One cell's own sequence.
  struct Branch {
    const Trunk* trunk;
    BranchPlan plan;
    Sequence sequence;
    std::optional<Prediction> next;  // From the last token fed, where that was asked for.
  };

  void run_wave(const Wave& wave, bool is_first);
  Sequence& shared_sequence(Trunk& trunk);
  Feed feed_up_to(Sequence& sequence, const Trunk& trunk, size_t end) const;
  Branch fork(Trunk& trunk, const BranchPlan& plan);
  void branch_off(Trunk& trunk, size_t most, std::vector<Branch>& branches);
  void grow(std::span<Trunk* const> trunks);
  std::vector<Branch> branch_off(const Wave& wave);
  std::vector<Branch> read_to_end(std::vector<Branch> branches);
  void generate(std::vector<Branch> branches, decltype(generate_replies)& decode);
  void score_choices(std::vector<Branch> branches);
  void score_tokens(Trunk& trunk);
  void run_presses();

  const Prompt& prompt_of(const Branch& branch) const { return prompts_[branch.trunk->prompt]; }
  Outcome& outcome_of(const Branch& branch, int repeat = 0);
  void record_cache(const Branch& branch, const Sequence& sequence);

  Engine& engine_;
  std::span<const Compression> cells_;
  const SweepOptions& options_;
  std::vector<int> barred_ids_;
  FeedOptions feed_options_;
  std::span<const Prompt> prompts_;
  std::vector<Trunk> trunks_;
  std::vector<std::vector<Outcome>> outcomes_;
};

}  // namespace kvstress
