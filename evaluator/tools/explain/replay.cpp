#include "evaluator/tools/explain/replay.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "engine/cache/marked_entries.h"
#include "engine/policies/ordered_head.h"
#include "evaluator/run/loop.h"
#include "evaluator/runners/engine/metadata.h"
#include "evaluator/tools/explain/reads_and_merges.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

// A head is listed with this much attention, and at least a quarter of the strongest head's.
constexpr double kLeastCopyScore = 0.05;
constexpr size_t kMostCopyHeads = 10;

// Each position of the needles once, and whether an answer covers it.
std::map<int, bool> positions_of(std::span<const AskedNeedle> needles) {
  std::map<int, bool> positions;
  for (const AskedNeedle& needle : needles) {
    for (int at = needle.statement.begin; at < needle.statement.end; ++at)
      positions.try_emplace(at);
    for (int at = needle.answer.begin; at < needle.answer.end; ++at) positions[at] = true;
  }
  return positions;
}

// For each token of the reply that is copied, the position that it comes from. Of each answer, the
// longest stretch that the reply repeats token for token counts, if that is at least half of it.
std::map<int, int> copied_positions(std::span<const int> text, std::span<const AskedNeedle> needles,
                                    std::span<const int> reply) {
  std::map<int, int> sources;
  for (const AskedNeedle& needle : needles) {
    const Span answer = needle.answer;
    int longest = 0;
    int first_step = 0;
    int first_position = 0;
    for (int step = 0; step < std::ssize(reply); ++step) {
      for (int at = answer.begin; at < answer.end; ++at) {
        const auto end = std::mismatch(reply.begin() + step, reply.end(), text.begin() + at,
                                       text.begin() + answer.end);
        const auto length = static_cast<int>(end.first - reply.begin()) - step;
        if (length > longest)
          std::tie(longest, first_step, first_position) = std::tie(length, step, at);
      }
    }
    if (2 * longest < answer.end - answer.begin) continue;
    for (int i = 0; i < longest; ++i) sources[first_step + i] = first_position + i;
  }
  return sources;
}

std::vector<CopyHead> strongest_heads(const std::vector<std::vector<double>>& scores, int group) {
  std::vector<CopyHead> heads;
  for (int layer = 0; layer < std::ssize(scores); ++layer) {
    for (int head = 0; head < std::ssize(scores[layer]); ++head)
      heads.push_back({layer, head, head / group, scores[layer][head]});
  }
  std::stable_sort(heads.begin(), heads.end(),
                   [](const CopyHead& a, const CopyHead& b) { return a.score > b.score; });
  heads.resize(std::min(heads.size(), kMostCopyHeads));
  const double least = std::max(kLeastCopyScore, heads[0].score / 4);
  std::erase_if(heads, [&](const CopyHead& head) { return head.score < least; });
  return heads;
}

using NeedlesByTurn = std::map<int, std::vector<AskedNeedle>>;

NeedlesByTurn by_turn(std::span<const AskedNeedle> needles) {
  NeedlesByTurn turns;
  for (const AskedNeedle& needle : needles) turns[needle.turn].push_back(needle);
  return turns;
}

std::vector<Span> spans_of(std::span<const AskedNeedle> needles, Span AskedNeedle::*part) {
  return list_of(needles, [&](const AskedNeedle& needle) { return needle.*part; });
}

// As many tokens as the needles have, and none of theirs, from the middle of the prompt. There they
// are neither sinks nor recent. Nothing, if the prompt has too few.
std::vector<Span> other_tokens(const Script& script, std::span<const Span> needles) {
  const Turn first = script.turns()[0];
  const int end = first.cut_at(Regime::kAfterQuestion).value_or(std::ssize(script.context()));
  std::vector<int> free;
  for (int position = 0; position < end; ++position) {
    if (!is_within(needles, position)) free.push_back(position);
  }
  const size_t count = end - free.size();
  std::vector<Span> spans;
  if (free.size() < count) return spans;
  for (const int position : std::span(free).subspan((free.size() - count) / 2, count)) {
    if (spans.empty() || spans.back().end != position) spans.push_back({position, position});
    ++spans.back().end;
  }
  return spans;
}

double mean_entries_per_head(const Sequence& sequence) {
  double entries = 0;
  int heads = 0;
  for (const LayerView& layer : sequence.views()) {
    for (int head = 0; head < layer.shape().kv_heads; ++head) entries += layer.cache.entries(head);
    heads += layer.shape().kv_heads;
  }
  return entries / heads;
}

