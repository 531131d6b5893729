// What is known of one sample in one cell: a line of samples.jsonl.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/budget.h"
#include "records/json_field.h"

namespace kvstress {

constexpr std::string_view kFullPolicy = "full";

// What people call a cell's policy and task; see labels.h. Any two compare as equal.
struct KeyLabels {
  std::string policy;
  std::string task;

  void fields(auto& json) {
    json("label", policy, kIfSet);
    json("task_label", task, kIfSet);
  }
  bool operator==(const KeyLabels& /*other*/) const { return true; }
  std::strong_ordering operator<=>(const KeyLabels& /*other*/) const {
    return std::strong_ordering::equal;
  }
};

// A cell's five coordinates, as typed. `full` and `full:kv=int4` have no budget or regime.
struct CellKey {
  std::string task;
  std::optional<int> length;  // None for a task whose items have their own lengths.
  std::string policy;
  std::optional<std::string> budget;
  std::optional<Regime> regime;
  KeyLabels labels;

  const std::string& shown_policy() const { return labels.policy.empty() ? policy : labels.policy; }
  const std::string& shown_task() const { return labels.task.empty() ? task : labels.task; }
  bool is_full() const { return policy == kFullPolicy; }
  // The reference cell of this task and length.
  CellKey full() const { return {task, length, std::string(kFullPolicy)}; }
  // For people: "uuid 2048 h2o 20% streaming"
  std::string name() const;
  // Its peak comes before it compresses, so the mean over the reply says more.
  bool is_sized_by_mean() const { return regime != Regime::kStreaming && !is_full(); }

  void fields(auto& json) {
    coordinates(json);
    labels.fields(json);
  }
  // A run's files have these alone.
  void coordinates(auto& json) {
    json("task", task);
    json("length", length);
    json("policy", policy);
    json("budget", budget);
    json.verify("budget", [&] {
      if (budget) budget = Budget(*budget).text();
    });
    json("regime", regime);
  }
  bool operator==(const CellKey&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied `<=> 0` for a pointer.
  std::strong_ordering operator<=>(const CellKey&) const = default;
};

struct Score {
  std::string metric;
  double value = 0;
  double weight = 1;  // Words, bytes or tokens. Above 0.

  void fields(auto& json) { json.bind(value); }
  bool operator==(const Score&) const = default;
};

// The memory of one sequence run alone.
struct CacheUse {
  int64_t peak_bytes = 0;
  double mean_bytes = 0;
  int64_t policy_bytes = 0;
  double mean_policy_bytes = 0;
  std::string number_type;  // Of the entries: "f32", "int4". May be empty if declared.
  bool declared = false;    // Stated by the program that made the predictions, and not measured.
  // Where llama.cpp, vLLM or transformers has just this cache: which, and what selects it there.
  std::string engine;
  std::string engine_flags;
  // What a decoding step reads of it, on average. Older runs and predictions have none.
  std::optional<double> read_bytes;

  double peak_with_state() const { return static_cast<double>(peak_bytes) + policy_bytes; }
  double mean_with_state() const { return mean_bytes + mean_policy_bytes; }

  void fields(auto& json) {
    json("peak_bytes", peak_bytes);
    json("mean_bytes", mean_bytes);
    json("policy_bytes", policy_bytes);
    json("mean_policy_bytes", mean_policy_bytes);
    json("read_bytes", read_bytes);
    json("number_type", number_type);
    json("declared", declared, kMayLack);
    json("engine", engine, kIfSet);
    json("engine_flags", engine_flags, kIfSet);
  }
  bool operator==(const CacheUse&) const = default;
};

// Shares of cache entries, over all layers and KV heads. Each needle is measured at the reply that
// asks for it, after any cut.
struct NeedleSurvival {
  double answer = 1;            // Of the answers' own tokens, when the reply starts.
  double weakest_answer = 1;    // The same, of the needle that has the least.
  double statement = 1;         // Of the whole sentences that hold the answers.
  double statement_at_end = 1;  // The same, when the reply ends.

  void fields(auto& json) {
    json("needle_survival", answer, kShare);
    const auto detail = json["needle_detail"];
    detail("weakest_answer", weakest_answer, kShare);
    detail("statement", statement, kShare);
    detail("statement_at_end", statement_at_end, kShare);
  }
  bool operator==(const NeedleSurvival&) const = default;
};

// What became of a sample's needles. It says what the cache held, and not why a reply was wrong.
enum class NeedleFate { kEvicted, kPartlyEvicted, kKept };

constexpr NeedleFate fate_of(const NeedleSurvival& survival) {
  if (survival.weakest_answer < 0.5) return NeedleFate::kEvicted;
  return survival.statement_at_end == 1 ? NeedleFate::kKept : NeedleFate::kPartlyEvicted;
}

// Where a reply leaves that of `full`.
struct Parting {
  int token = 0;       // How many they share.
  std::string before;  // The last few of those,
  std::string full;    // and the next few of each.
  std::string own;

