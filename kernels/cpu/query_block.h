// Attention of a few queries to one head, a tile at a time.
//
// Each tile of slots gets a softmax of its own, with its own maximum, and the tiles are rescaled
// and merged in order, as in online softmax. The tiles of a query are thus independent: they can be
// computed in any order, on any thread and beside any other queries, and the bits are the same.
#pragma once

#include "kernels/cpu/cpu_cache.h"

namespace kvstress {

struct HeadAttention {
  const CpuCache* cache;
  HostCache::Queries queries;
  int member = 0;  // With Queries::reading, a block has only this one of the group.
  // The tokens are still to come, and each will find itself in the slot after those held now.
  bool is_rolling = false;
};

// A few tokens of one KV head. A row is one token's query for one head of the group.
class QueryBlock {
 public:
  void prepare(const HeadAttention& work);
  int tiles() const { return tiles_; }
  const HeadAttention& work() const { return work_; }
  Span all_tokens() const { return {0, work_.queries.rows.count}; }

  void attend_tile(const SimdKernels& simd, int tile, Span tokens);
  // Once for each token, when it has attended to all the tiles.
  void merge_tiles(const SimdKernels& simd, Span tokens);
  // After that, and only if the queries came with a tally.
  void tally_tile(const SimdKernels& simd, int tile, Span tokens, AttentionTally tally) const;

 private:
  void find_visible_slots();
  void list_chosen_pages(const SlotsRead& read);
  KeyTile key_tile(int tile, bool fetches_next) const;
  void write_attention(const SimdKernels& simd, int row) const;

  HeadAttention work_{};
  int group_ = 0;
  int tiles_ = 0;
  std::vector<int> positions_;
  std::vector<int> visible_slots_;
  // Only for a query that reads some slots. Their pages stand side by side, as if the head had no
  // others, and a slot that is not read has a position that no query can see.
  std::vector<int> chosen_pages_;
  std::vector<int> chosen_positions_;
  Scratch query_memory_, pair_memory_, tile_memory_, value_memory_, exponential_memory_;
  Rows queries_;
  Rows query_pairs_;
  Rows weights_;          // [row][tile]. Each tile's maximum, until merge_tiles().
  Rows sums_;             // [row][tile]
  Rows weighted_values_;  // [tile × rows + row][head_dim]
  Rows exponentials_;     // [row][slot], only if the attention itself is wanted.
};

}  // namespace kvstress