// The survival of each token and in each head, as the reply starts.
NeedleHistory read_survival(const Sequence& sequence, std::span<const AskedNeedle> needles) {
  NeedleHistory history;
  int answer_tokens = 0;
  for (const auto& [position, is_answer] : positions_of(needles)) {
    history.tokens.push_back({.position = position, .is_answer = is_answer});
    answer_tokens += int{is_answer};
  }
  int heads = 0;
  for (const LayerView& layer : sequence.views()) {
    history.heads.emplace_back();
    for (int index = 0; index < layer.shape().kv_heads; ++index) {
      int held = 0;
      for (NeedleToken& token : history.tokens) {
        const auto is_it = [&](const DroppedEntry& entry) {
          return entry.head == index && entry.position == token.position;
        };
        if (std::ranges::any_of(sequence.dropped(layer.index), is_it)) continue;
        ++token.survival;
        held += int{token.is_answer};
      }
      HeadHistory& head = history.heads.back().emplace_back();
      head.survival = static_cast<double>(held) / answer_tokens;
      head.dropped_at.resize(answer_tokens);
      head.ranks.resize(answer_tokens);
      ++heads;
    }
  }
  for (NeedleToken& token : history.tokens) token.survival /= heads;
  return history;
}

// As the reply ends. The sequence has followed the answers.
void add_drops(const Sequence& sequence, NeedleHistory& history) {
  std::map<int, size_t> answer_index;
  for (const NeedleToken& token : history.tokens) {
    if (token.is_answer) answer_index.emplace(token.position, answer_index.size());
  }
  for (int layer = 0; layer < std::ssize(history.heads); ++layer) {
    std::map<int, std::vector<AnswerDrop>> drops_by_head;
    for (const DroppedEntry& entry : sequence.dropped(layer)) {
      const auto index = answer_index.find(entry.position);
      if (index == answer_index.end()) continue;
      const AnswerDrop drop{entry.tokens_seen - 1, entry.rank, entry.entries, entry.kept,
                            entry.lost_tie};
      HeadHistory& head = history.heads[layer][entry.head];
      head.dropped_at[index->second] = drop.token;
      head.ranks[index->second] = drop.rank;
      drops_by_head[entry.head].push_back(drop);
    }
    for (auto& [head, drops] : drops_by_head) {
      std::sort(drops.begin(), drops.end(), [](const AnswerDrop& a, const AnswerDrop& b) {
        return std::tie(a.token, a.rank) < std::tie(b.token, b.rank);
      });
      history.heads[layer][head].median_drop = drops[(drops.size() - 1) / 2];
    }
  }
}

