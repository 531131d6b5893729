#include "evaluator/run/set_sweep.h"

#include <cassert>
#include <deque>

#include "common/digest.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/needles.h"

namespace kvstress {
namespace {

constexpr size_t kSamplesEstimated = 24;

Work work_of(RequestKind kind) {
  if (kind == RequestKind::kGenerate) return Work::kGenerate;
  return kind == RequestKind::kScore ? Work::kScore : Work::kPerplexity;
}

Response response_of(const Outcome& outcome, std::span<const Reply> replies) {
  Response response = response_to(replies);
  for (const ChoiceScore& choice : outcome.choices) {
    response.choices.push_back({choice.loglikelihood, choice.greedy});
  }
  for (const TokenScore& token : outcome.tokens) {
    response.tokens.push_back({.logprob = token.logprob,
                               .divergence = token.divergence,
                               .same_top = token.same_top,
                               .after_eviction = token.after_eviction,
                               .full_logprob = token.full_logprob});
  }
  return response;
}

}  // namespace

std::string prompt_digest(const Sample& sample) {
  std::string text;
  const auto add = [&](const std::vector<int>& ids) {
    for (const int id : ids) text += std::to_string(id) + ',';
    text += '|';
  };
  for (const Request& request : sample.requests) {
    add(request.context);
    add(request.question);
    for (const Continuation& choice : request.choices) {
      add(choice.context);
      add(choice.ids);
    }
    for (const std::vector<int>& turn : request.sequel.turns) add(turn);
    if (request.sequel.kind != SequelKind::kNone)
      add({static_cast<int>(request.sequel.kind), request.sequel.gap});
    text += std::to_string(request.max_new_tokens) + '\n';
  }
  return sha256(text);
}

int prompt_tokens(const Sample& sample) {
  size_t total = 0;
  for (const Request& request : sample.requests) {
    const Sequel& sequel = request.sequel;
    size_t longest = request.context.size() +
                     sequel.longest_question(static_cast<int>(request.question.size())) -
                     sequel.gap;
    for (const Continuation& choice : request.choices) {
      longest = std::max(longest, choice.context.size() + choice.ids.size());
    }
    total += longest;
  }
  return static_cast<int>(total);
}

std::vector<int> pending_samples(const PlannedSet& set, const RecordIndex& index, Shard shard) {
  std::vector<int> pending;
  for (int sample = shard.index; sample < set.samples; sample += shard.count) {
    if (!set.only.empty() && !std::binary_search(set.only.begin(), set.only.end(), sample))
      continue;
    const auto is_done = [&](const CellKey& cell) { return index.has(cell, sample); };
    if (!std::all_of(set.cells.begin(), set.cells.end(), is_done)) pending.push_back(sample);
  }
  return pending;
}

std::vector<int> samples_to_estimate(const std::vector<int>& pending) {
  std::vector<int> chosen(std::min(pending.size(), kSamplesEstimated));
  for (size_t i = 0; i < chosen.size(); ++i)
    chosen[i] = pending[i * pending.size() / chosen.size()];
  return chosen;
}

SampleRecord unanswered_record(int index, const Sample& sample) {
  std::vector<std::string> expected = sample.text.earlier_answers;
  expected.insert(expected.end(), sample.text.answers.begin(), sample.text.answers.end());
  return {.sample = index,
          .item = sample.item,
          .shots = sample.shots,
          .depth = sample.depth(),
          .prompt_sha256 = prompt_digest(sample),
          .prompt_tokens = prompt_tokens(sample),
          .expected = expected,
          .warnings = sample.warnings};
}

// Requests run one after another, so the cache figures are those of the one that held the most.
void add_outcome(SampleRecord& record, const Outcome& outcome) {
  record.output_ids.insert(record.output_ids.end(), outcome.output_ids.begin(),
                           outcome.output_ids.end());
  for (const ChoiceScore& choice : outcome.choices) {
    record.loglikelihoods.push_back(choice.loglikelihood);
  }
  record.hit_cap |= outcome.hit_cap;
  add_all_new(record.warnings, outcome.warnings);
  record.evicted = record.evicted.value_or(0) + outcome.evicted;
  if (outcome.budget_entries)
    record.evicted_by_ties = record.evicted_by_ties.value_or(0) + outcome.evicted_by_ties;
  if (record.quantised) *record.quantised += outcome.quantised;
  if (record.cache && record.cache->peak_bytes >= outcome.peak_bytes) return;
  record.cache = {outcome.peak_bytes, outcome.mean_bytes, outcome.policy_bytes,
                  outcome.mean_policy_bytes};
  record.budget_entries = outcome.budget_entries;
  record.protection_fills_budget = outcome.protection_fills_budget;
}

void add_replies(SampleRecord& record, std::span<const Reply> replies) {
  for (const Reply& reply : replies) {
    record.output = (record.output ? *record.output + '\n' : "") + reply.text;
    if (reply.ends_in_thoughts) {
      add_new<std::string>(record.warnings, "the reply's thoughts never ended, and are no answer");
    }
  }
}

void add_scores(SampleRecord& record, std::span<const Score> scores) {
  for (const Score& score : scores) {
    record.scores.push_back({score.metric, score.value, score.weight});
  }
}

SetSweep::SetSweep(const WorkSet& set, const PlannedSet& planned, const Workload& workload,
                   const RecordIndex& index, const RunConfig& config)
    : set_(set),
      planned_(planned),
      format_(workload.format()),
      index_(index),
      compressions_(compressions_of(planned, config)),
      metadata_(format_, workload.filler(), metadata_request_of(compressions_), config.seed),
      pending_(pending_samples(planned, index, config.shard)) {}

std::vector<Prompt> SetSweep::prompts_of(int index, const Sample& sample) const {
  std::vector<int> cells;
  for (int cell = 0; cell < std::ssize(planned_.cells); ++cell) {
    if (!index_.has(planned_.cells[cell], index)) cells.push_back(cell);
  }
  std::vector<Prompt> prompts;
  for (const Request& request : sample.requests) {
    Prompt& prompt = prompts.emplace_back();
    prompt.name = planned_.name() + ", sample " + std::to_string(index);
    prompt.work = work_of(request.kind);
    prompt.context = request.context;
    prompt.question = request.question;
    prompt.max_new_tokens = request.max_new_tokens;
    prompt.sequel = request.sequel;
    prompt.stop_ids = format_.stop_ids();
    prompt.cells = cells;
    prompt.needles = asked_needles(sample);
    prompt.metadata = metadata_.metadata_of(
        index, sample, request.choices.empty() ? request.context : request.choices[0].context);
    for (const Continuation& choice : request.choices) {
      prompt.choices.push_back({choice.context, choice.ids});
    }
    if (sample.text.stop_strings.empty()) continue;
    prompt.is_complete = [this, form = reply_form(sample, tokenizer())](std::span<const int> ids) {
      return parse_reply(decode_reply(tokenizer(), ids, {}), form).met_stop_string;
    };
  }
  return prompts;
}

std::vector<Reply> SetSweep::replies_of(const Sample& sample, const Outcome& outcome) const {
  std::vector<Reply> replies;
  replies.reserve(outcome.reply_starts.size());
  const ReplyForm form = reply_form(sample, tokenizer());
  for (int turn = 0; turn < std::ssize(outcome.reply_starts); ++turn) {
    replies.push_back(
        parse_reply(decode_reply(tokenizer(), outcome.reply(turn), format_.stop_ids()), form));
  }
  return replies;
}

// Whether the tokens that `full` would have predicted too are the whole answer, or a right one.
bool SetSweep::answered_before_compression(const Sample& sample, const Outcome& outcome) const {
  if (outcome.before_compression == 0) return false;
  Outcome so_far{.output_ids = outcome.output_ids, .reply_starts = outcome.reply_starts};
  so_far.output_ids.resize(outcome.reply_starts.back() + outcome.before_compression);
  const Response beginning = response_to(replies_of(sample, so_far));
  const std::string_view answer = trim(beginning.text);
  return so_far.output_ids == outcome.output_ids ||
         (!answer.empty() && answer == trim(replies_of(sample, outcome).back().answer)) ||
         set_.samples->score(sample, {&beginning, 1}).at(0).value == 1;
}

std::vector<SampleRecord> SetSweep::records_of(int index, const Sample& sample,
                                               const Outcomes& outcomes) const {
  std::vector<SampleRecord> records(outcomes[0].size(), unanswered_record(index, sample));
  const std::vector<AskedNeedle> needles = asked_needles(sample);
  for (size_t position = 0; position < records.size(); ++position) {
    SampleRecord& record = records[position];
    const int cell = outcomes[0][position].cell;
    record.cell = planned_.cells[cell];
    if (!record.cell.budget && !record.cell.is_full()) record.quantised = 0;
    record.needle_survival = survival_of(needles, outcomes[0][position].needles);
    std::vector<Response> responses;
    for (const std::vector<Outcome>& request : outcomes) {
      add_outcome(record, request[position]);
      const std::vector<Reply> replies = replies_of(sample, request[position]);
      add_replies(record, replies);
      responses.push_back(response_of(request[position], replies));
    }
    record.cache->number_type = compressions_[cell].policy->kv();
    if (compressions_[cell].policy->metadata_request().answers &&
        !has_needle(format_.tokenizer(), sample)) {
      record.warnings.emplace_back(
          "the context does not hold the answer, so the oracle marked nothing");
    }
    record.answered_before_compression = answered_before_compression(sample, outcomes[0][position]);
    add_scores(record, set_.samples->score(sample, responses));
  }
  return records;
}

SweepEstimate SetSweep::estimate(const ModelConfig& model) const {
  SweepEstimate total;
  const std::vector<int> chosen = samples_to_estimate(pending_);
  if (chosen.empty()) return total;
  for (const int index : chosen) {
    for (const Prompt& prompt : prompts_of(index, set_.samples->sample(index))) {
      const SweepEstimate one = estimate_sweep(model, compressions_, prompt);
      total.cache_bytes = std::max(total.cache_bytes, one.cache_bytes);
      total.least_cache_bytes = std::max(total.least_cache_bytes, one.least_cache_bytes);
      total.tokens += one.tokens;
      total.flops += one.flops;
      total.bytes_read += one.bytes_read;
    }
  }
  const double scale = static_cast<double>(pending_.size()) / static_cast<double>(chosen.size());
  total.tokens = static_cast<int64_t>(static_cast<double>(total.tokens) * scale);
  total.flops *= scale;
  total.bytes_read *= scale;
  return total;
}

std::vector<SetSweep::RerunResult> SetSweep::rerun(Engine& engine, const SweepOptions& options,
                                                   int index, std::span<const Rerun> reruns) const {
  const Sample sample = set_.samples->sample(index);
  assert(sample.requests.size() == 1);
  Prompt prompt = prompts_of(index, sample)[0];
  prompt.cells.clear();
  std::vector<Compression> cells;
  for (const Rerun& rerun : reruns) {
    prompt.cells.push_back(static_cast<int>(cells.size()));
    cells.emplace_back(compressions_[rerun.cell]).inspection = rerun.inspection;
  }
  std::vector<RerunResult> results;
  for (Outcome& outcome : Sweep(engine, std::move(cells), options).run_one(prompt)) {
    outcome.cell = reruns[outcome.cell].cell;
    results.push_back({records_of(index, sample, {{outcome}})[0],
                       response_of(outcome, replies_of(sample, outcome)), outcome});
  }
  return results;
}

void SetSweep::run(Engine& engine, const SweepOptions& options, const RecordSink& done) const {
  struct InFlight {
    int index;
    Sample sample;
    Outcomes outcomes;
  };
  std::deque<InFlight> in_flight;
  std::deque<Prompt> waiting;
  size_t next = 0;
  const auto pull = [&]() -> std::optional<Prompt> {
    if (waiting.empty()) {
      if (next == pending_.size()) return std::nullopt;
      const int index = pending_[next++];
      in_flight.push_back({index, set_.samples->sample(index), {}});
      for (Prompt& prompt : prompts_of(index, in_flight.back().sample)) {
        waiting.push_back(std::move(prompt));
      }
      assert(!waiting.empty() && "a sample has at least one request");
    }
    Prompt prompt = std::move(waiting.front());
    waiting.pop_front();
    return prompt;
  };
  Sweep(engine, compressions_, options)
      .run(pull, [&](const Prompt& /*prompt*/, std::vector<Outcome> outcomes) {
        InFlight& oldest = in_flight.front();
        oldest.outcomes.push_back(std::move(outcomes));
        if (oldest.outcomes.size() < oldest.sample.requests.size()) return;
        done(records_of(oldest.index, oldest.sample, oldest.outcomes));
        in_flight.pop_front();
      });
}

}  // namespace kvstress
