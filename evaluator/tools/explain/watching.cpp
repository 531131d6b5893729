#include <algorithm>
#include <map>
#include <tuple>

#include "evaluator/tools/explain/replay.h"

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

}  // namespace

double mean_entries_per_head(const Sequence& sequence) {
  double entries = 0;
  int heads = 0;
  for (const LayerView& layer : sequence.views()) {
    for (int head = 0; head < layer.shape().kv_heads; ++head) entries += layer.cache.entries(head);
    heads += layer.shape().kv_heads;
  }
  return entries / heads;
}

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
      layer.cache.visit_recent_attention(head, steps, [&](int position, Rows attention) {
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

}  // namespace kvstress
