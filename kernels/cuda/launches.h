// The kernels in device/, as host functions that queue them on a stream. Every pointer and Rows
// here is on the device.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/algebra.h"
#include "kernels/backend.h"
#include "kernels/formats/block_format.h"
#include "kernels/gpu_layout.h"

namespace kvstress::cuda {

// Throws an Error that names the call.
void check(cudaError_t status, const char* call);

constexpr int kMaxHeadDim = 256;
constexpr int kMaxTensorHeadDim = 128;
// Attention without tensor cores gives each block this many slots, and merges the blocks' results.
constexpr int kSplitSlots = 256;

// Numbers of one of the weights' types, row-major.
struct TypedRows {
  void* data;
  NumberType type;
  int width;  // Also the stride.
};

struct ByteRows {
  void* data;
  size_t row_bytes;
  size_t pitch;  // From one row to the next.
};

// [position][cosines, then sines]. Null if positions are learned.
struct RotaryRows {
  const float* table;
  int pairs;
};

// A VectorFormat with all that it points to, and what the host computes from it.
struct DeviceFormat {
  VectorFormat vectors;
  BlockFormat type;
  float table[16];
  int blocks;
  int header_bytes;
  float factor;
  float inverse_factor;
  float length_factor;  // From a stored vector's length to its own.
  float signs[kMaxHeadDim];
};

// A head's keys, or its values. See GpuHeadLayout.
struct HalfView {
  uint32_t* codes;
  std::byte* headers;
  std::byte* waiting;  // Null without a residual.
  const DeviceFormat* format;
  int words;          // Of a slot's codes.
  int first_waiting;  // With KIVI a slot, and otherwise a position.
  NumberType waiting_type;
  FloatType floats;  // Of plain floats. Coded types are fetched as f32.
  float scale;
  bool is_coded;
  bool is_rotated;
  bool by_channel;
};

// One KV head of one sequence. Unlike on the CPU, slots are in the order of positions.
struct HeadView {
  HalfView keys;
  HalfView values;
  int* positions;
  float* attention_sums;  // Or null.
  VoteCount* votes;       // [slot][ballot]
  int ballots;
  int waiting_rows;
  int kivi_residual;  // Slot s waits in row s % kivi_residual. 0 for other types.
  int head_dim;
  int entries;
  int tokens_seen;
  bool reindex;
  RotaryRows rotary;
};

// The queries of one head's group, for consecutive tokens. A row is one member of one token.
struct QueryRun {
  HeadView head;
  Rows queries;  // [token][member × head_dim]
  int group;
  int first_position;
  int window;
  float score_scale;
  NumberType product_type;  // What queries and keys are rounded to before they are multiplied.

  float* partials;     // [row][split][highest, sum, weighted values]. Scratch.
  float* normalisers;  // [row][highest, 1 / sum]. Scratch.

  // What is wanted. Each may be null.
  Rows out;
  float* totals;          // By slot: gains the mean attention, or a vote.
  float vote_threshold;   // 0 to add the attention itself.
  Rows attention;         // [row][slot]
  const Ballot* ballots;  // Those of the head's votes.

  constexpr bool has_tally() const {
    return totals != nullptr || attention.data != nullptr || ballots != nullptr;
  }