// One of the sample's runs, and what is seen of it in each turn that asks for a needle.
class Trial {
 public:
  Trial(CellKey of, const NeedlesByTurn& needles) : cell(std::move(of)), needles_(needles) {
    inspection.at_reply_start = [this](int turn, const Sequence& sequence) {
      turns[turn].entries_per_head = mean_entries_per_head(sequence);
      turns[turn].start = sequence.tokens_seen();
      if (!inspection.followed.empty() && needles_.contains(turn))
        turns[turn].history = read_survival(sequence, needles_.at(turn));
    };
    inspection.at_reply_end = [this](int turn, const Sequence& sequence, const Outcome& so_far) {
      held_ = so_far.needles;
      turns[turn].end = sequence.tokens_seen() + 1;
      if (!needles_.contains(turn)) return;
      if (!inspection.followed.empty()) {
        const std::vector<Span> answers = spans_of(needles_.at(turn), &AskedNeedle::answer);
        add_drops(sequence, turns[turn].history);
        turns[turn].merges = find_merges(sequence, answers);
        turns[turn].reads = ReplyReads(sequence, turns[turn].start, answers);
        has_skipped |= turns[turn].reads.has_skipped_any();
      }
      if (inspection.recent_queries > 0)
        turns[turn].reading = read_attention(sequence, needles_.at(turn), so_far.reply(turn));
    };
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  const std::string& reply(int turn) const {
    const Response& response = result.responses[0];
    return turn < std::ssize(response.earlier) ? response.earlier[turn] : response.text;
  }
  double score(const std::string& metric) const { return result.record.find_score(metric)->value; }

  ExplainedReply summary(std::span<const AskedNeedle> all, const std::string& metric,
                         int turn) const {
    std::vector<NeedleHeld> held;
    for (size_t index = 0; index < all.size(); ++index) {
      if (all[index].turn == turn) held.push_back(held_[index]);
    }
    const std::optional<NeedleSurvival> survival = survival_of(needles_.at(turn), held);
    if (!survival) {
      throw Error(
          "the needle is behind the model's sliding window in every layer, so no cache holds it "
          "during the reply; explain a sample whose needle is deeper");
    }
    return {reply(turn),
            score(metric),
            *survival,
            turns.at(turn).entries_per_head,
            result.record.cache->peak_bytes,
            result.record.skipped ? std::optional(turns.at(turn).reads.of_answer()) : std::nullopt};
  }

  struct Seen {
    int start = 0;
    int end = 0;
    double entries_per_head = 0;
    NeedleHistory history;
    AnswerAttention reading;
    FoundMerges merges;
    ReplyReads reads;
  };

  Inspection inspection;
  std::map<int, Seen> turns;
  CellKey cell;
  Answer result;
  bool has_skipped = false;  // Some query has not read some entry of a needle.

 private:
  std::vector<NeedleHeld> held_;
  const NeedlesByTurn& needles_;
};

std::vector<std::string> answers_of(const Sample& sample, int turn) {
  const bool is_last = turn + 1 == std::ssize(sample.scripts[0].turns());
  return is_last ? sample.text.answers : std::vector{sample.text.earlier_answers.at(turn)};
}

// The first whose answer `full` gives and the cell does not; or the first that the cell misses.
int telling_turn(const Sample& sample, const NeedlesByTurn& needles, const Trial& full,
                 const Trial& cell) {
  const auto standing = [&](int turn) {
    const auto gives = [&](const Trial& trial) {
      return trial.reply(turn).find(answers_of(sample, turn)[0]) != std::string::npos;
    };
    return std::pair(gives(cell), !gives(full));
  };
  int best = needles.begin()->first;
  for (const auto& [turn, asked] : needles) {
    if (standing(turn) < standing(best)) best = turn;
  }
  return best;
}

std::optional<TrialScore> score_of(const Trial* trial, const std::string& metric) {
  if (trial == nullptr) return std::nullopt;
  const NeedleFate fate = fate_of(trial->result.record.needle_survival.value());
  return TrialScore{trial->score(metric), fate == NeedleFate::kKept && !trial->has_skipped};
}

}  // namespace

AnswerAttention read_attention(const Sequence& sequence, std::span<const AskedNeedle> needles,
                               std::span<const int> reply) {
  const std::vector<LayerView> layers = sequence.views();
  const int group = layers[0].shape().group();
  const int steps = static_cast<int>(reply.size());
  // The reply's last token is not fed, so the first was written by the prompt's last.
  const int first_query = sequence.tokens_seen() - steps;
  const std::map<int, int> sources = copied_positions(layers[0].tokens, needles, reply);
  const std::map<int, bool> positions = positions_of(needles);
  // Nothing is evicted, so slots are positions.
  const auto attention_at = [&](int step, const float* attention) {
    double sum = 0;
    if (sources.contains(step)) sum = attention[sources.at(step)];
    if (!sources.empty()) return sum;
    for (const auto& [position, is_answer] : positions) sum += is_answer ? attention[position] : 0;
    return sum;
  };

  AnswerAttention reading{.copied_tokens = static_cast<int>(sources.size())};
  for (const LayerView& layer : layers) {
    std::vector<double>& scores = reading.scores.emplace_back(layer.shape().query_heads);
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      download_attention(layer, head, steps, [&](int position, Rows attention) {
        for (int member = 0; member < group; ++member)
          scores[head * group + member] += attention_at(position - first_query, attention[member]);
      });
    }
    for (double& score : scores)
      score = std::min(1.0, score / (sources.empty() ? steps : reading.copied_tokens));
  }
  reading.heads = strongest_heads(reading.scores, group);
  return reading;
}

void check_turn(const Sample& sample, std::optional<int> turn) {
  const NeedlesByTurn needles = by_turn(asked_needles(sample));
  if (!turn || needles.contains(*turn - 1)) return;
  std::vector<std::string> choices;
  for (const auto& [asking, asked] : needles) choices.push_back(std::to_string(asking + 1));
  throw Error("--turn {}: the turns whose needles count towards the score are: {}", *turn,
              join(choices, ", "));
}

