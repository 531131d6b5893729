// What is read off a sequence, at the start and the end of a reply.
#pragma once

#include "engine/cache/sequence.h"
#include "engine/sweep/prompt.h"
#include "records/findings/explanation.h"

namespace kvstress {

double mean_entries_per_head(const Sequence& sequence);

// Of one turn's needles.
struct NeedleHistory {
  std::vector<NeedleToken> tokens;              // Without their text.
  std::vector<std::vector<HeadHistory>> heads;  // [layer][KV head]
};

// The survival of each token and in each head, as the reply starts.
NeedleHistory read_survival(const Sequence& sequence, std::span<const AskedNeedle> needles);
// As the reply ends. The sequence has followed the answers.
void add_drops(const Sequence& sequence, NeedleHistory& history);

// As the reply ends. The sequence has evicted nothing, and holds the queries of the whole reply.
AnswerAttention read_attention(const Sequence& sequence, std::span<const AskedNeedle> needles,
                               std::span<const int> reply);

}  // namespace kvstress
