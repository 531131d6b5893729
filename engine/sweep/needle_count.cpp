#include "engine/sweep/needle_count.h"

#include "engine/cache/marked_entries.h"

namespace kvstress {
namespace {

// Calls note(held, heads, statement, answer) with each layer's counts of each needle of the turn.
template <typename Note>
void count_needles(const Prompt& prompt, int turn, const Sequence& sequence, Outcome& outcome,
                   const Note& note) {
  outcome.needles.resize(prompt.needles.size());
  std::vector<Span> spans;
  std::vector<NeedleHeld*> asked;
  for (size_t index = 0; index < prompt.needles.size(); ++index) {
    const AskedNeedle& needle = prompt.needles[index];
    if (needle.turn != turn) continue;
    spans.insert(spans.end(), {needle.statement, needle.answer});
    asked.push_back(&outcome.needles[index]);
  }
  if (asked.empty()) return;
  // The same in every cell, however long its reply turns out.
  const int fed = std::max(0, static_cast<int>(outcome.reply(turn).size()) - 1);
  const int seen_at_cap =
      sequence.tokens_seen() - fed + std::max(0, prompt.script.max_new_tokens() - 1);
  for (const LayerView& layer : sequence.views()) {
    const std::vector<int> counts = count_held(layer.cache, spans);
    for (size_t index = 0; index < asked.size(); ++index) {
      if (spans[2 * index].begin < layer.shape().first_visible(seen_at_cap)) continue;
      note(*asked[index], layer.shape().kv_heads, counts[2 * index], counts[2 * index + 1]);
    }
  }
}

}  // namespace

void count_needles_at_start(const Prompt& prompt, int turn, const Sequence& sequence,
                            Outcome& outcome) {
  count_needles(prompt, turn, sequence, outcome,
                [](NeedleHeld& held, int heads, int statement, int answer) {
                  held.heads += heads;
                  held.statement += statement;
                  held.answer += answer;
                });
}

void count_needles_at_end(const Prompt& prompt, int turn, const Sequence& sequence,
                          Outcome& outcome) {
  count_needles(prompt, turn, sequence, outcome,
                [](NeedleHeld& held, int /*heads*/, int statement, int /*answer*/) {
                  held.statement_at_end += statement;
                });
}

}  // namespace kvstress
