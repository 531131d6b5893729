// What a policy sees of one layer of one sequence.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/script.h"
#include "engine/policies/calibration.h"
#include "kernels/backend.h"
#include "kernels/selection.h"

namespace kvstress {

// From the tokenizer, and the same for a whole run.
struct TokenizerMetadata {
  std::vector<bool> is_special;     // By id.
  std::vector<int> filler_counts;   // By id. Only with MetadataRequest::filler_counts.
  std::vector<int> repeat_request;  // KVzip's instructions for a first chunk, and for a later one.
  std::vector<int> resume_request;
  std::vector<int> chat_closing;
  std::vector<int> newline;
  std::vector<int> calibration;  // The filler's start. Only with MetadataRequest::calibration.
};

// What a few policies need to know of a sample besides its keys, values and queries.
struct SampleMetadata {
  uint64_t random_seed = 0;   // From the run's seed and the sample's index.
  int opening_tokens = 0;     // The chat template's, at the context's start.
  std::vector<Span> needles;  // The statements that the answer needs.
  std::vector<Span> answers;  // Every literal occurrence. Only with MetadataRequest::answers.
  std::shared_ptr<const TokenizerMetadata> tokenizer;
};

// The metadata that takes work to find, or that may be missing.
struct MetadataRequest {
  bool tokenizer = false;
  bool filler_counts = false;
  bool answers = false;
  bool calibration = false;

  void operator|=(const MetadataRequest& other) {
    tokenizer |= other.tokenizer;
    filler_counts |= other.filler_counts;
    answers |= other.answers;
    calibration |= other.calibration;
  }
};

// [KV head][slot]
using HostScores = std::vector<std::vector<float>>;

// Σ term(i). Partial sums let the compiler use vectors without reordering anything.
template <typename Term>
float sum_over(int count, const Term& term) {
  constexpr int kPartials = 8;
  std::array<float, kPartials> partials{};
  int i = 0;
  for (; i + kPartials <= count; i += kPartials) {
    for (int lane = 0; lane < kPartials; ++lane) partials[lane] += term(i + lane);
  }
  float sum = 0;
  for (; i < count; ++i) sum += term(i);
  for (const float partial : partials) sum += partial;
  return sum;
}

// A borrowed model packs these when they are first asked for, and throws if it cannot find them.
struct AttentionWeights {
  std::function<const PackedMatrix&()> queries;  // W_Q is its first rows.
  std::function<const PackedMatrix&()> out;
  // Of the whole model. Only with MetadataRequest::calibration.
  std::shared_ptr<const Calibration> calibration;
};

// What a policy keeps on the host from one eviction of a layer to the next. A fork copies it.
struct EntryState {
  struct Head {
    std::vector<int> positions;  // Ascending: the entries held when it was last brought up to date.
    std::vector<float> values;   // Equally many for each.
    std::vector<float> ahead;    // For tokens still to come, the next one last.
  };
  std::vector<Head> heads;
  int tokens_seen = 0;
};

// The simplest policies need only the cache's own scores, and the others OrderedHead's matrices.
// Only a few numbers an entry may go through the host, by the members below.
struct LayerView {
  const LayerCache& cache;
  int index;
  std::span<const int> tokens;  // By position.
  const SampleMetadata& metadata;
  const AttentionWeights& weights;
  Backend& backend;
  int layer_count = 0;
  EntryState* state = nullptr;  // Only while streaming: a single cut has no earlier eviction.
  // Also only then: the queries, keys and values of the newest token and of the rest of its block.
  Rows ahead;
  // With Scorer::reads_inputs(), in an extra pass: the length of attention's input for each query.
  std::span<const float> input_lengths;

  const AttentionShape& shape() const { return cache.shape(); }

  HostScores zeros() const;
  HostScores download(const Buffer& scores) const;
  Scores upload(const HostScores& scores) const;
  // score(head, position) for every entry.
  Scores score_positions(const std::function<float(int, int)>& score) const;
  // Of an EditableCache that has lost none: `count` from position `first` on, as
  // [head × count + entry].
  Buffer copy_entries(EntryPart part, int first, int count) const;
};

// For policies that score on the host. By slot, as an eviction would rank them: higher survives.
std::vector<uint64_t> survival_ranks(const LayerView& layer, int head,
                                     std::span<const float> scores, Protection protection);

// floor(share × count), where the share was typed as a decimal.
inline int share_of(double share, int count) { return static_cast<int>(share * count + 1e-6); }

// The `count`-th highest rank, counted from 1.
uint64_t nth_highest(std::vector<uint64_t> ranks, int count);

}  // namespace kvstress