Replay replay_sample(EngineRunner& runner, const Manifest& manifest, const TaskSet& set,
                     const CellKey& cell, int index, std::optional<int> chosen_turn) {
  const std::string& metric = manifest.tasks[0].metrics[0].name;
  const Sample sample = set.samples->sample(index);
  const Script& script = sample.scripts[0];
  const std::vector<AskedNeedle> asked = asked_needles(sample);
  const NeedlesByTurn needles = by_turn(asked);
  const std::vector<Span> statements = spans_of(asked, &AskedNeedle::statement);

  std::deque<Trial> trials;
  const Trial& full = trials.emplace_back(cell.full(), needles);
  // Stored queries count as memory, so the `full` that is held against the record keeps none.
  Trial& reader = trials.emplace_back(cell.full(), needles);
  reader.inspection.recent_queries = script.max_new_tokens();
  Trial& watched = trials.emplace_back(cell, needles);
  watched.inspection.followed = spans_of(asked, &AskedNeedle::answer);
  watched.inspection.followed.insert(watched.inspection.followed.end(), statements.begin(),
                                     statements.end());
  const auto protecting = [&](std::vector<Span> spans) -> const Trial* {
    if (!cell.budget || spans.empty()) return nullptr;
    trials.emplace_back(cell, needles).inspection.pinned = std::move(spans);
    trials.back().inspection.followed = watched.inspection.followed;
    return &trials.back();
  };
  const Trial* shielded = protecting(statements);
  const Trial* control = protecting(other_tokens(script, statements));

  PlannedSet planned{set.name, set.length, index + 1, {}, {index}};
  std::vector<const Inspection*> inspections;
  for (const Trial& trial : trials) {
    planned.cells.push_back(trial.cell);
    inspections.push_back(&trial.inspection);
  }
  runner.inspect(inspections);
  const RecordIndex none(manifest);
  PendingSamples(set, planned, none).answer(runner, [&](std::span<Answer> answers) {
    for (size_t i = 0; i < trials.size(); ++i) trials[i].result = std::move(answers[i]);
  });

  const MethodKind kind = watched.result.record.method_kind();
  // An entry that was left out of the encoding would take the cache over its budget.
  if (kind == MethodKind::kEncodes) shielded = control = nullptr;

  const int turn = chosen_turn ? *chosen_turn - 1 : telling_turn(sample, needles, full, watched);
  Trial::Seen& seen = watched.turns.at(turn);
  Explanation explanation;
  explanation.cell = watched.result.record.cell;
  explanation.sample = index;
  explanation.turn = turn + 1;
  explanation.turns = static_cast<int>(script.turns().size());
  explanation.metric = metric;
  explanation.answers = answers_of(sample, turn);
  explanation.budget_entries = watched.result.record.budget_entries;
  explanation.reply_start = seen.start;
  explanation.reply_end = seen.end;
  explanation.full = full.summary(asked, metric, turn);
  explanation.cause = judge_trials(full.score(metric), score_of(&watched, metric).value(),
                                   score_of(shielded, metric), score_of(control, metric));
  explanation.compressed = watched.summary(asked, metric, turn);
  if (shielded != nullptr) explanation.needle_protected = shielded->summary(asked, metric, turn);
  if (control != nullptr) explanation.control = control->summary(asked, metric, turn);
  explanation.needle = std::move(seen.history.tokens);
  for (NeedleToken& token : explanation.needle)
    token.text = set.setup.format->tokenizer().decode(
        std::span(script.context()).subspan(token.position, 1));
  explanation.heads = std::move(seen.history.heads);
  explanation.reading = reader.turns.at(turn).reading;
  explanation.kind = kind;
  explanation.merges = seen.merges.described(set.setup.format->tokenizer());
  if (kind == MethodKind::kSelects) {
    explanation.reads = seen.reads.described(explanation.reading.heads);
    for (NeedleToken& token : explanation.needle)
      token.read = seen.reads.of_position(token.position);
  }
  return {full.result.record, watched.result.record, std::move(explanation)};
}

std::vector<std::string> record_differences(const SampleRecord& stored,
                                            const SampleRecord& replayed) {
  Json before = parse_json(record_to_json(stored), "the stored record");
  before.erase("answered_before_compression");  // Of an old record, it is only presumed.
  Json now = parse_json(record_to_json(replayed), "the replay");
  if (stored.cache && !stored.cache->read_bytes) now["cache"]["read_bytes"] = nullptr;
  std::vector<std::string> names;
  for (const auto& field : before.items()) {
    if (!now.contains(field.key()) || now[field.key()] != field.value())
      names.push_back(field.key());
  }
  return names;
}

}  // namespace kvstress
