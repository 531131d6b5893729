// One set of samples through its cells: samples become prompts, and outcomes become records.
#pragma once

#include "engine/sweep/estimate.h"
#include "engine/sweep/sweep.h"
#include "evaluator/plan/workload.h"
#include "evaluator/run/record_index.h"
#include "evaluator/runners/engine/metadata.h"
#include "tasks/reply.h"

namespace kvstress {

// Covers every token id that the model is given, and the new-token cap.
std::string prompt_digest(const Sample& sample);
// Over all its requests. Of several choices, or turns that restart, the longest counts.
int prompt_tokens(const Sample& sample);

// The shard's samples that lack a record in some cell.
std::vector<int> pending_samples(const PlannedSet& set, const RecordIndex& index, Shard shard);
// A few of them, evenly spread.
std::vector<int> samples_to_estimate(const std::vector<int>& pending);
// What the records of all the sample's cells share.
SampleRecord unanswered_record(int index, const Sample& sample);
// Adds what one request did to the cache, and its tokens.
void add_outcome(SampleRecord& record, const Outcome& outcome);
// Adds them to the record's output.
void add_replies(SampleRecord& record, std::span<const Reply> replies);
void add_scores(SampleRecord& record, std::span<const Score> scores);

// Takes the records of one sample.
using RecordSink = std::function<void(std::span<const SampleRecord>)>;

class SetSweep {
 public:
  // The work is whatever `index` lacks now of the shard's samples. All must outlive this.
  SetSweep(const WorkSet& set, const PlannedSet& planned, const Workload& workload,
           const RecordIndex& index, const RunConfig& config);

  const PlannedSet& planned() const { return planned_; }
  int pending() const { return static_cast<int>(pending_.size()); }

  // For all pending samples, from a few of them. The byte counts are those of the largest.
  SweepEstimate estimate(const ModelConfig& model) const;

  // `done` gets each sample's records, in the order of the samples.
  void run(Engine& engine, const SweepOptions& options, const RecordSink& done) const;

  // One of the set's cells, under an inspection. A cell may be given several times.
  struct Rerun {
    int cell = 0;
    const Inspection* inspection = nullptr;
  };
  struct RerunResult {
    SampleRecord record;
    Response response;
    Outcome outcome;
  };
  // Runs a sample of one request, whether or not it is pending.
  std::vector<RerunResult> rerun(Engine& engine, const SweepOptions& options, int index,
                                 std::span<const Rerun> reruns) const;
  Sample sample(int index) const { return set_.samples->sample(index); }
  const Tokenizer& tokenizer() const { return format_.tokenizer(); }

 private:
  // [request][position in Prompt::cells]
  using Outcomes = std::vector<std::vector<Outcome>>;

  std::vector<Prompt> prompts_of(int index, const Sample& sample) const;
  std::vector<Reply> replies_of(const Sample& sample, const Outcome& outcome) const;
  bool answered_before_compression(const Sample& sample, const Outcome& outcome) const;
  std::vector<SampleRecord> records_of(int index, const Sample& sample,
                                       const Outcomes& outcomes) const;

  const WorkSet& set_;
  const PlannedSet& planned_;
  const PromptFormat& format_;
  const RecordIndex& index_;
  std::vector<Compression> compressions_;
  MetadataBuilder metadata_;
  std::vector<int> pending_;
};

}  // namespace kvstress
