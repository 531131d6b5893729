#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/head_store.h"
#include "kernels/host/host_cache.h"

namespace kvstress {
namespace {

constexpr size_t kSlabBytes = size_t{4} << 20;

constexpr int kCacheLine = 64;

// A page holds the values' codes, the keys' codes, and then their scales. Values come first
// because kernels read f32 values in place, up to a panel past their end.
class PagedStore final : public HeadStore {
 public:
  PagedStore(const KvFormat& format, int head_dim, const SimdKernels& simd, PagePools& pools)
      : head_dim_(head_dim),
        simd_(simd),
        keys_{format, head_dim, kPageSlots, GroupAxis::kDownColumns},
        values_{format, kPageSlots, head_dim, GroupAxis::kAlongRows},
        // The values get the keys' size, which an odd head_dim rounds up to whole bytes a slot.
        code_bytes_(static_cast<int>(keys_.code_bytes())),
        scale_bytes_(static_cast<int>(sizeof(GroupScale) * keys_.scale_count())),
        pool_(pools.of_size(round_up(
            std::max(page_bytes(), code_bytes_ + kWidestPanel * int{sizeof(float)}), kCacheLine))) {
  }

  std::unique_ptr<HeadStore> clone() const override { return std::make_unique<PagedStore>(*this); }

  void unshare() override {
    for (PagePool::Page& page : pages_) make_own(page);
  }

  int64_t allocated_bytes() const override { return std::ssize(pages_) * page_bytes(); }

  void append(int slot, const float* key, const float* value) override {
    if (slot % kPageSlots == 0) pages_.push_back(pool_.take());
    make_own(pages_.back());
    std::byte* page = pages_.back().get();
    if (is_f32()) return write_f32(page, slot % kPageSlots, key, 1, value);
    keys_in(page).write_line(slot % kPageSlots, {key, static_cast<size_t>(head_dim_)});
    values_in(page).write_line(slot % kPageSlots, {value, static_cast<size_t>(head_dim_)});
  }

  void compact(std::span<const SlotMove> moves, int keep) override {
    for (const SlotMove& move : moves) {
      make_own(pages_[move.to / kPageSlots]);
      std::byte* to = pages_[move.to / kPageSlots].get();
      std::byte* from = pages_[move.from / kPageSlots].get();
      const int place = move.from % kPageSlots;
      if (is_f32()) {
        write_f32(to, move.to % kPageSlots, f32_keys(from) + place, kPageSlots,
                  f32_values(from) + place * head_dim_);
      } else {
        keys_in(to).copy_line(move.to % kPageSlots, keys_in(from), place);
        values_in(to).copy_line(move.to % kPageSlots, values_in(from), place);
      }
    }
    pages_.resize(ceil_div(keep, kPageSlots));
  }

  void read(int first_slot, KeyTile& tile, TileScratch scratch) const override {
    const std::span pages = std::span(pages_).subspan(first_slot / kPageSlots);
    for (size_t index = 0; index < std::min<size_t>(pages.size(), kTilePages); ++index) {
      std::byte* page = pages[index].get();
      if (is_f32()) {
        tile.keys[index] = f32_keys(page);
        tile.values[index] = f32_values(page);
        if (index + kTilePages < pages.size())
          tile.next_keys[index] = f32_keys(pages[index + kTilePages].get());
        continue;
      }
      for (int line = 0; index + 1 < pages.size() && line < page_bytes(); line += kCacheLine) {
        __builtin_prefetch(pages[index + 1].get() + line);
      }
      const size_t offset = index * kPageSlots * head_dim_;
      simd_.expand(keys_in(page), scratch.keys + offset);
      simd_.expand(values_in(page), scratch.values + offset);
      tile.keys[index] = scratch.keys + offset;
      tile.values[index] = scratch.values + offset;
    }
  }

 private:
  bool is_f32() const { return keys_.format.type == KvType::kF32; }
  int page_bytes() const { return 2 * (code_bytes_ + scale_bytes_); }
  float* f32_keys(std::byte* page) const { return reinterpret_cast<float*>(page + code_bytes_); }
  static float* f32_values(std::byte* page) { return reinterpret_cast<float*>(page); }
  CodedMatrix values_in(std::byte* page) const { return placed(values_, page, 0); }
  CodedMatrix keys_in(std::byte* page) const { return placed(keys_, page, 1); }

  CodedMatrix placed(CodedMatrix matrix, std::byte* page, int half) const {
    matrix.codes = page + half * code_bytes_;
    matrix.scales = reinterpret_cast<GroupScale*>(page + 2 * code_bytes_ + half * scale_bytes_);
    return matrix;
  }

  void make_own(PagePool::Page& page) {
    if (is_sole_owner(page)) return;
    const PagePool::Page shared = std::exchange(page, pool_.take());
    std::memcpy(page.get(), shared.get(), page_bytes());
  }

  void write_f32(std::byte* page, int place, const float* key, int key_stride, const float* value) {
    float* keys = f32_keys(page) + place;
    for (int i = 0; i < head_dim_; ++i) keys[i * kPageSlots] = key[i * key_stride];
    std::copy_n(value, head_dim_, f32_values(page) + place * head_dim_);
  }

  int head_dim_;
  const SimdKernels& simd_;
  CodedMatrix keys_;  // Shapes, not yet placed in a page.
  CodedMatrix values_;
  int code_bytes_;  // Of either half.
  int scale_bytes_;
  PagePool& pool_;
  std::vector<PagePool::Page> pages_;
};

}  // namespace

size_t PagePool::pages_per_slab() const { return std::max<size_t>(1, kSlabBytes / page_bytes_); }

void PagePool::grow() {
  // Room for every page, so that giving one back never allocates.
  if (const size_t total = pages_per_slab() * (slabs_.size() + 1); total > free_.capacity()) {
    free_.reserve(2 * total);
  }
  slabs_.push_back(allocate_host_bytes(std::max(kSlabBytes, page_bytes_)));
  auto* slab = static_cast<std::byte*>(slabs_.back().get());
  for (size_t page = pages_per_slab(); page-- > 0;) free_.push_back(slab + page * page_bytes_);
}

PagePool::Page PagePool::take() {
  std::unique_lock lock(mutex_);
  if (free_.empty()) grow();
  std::byte* page = free_.back();
  free_.pop_back();
  lock.unlock();
  return {page, [this](std::byte* returned) {
            const std::lock_guard relock(mutex_);
            free_.push_back(returned);
          }};
}

void PagePool::release_if_idle() {
  const std::lock_guard lock(mutex_);
  if (free_.size() < pages_per_slab() * slabs_.size()) return;
  free_.clear();
  slabs_.clear();
}

PagePool& PagePools::of_size(size_t page_bytes) {
  const std::lock_guard lock(mutex_);
  return pools_.try_emplace(page_bytes, page_bytes).first->second;
}

void PagePools::release_idle() {
  const std::lock_guard lock(mutex_);
  for (auto& [size, pool] : pools_) pool.release_if_idle();
}

std::unique_ptr<HeadStore> make_paged_store(const KvFormat& format, int head_dim,
                                            const SimdKernels& simd, PagePools& pools) {
  return std::make_unique<PagedStore>(format, head_dim, simd, pools);
}

}  // namespace kvstress
