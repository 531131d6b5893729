#include "kernels/cpu/attention.h"

#include <unordered_map>
#include <utility>

namespace kvstress {
namespace {

// Enough queries to repay fetching a tile, and few enough for their scratch to stay cached.
constexpr int kBlockRows = 48;
// A tally needs each query's exponentials until the queries before it have been added. This many
// floats are kept at a time, so no T×T matrix ever is.
constexpr int64_t kWaveFloats = 1 << 20;
// With fewer blocks than this for each thread, threads share out tiles.
constexpr int kEnoughBlocksPerThread = 3;

std::vector<HeadAttention> split_into_blocks(std::span<const HeadAttention> work) {
  std::vector<HeadAttention> blocks;
  blocks.reserve(work.size());
  for (const HeadAttention& whole : work) {
    const int group = whole.cache->shape().group();
    if (!whole.queries.reading.empty()) {
      const int size = whole.cache->shape().head_dim;
      for (int member = 0; member < group; ++member) {
        HeadAttention& block = blocks.emplace_back(whole);
        block.member = member;
        block.queries.rows = whole.queries.rows.columns(member * size, size);
        block.queries.out = whole.queries.out.columns(member * size, size);
      }
      continue;
    }
    const int step = std::max(1, kBlockRows / group);
    for (int first = 0; first < whole.queries.rows.count; first += step) {
      const int count = std::min(step, whole.queries.rows.count - first);
      HostCache::Queries& part = blocks.emplace_back(whole).queries;
      part.rows = part.rows.slice(first, count);
      part.first_position += first;
      if (part.out.count > 0) part.out = part.out.slice(first, count);
      if (part.attention.count > 0)
        part.attention = part.attention.slice(first * group, count * group);
    }
  }
  return blocks;
}

const void* tally_of(const HeadAttention& block) { return block.queries.tally.target(); }

// Null for a query that reads only some pages.
const void* address_of(const HeadAttention& block, int tile) {
  if (!block.queries.reading.empty()) return nullptr;
  return block.cache->tile_address(block.queries.head, tile);
}

// Whether two sequences that are decoding have pages in common. A few tiles are enough to tell.
bool share_pages(std::span<const HeadAttention> blocks) {
  std::unordered_map<const void*, const CpuCache*> readers;
  for (const HeadAttention& block : blocks) {
    if (block.queries.head != 0 || block.queries.rows.count > 1) continue;
    const int tiles = block.cache->tiles(0);
    for (const int tile : {0, tiles / 2, tiles * 3 / 4}) {
      const void* address = address_of(block, tile);
      if (address != nullptr && readers.emplace(address, block.cache).first->second != block.cache)
        return true;
    }
  }
  return false;
}

// How many of the first blocks can keep their scratch at the same time.
size_t wave_size(std::span<const HeadAttention> blocks, int threads, bool by_tile) {
  int64_t floats = 0;
  for (size_t size = 0; size < blocks.size(); ++size) {
    if (floats >= kWaveFloats && size % threads == 0) return size;
    const HeadAttention& block = blocks[size];
    const AttentionShape& shape = block.cache->shape();
    const int per_tile =
        (tally_of(block) != nullptr ? kTileSlots : 0) + (by_tile ? shape.head_dim : 0);
    floats += int64_t{block.queries.rows.count} * shape.group() *
              (block.cache->tiles(block.queries.head) + 1) * per_tile;
  }
  return blocks.size();
}

struct BlockTile {
  int block;
  int tile;
  int next = -1;  // Another block's tile, of the same pages.
};

void tally_in_query_order(CpuContext context, std::span<QueryBlock* const> blocks) {
  const auto target = [&](size_t block) { return tally_of(blocks[block]->work()); };
  // Each item adds one tile of all the blocks that share a tally, starting from the first of them.
  std::vector<BlockTile> items;
  for (size_t first = 0, end = 0; first < blocks.size(); first = end) {
    int tiles = 0;
    for (; end < blocks.size() && target(end) == target(first); ++end)
      tiles = std::max(tiles, blocks[end]->tiles());
    for (int tile = 0; tile < tiles; ++tile) items.push_back({static_cast<int>(first), tile});
  }
  context.threads.run(static_cast<int>(items.size()), [&](int index) {
    const BlockTile item = items[index];
    for (size_t at = item.block; at < blocks.size() && target(at) == target(item.block); ++at) {
      const QueryBlock& block = *blocks[at];
      if (item.tile < block.tiles())
        block.tally_tile(context.simd, item.tile, block.all_tokens(), block.work().queries.tally);
    }
  });
}

// Threads share out tiles. With `shares_pages`, all who read a tile do so in a row on one thread,
// so that it comes from memory once.
void attend_by_tile(CpuContext context, std::span<const HeadAttention> work,
                    std::span<QueryBlock* const> blocks, bool shares_pages) {
  const auto each_block = [&](const auto& task) {
    if (shares_pages) return context.threads.run(static_cast<int>(work.size()), task);
    for (int index = 0; index < std::ssize(work); ++index) task(index);
  };
  each_block([&](int index) { blocks[index]->prepare(work[index]); });
  std::vector<BlockTile> items;
  std::vector<int> first_readers;
  std::unordered_map<const void*, int> last_readers;
  for (int block = 0; block < std::ssize(work); ++block) {
    for (int tile = 0; tile < blocks[block]->tiles(); ++tile) {
      const int item = static_cast<int>(items.size());
      items.push_back({block, tile});
      if (const void* address = shares_pages ? address_of(work[block], tile) : nullptr) {
        const auto [last, is_first] = last_readers.try_emplace(address, item);
        if (!is_first) {
          items[std::exchange(last->second, item)].next = item;
          continue;
        }
      }
      first_readers.push_back(item);
    }
  }
  context.threads.run(static_cast<int>(first_readers.size()), [&](int index) {
    for (int item = first_readers[index]; item >= 0; item = items[item].next) {
      QueryBlock& block = *blocks[items[item].block];
      block.attend_tile(context.simd, items[item].tile, block.all_tokens());
    }
  });
  each_block(
      [&](int index) { blocks[index]->merge_tiles(context.simd, blocks[index]->all_tokens()); });
}

// A block without a place of its own borrows its thread's.
void attend_by_block(CpuContext context, std::span<const HeadAttention> work,
                     std::span<QueryBlock* const> blocks) {
  context.threads.run(static_cast<int>(work.size()), [&](int index) {
    thread_local QueryBlock borrowed;
    QueryBlock& block = blocks[index] != nullptr ? *blocks[index] : borrowed;
    block.prepare(work[index]);
    for (int tile = 0; tile < block.tiles(); ++tile)
      block.attend_tile(context.simd, tile, block.all_tokens());
    block.merge_tiles(context.simd, block.all_tokens());
  });
}

void run_wave(CpuContext context, std::span<const HeadAttention> work, bool shares_pages) {
  const int threads = context.threads.usable_threads();
  const bool by_tile =
      shares_pages || (threads > 1 && std::ssize(work) < kEnoughBlocksPerThread * threads);
  thread_local std::vector<std::unique_ptr<QueryBlock>> places;
  std::vector<QueryBlock*> blocks(work.size());
  std::vector<QueryBlock*> tallied;
  for (size_t index = 0, used = 0; index < work.size(); ++index) {
    const bool has_tally = tally_of(work[index]) != nullptr;
    if (!by_tile && !has_tally) continue;
    if (used == places.size()) places.push_back(std::make_unique<QueryBlock>());
    blocks[index] = places[used++].get();
    if (has_tally) tallied.push_back(blocks[index]);
  }
  if (by_tile) {
    attend_by_tile(context, work, blocks, shares_pages);
  } else {
    attend_by_block(context, work, blocks);
  }
  tally_in_query_order(context, tallied);
}

}  // namespace

void run_attention(CpuContext context, std::span<const HeadAttention> work) {
  std::vector<HeadAttention> blocks = split_into_blocks(work);
  const bool shares_pages =
      !work.empty() && work.front().cache != work.back().cache && share_pages(blocks);
  // Only heads of one number can share, and so they come into one wave.
  if (shares_pages)
    std::ranges::stable_sort(blocks, {},
                             [](const HeadAttention& block) { return block.queries.head; });
  for (std::span<const HeadAttention> rest = blocks; !rest.empty();) {
    const size_t size = wave_size(rest, context.threads.usable_threads(), shares_pages);
    run_wave(context, rest.first(size), shares_pages);
    rest = rest.subspan(size);
  }
}

int64_t attention_scratch_bytes(const AttentionShape& shape, int entries, int threads) {
  const int64_t rows = std::max(kBlockRows, shape.group());
  // Weighted values for a thread's places and for its own block, and one block's exponentials.
  const int floats_per_tile =
      (kEnoughBlocksPerThread + 1) * round_up(shape.head_dim, kWidestPanel) + kTileSlots;
  const int64_t floats = rows * ceil_div(entries, kTileSlots) * floats_per_tile;
  return int64_t{sizeof(float)} * (floats + floats / 4) * threads;
}

}  // namespace kvstress
