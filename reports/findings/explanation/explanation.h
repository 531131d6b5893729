// Why one sample of one cell got the reply that it did. docs/schemas/ describes its document.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/json_fwd.h"
#include "records/json_field.h"
#include "records/run.h"

namespace kvstress {

// One run of the sample. In a conversation, only the score covers the other turns.
struct ExplainedReply {
  std::string reply;
  double score = 0;
  NeedleSurvival survival;
  double entries_per_head = 0;  // The mean, when the reply starts.
  int64_t peak_bytes = 0;
};

struct NeedleToken {
  int position = 0;
  std::string text;
  bool is_answer = false;
  double survival = 0;  // The share of all KV heads that held it when the reply started.
};

// An eviction, as it hit one entry.
struct AnswerDrop {
  int token = 0;  // The position of the newest token at the time.
  int rank = 0;   // From 1, for the best of the head's entries.
  int entries = 0;
  int kept = 0;
  bool lost_tie = false;
};

// What one KV head did with the answer.
struct HeadHistory {
  double survival = 0;
  // The middle one of the answer's entries that it dropped, in order of time and then of rank.
  std::optional<AnswerDrop> median_drop;
  // For each of the answer's tokens, up to the reply's end. None if it stayed.
  std::vector<std::optional<int>> dropped_at;
  std::vector<std::optional<int>> ranks;
};

struct CopyHead {
  int layer = 0;
  int query_head = 0;
  int kv_head = 0;
  double score = 0;
};

// How `full` read the answer while it replied.
struct AnswerAttention {
  // If any, a score is the mean attention to the very token that is being copied. Otherwise the
  // reply does not quote the answer, and it is the mean attention to all the answer's tokens.
  int copied_tokens = 0;
  std::vector<std::vector<double>> scores;  // [layer][query head]
  std::vector<CopyHead> heads;              // The strongest, best first.
};

enum class ExplainedCause {
  kNoFailure,
  kFailsUncompressed,
  kNeedleKept,
  kRestored,
  kRestoredByControlToo,
  kImproved,
  kNoRoom,
  kNotRestored,
};

struct Explanation {
  std::string model_name;
  CellKey cell;
  int sample = 0;
  int turn = 1;  // Of `turns`, from 1.
  int turns = 1;
  std::string metric;
  std::vector<std::string> warnings;
  // The fields in which the replay is not the stored record. None, if it has the same bits.
  std::vector<std::string> replay_differences;

  std::vector<std::string> answers;
  std::optional<int> budget_entries;
  int reply_start = 0;  // Tokens read by then,
  int reply_end = 0;    // and by the end.
  ExplainedCause cause = ExplainedCause::kNoFailure;
  ExplainedReply full;
  ExplainedReply compressed;
  // Where the cell has a budget. The control protects as many other tokens, if there are enough.
  std::optional<ExplainedReply> needle_protected;
  std::optional<ExplainedReply> control;

  std::vector<NeedleToken> needle;              // By position. At least one is of the answer.
  std::vector<std::vector<HeadHistory>> heads;  // [layer][KV head]
  AnswerAttention reading;

  const HeadHistory& history_of(const CopyHead& head) const {
    return heads[head.layer][head.kv_head];
  }
  // The mean over reading.heads, if there are any.
  std::optional<double> survival_in_copy_heads() const;
  // The first and the last token at which a head dropped part of the answer, if any did.
  std::optional<std::pair<int, int>> tokens_of_drops() const;
};

Json explanation_to_json(const Explanation& explanation);
Explanation parse_explanation(const JsonField& document);

}  // namespace kvstress