  void fields(auto& json) {
    json("token", token);
    json("before", before);
    json("full", full);
    json("own", own);
  }
  bool operator==(const Parting&) const = default;
};

// The KL divergence that rounding alone gives: of `full` from itself with another 16-bit cache.
struct RoundingFloor {
  double nats = 0;  // Per token.
  int64_t tokens = 0;

  void fields(auto& json) {
    json("nats", nats);
    json("tokens", tokens);
    json.require(tokens <= INT32_MAX, "tokens", "is beyond the limit");
  }
  bool operator==(const RoundingFloor&) const = default;
};

// A server's lists of the most probable tokens, from which `kl_divergence` is bounded.
struct TopLists {
  int tokens = 0;  // In the shorter of its own and full's.
  double share =
      0;  // Of full's probability, on the tokens that both hold: the mean over the reply.

  void fields(auto& json) {
    json("tokens", tokens);
    json("share", share, kShare);
  }
  bool operator==(const TopLists&) const = default;
};

const Score* score_named(const std::vector<Score>& scores, std::string_view metric);

void score_fields(auto& json, std::vector<Score>& scores) {
  json.named("scores", scores, &Score::metric);
  const auto weights = json["weights"];
  for (Score& score : scores) {
    weights.only_if(score.weight != 1, score.metric, score.weight);
    weights.require(score.weight > 0, score.metric, "should be above 0");
  }
}

// One of a sample's replies, where it was drawn several times.
struct RepeatedReply {
  std::string output;
  std::vector<int> output_ids;
  std::vector<Score> scores;
  bool hit_cap = false;
  std::optional<bool> finished;
  std::optional<int> thought_tokens;
  std::optional<double> mean_bytes;  // With the policy's state.
  bool is_idle = false;              // Nothing was compressed before its answer.

  // 0 if it has none.
  double score(std::string_view metric) const {
    const Score* found = score_named(scores, metric);
    return found == nullptr ? 0 : found->value;
  }

  void fields(auto& json) {
    json("output", output);
    json("output_ids", output_ids);
    score_fields(json, scores);
    json("hit_cap", hit_cap);
    json("finished", finished, kIfSet);
    json("thought_tokens", thought_tokens, kIfSet);
    json("mean_bytes", mean_bytes, kIfSet);
    json("idle", is_idle, kIfSet);
  }
  bool operator==(const RepeatedReply&) const = default;
};

// Over those of the replies that have it, with the weight of `of` replies taken as one.
std::optional<Score> mean_score(std::span<const RepeatedReply> replies, const std::string& metric,
                                bool is_share, size_t of);

struct SampleRecord {
  CellKey cell;
  std::string reference{kFullPolicy};  // The policy of the cell that this one is compared with.
  int sample = 0;
  std::optional<int> item;      // Which record of the task's data this is.
  std::vector<int> shots;       // The records that served as examples.
  std::optional<double> depth;  // Of the needle, from 0 to 1.
  std::string prompt_sha256;
  std::optional<int> prompt_tokens;  // None where no tokenizer was used.
  std::vector<std::string> expected;
  std::optional<std::string> output;  // Generated text. None where nothing is generated.
  std::vector<int> output_ids;
  std::vector<double> loglikelihoods;  // One per choice.
  std::vector<Score> scores;           // A metric that has no meaning for the sample is left out.

  bool sampled = false;
  // With --repeats. The record's own reply is then the first, and its figures are over all.
  std::vector<RepeatedReply> repeats;
  // Where the model thinks, or the reply may be long: whether it came to an end or a right answer.
  std::optional<bool> finished;
  std::optional<int> thought_tokens;

  std::optional<Parting> parting;  // With graded metrics, if the reply is not `full`'s.
  // What the tokens that came before any compression would have added to `answer_logprob`.
  std::optional<double> answer_logprob_left_out;
  std::optional<RoundingFloor> kl_floor;  // In the first few records of `full`.