  constexpr QueryRun tokens(int first, int count) const {
    QueryRun part = *this;
    part.queries = queries.slice(first, count);
    part.first_position += first;
    if (out.data != nullptr) part.out = out.slice(first, count);
    if (attention.data != nullptr) part.attention = attention.slice(first * group, count * group);
    return part;
  }
};

struct AppendJob {
  HeadView head;  // As it is with the new entries.
  Rows keys;
  Rows values;
};

// KIVI's keys from `first_slot` on leave their residual.
struct ChannelJob {
  HalfView keys;
  const void* rows;  // [count][head_dim], in the type in which they waited.
  int first_slot;
  int count;
};

// Rotation::rotate, rotate_query and rotate_back.
enum class Turn { kEntry, kQuery, kBack };

// Each row has whole vectors. `to` may be `from`.
struct TurnJob {
  const DeviceFormat* format;
  Rows from;
  Rows to;
};

// Of the entries that selections have let go.
struct DropCounts {
  unsigned hidden;
  unsigned tied;
};

// Fills all of `to` from `from`.
struct CopyJob {
  HeadView from;
  HeadView to;
  int* slots;                 // Which of `from`, ascending. Null for its first ones.
  const float* scores;        // By slot of `from`, to select those by.
  DropCounts* dropped;        // A selection adds to it.
  const int* ballot_sources;  // For each ballot of `to`, that of `from` or -1. Null for the same.
  void* gathered_keys;        // Where recoding leaves the keys that a ChannelJob must take.
};

enum class Recoding { kRequantised, kOtherType };

struct RollingSlots {
  float* stays = nullptr;   // By slot: 1, or 0 once it is evicted.
  float* logits = nullptr;  // [member][slot], of the token at hand. Scratch.
};

// The two lowest of some survival ranks.
struct LowestRanks {
  uint64_t rank;
  uint64_t next;
  int slot;  // Of the lowest.
};

// One head of a RollingEviction. The heads of a layer are neighbours in a list of these.
struct RollingRun {
  QueryRun run;  // Its head already holds all of its tokens.
  RollingScore score;
  int head;
  int heads;
  int first_protection;
  const float* held_scores;
  const float* new_scores;
  DropCounts* dropped;
  RollingSlots slots;
  float* scores;        // By slot, those that never change. Scratch.
  LowestRanks* lowest;  // By split. Scratch.
};

// The largest of a launch's runs, in each direction.
struct RunExtent {
  int runs;
  int tokens;
  int group;
  int entries;
  int head_dim;
};

// device/rows.cu
// Small arrays travel as kernel arguments: a copy from the host's memory could wait for the stream.
void store_bytes(cudaStream_t stream, const void* host, size_t bytes, ByteRows to);
void narrow_rows(cudaStream_t stream, Rows from, TypedRows to);
// to[i] = from[rows[i]], or from[i] without `rows`.
void gather_rows(cudaStream_t stream, TypedRows from, const int* rows, Rows to, Store store);
void add_bias(cudaStream_t stream, const float* bias, Rows out, Store store);
void normalize_rows(cudaStream_t stream, Rows x, const Norm& norm, Rows out);
void activate_rows(cudaStream_t stream, Rows x, Activation activation, bool gated);
void rotate_rows(cudaStream_t stream, Rows heads, int head_dim, RotaryRows rotary,
                 const int* positions, float factor);

// device/algebra.cu
void read_slots(cudaStream_t stream, HeadView head, EntryPart part, int first_slot, Rows to);
void combine_rows(cudaStream_t stream, Rows x, Operation operation, Rows y, Rows out);
void fold_rows(cudaStream_t stream, Rows x, Operation operation, Rows out);
void reduce_rows(cudaStream_t stream, Rows x, Reduction reduction, Rows out);
void softmax_rows(cudaStream_t stream, Rows x, const SoftmaxRule& rule);
void mark_top_of_rows(cudaStream_t stream, Rows x, const TopRule& rule);

// device/predict.cu
void predict_rows(cudaStream_t stream, Rows logits, const int* targets, const int* barred,
                  int barred_count, Rows reference, Prediction* out);

// device/split_attention.cu. Attending writes the normalisers, which a tally then reads.
void attend_in_splits(cudaStream_t stream, const QueryRun* runs, RunExtent extent);
void tally_attention(cudaStream_t stream, const QueryRun* runs, RunExtent extent);
// device/prompt_attention.cu
void attend_on_tensor_cores(cudaStream_t stream, const QueryRun* runs, RunExtent extent,
                            NumberType type);

// device/rolling.cu
void roll_through(cudaStream_t stream, const RollingRun* rolls, const Protection* protections,
                  RunExtent extent, int multiprocessors);

// device/encode.cu
void append_entries(cudaStream_t stream, const AppendJob* jobs, int count, int most_tokens);
// Only the keys and values, each to the slot that it had.
void recode_entries(cudaStream_t stream, const CopyJob* jobs, int count, int most_entries,
                    Recoding recoding);
void quantise_channels(cudaStream_t stream, const ChannelJob* jobs, int count, int most_blocks);
void turn_rows(cudaStream_t stream, const TurnJob* jobs, int count, int most_vectors, Turn turn);

// device/entries.cu
// Writes each job's `slots`.
void select_slots(cudaStream_t stream, const CopyJob* jobs, int count, Protection protection);
// `most_rows` counts slots, or a residual's rows. Vectors need one type on both sides.
void copy_entries(cudaStream_t stream, const CopyJob* jobs, int count, int most_rows,
                  bool with_vectors);
// sums: [query head][MomentSums' layout]
void add_query_moments(cudaStream_t stream, Rows queries, int head_dim, int first_position,
                       RotaryRows rotary, double* sums);

// device/scores.cu. Rows of scores are zero past their head's entries.
enum class EntryScore { kZero, kPosition, kAttentionSum, kKeyNorm };
void score_entries(cudaStream_t stream, const HeadView* heads, EntryScore kind, Rows out);
void read_votes(cudaStream_t stream, const HeadView* heads, int ballot, Rows out);
// `scores` holds the keys' norms, and gets the cosines. `directions` is [head][head_dim] scratch.
void key_cosines(cudaStream_t stream, const HeadView* heads, Rows directions, Rows scores);
void divide_scores(cudaStream_t stream, Rows scores, float divisor);
void average_heads(cudaStream_t stream, Rows scores);
void pool_scores(cudaStream_t stream, const HeadView* heads, Rows scores, Pooling pooling,
                 int width, int recent, Rows out);

}  // namespace kvstress::cuda