  std::optional<int64_t> evicted;  // Entries, over all layers and heads. None for predictions.
  std::optional<int64_t> evicted_by_ties;  // Of those, the ones that tied with one that stayed.
  std::optional<CacheUse> cache;           // None for predictions that declare no bytes.
  // Of a cell that only changes the number type: the entries held in a narrower one at the end.
  std::optional<int64_t> quantised;
  // Only of a method that selects: the entries that each query of each head did not read, added up.
  std::optional<int64_t> skipped;
  std::optional<int64_t> encoded;  // Only of one that encodes: the entries in its form.
  std::optional<NeedleSurvival> needle_survival;  // None without a needle, and for predictions.
  std::optional<int> budget_entries;
  bool protection_fills_budget = false;
  bool hit_cap = false;
  bool settled = false;  // It met the cap, but more tokens would not have changed its main score.
  // The answer had been given before the first token that was predicted from a compressed cache.
  bool answered_before_compression = false;
  bool from_server = false;  // An endpoint answered, so nothing is known of the cache.
  std::string answered_as;   // The model that the server named in its reply, if it named one.
  std::optional<double> reply_logprob;  // The server's, summed over a greedy reply's tokens.
  // The root mean square of how its log-probabilities differ from those of full's first answer:
  // along the reply, and on the tokens of choices or of the right answer.
  std::optional<double> reply_shift;
  std::optional<double> forced_shift;
  std::optional<TopLists> top_lists;
  // Phrases that are the same for every sample that they concern, so that a cell can count them:
  // "cut to the model's window".
  std::vector<std::string> warnings;

  const Score* find_score(std::string_view metric) const { return score_named(scores, metric); }
  // Its repeats, or its one reply in that form.
  std::vector<RepeatedReply> replies() const;
  MethodKind method_kind() const {
    return skipped ? MethodKind::kSelects : encoded ? MethodKind::kEncodes : MethodKind::kEvicts;
  }
  // It has a budget that never took effect. Entries are rewritten only when others are evicted.
  bool is_budget_idle() const {
    return cell.budget && evicted == 0 && skipped.value_or(0) == 0 && encoded.value_or(0) == 0;
  }
  // What a record is taken to say that has no `answered_before_compression`, as none of format 1
  // has. Where the first token preceded compression, it errs towards a sample that does not count.
  bool presumably_answered_before_compression() const;

  void fields(auto& json) {
    cell.coordinates(json);
    json.only_if(reference != kFullPolicy, "reference", reference);
    json("sample", sample);
    json("item", item, kIfSet);
    json("shots", shots, kIfSet);
    json("depth", depth, kShare | kIfSet);
    json("prompt_sha256", prompt_sha256);
    json("prompt_tokens", prompt_tokens);
    json("expected", expected, kMayLack);
    json("output", output, kIfSet);
    json.only_if(output.has_value(), "output_ids", output_ids);
    json.only_if(output.has_value(), "hit_cap", hit_cap);
    // The two are written only beside an output, so a merge would lose them.
    json.require(output || (!hit_cap && output_ids.empty()), "output",
                 "is missing, although the record has output_ids or hit_cap");
    json("settled", settled, kIfSet);
    json("loglikelihoods", loglikelihoods, kIfSet);
    score_fields(json, scores);
    json("sampled", sampled, kIfSet);
    json("finished", finished, kIfSet);
    json("thought_tokens", thought_tokens, kIfSet);
    json("repeats", repeats, kIfSet);
    json("parting", parting, kIfSet);
    json("answer_logprob_left_out", answer_logprob_left_out, kIfSet);
    json("kl_floor", kl_floor, kIfSet);
    json("evicted", evicted);
    json("evicted_by_ties", evicted_by_ties, kIfSet);
    json("quantised", quantised, kIfSet);
    json("skipped", skipped, kIfSet);
    json("encoded", encoded, kIfSet);
    if (json.includes(needle_survival, "needle_survival")) needle_survival->fields(json);
    json("cache", cache, kIfSet);
    json("budget_entries", budget_entries, kIfSet);
    json("protection_fills_budget", protection_fills_budget, kIfSet);
    const bool presumed = presumably_answered_before_compression();
    if (json.is_read()) answered_before_compression = presumed;
    json.only_if(answered_before_compression || presumed, "answered_before_compression",
                 answered_before_compression);
    json("from_server", from_server, kIfSet);
    json("answered_as", answered_as, kIfSet);
    json("reply_logprob", reply_logprob, kIfSet);
    json("reply_shift", reply_shift, kIfSet);
    json("forced_shift", forced_shift, kIfSet);
    json("top_lists", top_lists, kIfSet);
    json("warnings", warnings, kIfSet);
  }
  bool operator==(const SampleRecord&) const = default;
};

}  // namespace kvstress
