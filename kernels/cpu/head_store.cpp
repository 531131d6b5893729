// The two stores: pages of one number type, and KIVI's.
#include "kernels/cpu/head_store.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "kernels/host/host_memory.h"

namespace kvstress {
namespace {

constexpr int kCacheLine = 64;

bool can_stay_packed(const VectorFormat& format) {
  return format.bits() < 32 && format.type->header != Header::kComputedPair &&
         format.size % kPageSlots == 0 && std::min(format.block, format.size) % kPageSlots == 0;
}

// A page holds the values, and then the keys. Values come first because kernels read them in place,
// up to a panel past their end.
class PagedStore final : public HeadStore {
 public:
  PagedStore(const LayerFormat& format, const SimdKernels& simd, PagePools& pools)
      : head_dim_(format.keys.size),
        simd_(simd),
        keys_{format.keys, head_dim_, kPageSlots, BlockAxis::kDownColumns},
        values_{format.values, kPageSlots, head_dim_, BlockAxis::kAlongRows},
        key_bytes_(keys_.bytes()),
        // An odd head_dim rounds up to whole bytes a slot, as it does in the keys.
        value_bytes_(kPageSlots * format.values.bytes()),
        stays_packed_(simd.reads_packed && can_stay_packed(format.keys) &&
                      can_stay_packed(format.values)),
        pool_(
            pools.of_size(round_up(value_bytes_ + std::max(key_bytes_, kCodedSlack), kCacheLine))) {
  }

  std::unique_ptr<HeadStore> clone() const override { return std::make_unique<PagedStore>(*this); }

  void unshare() override {
    for (PagePool::Page& page : pages_) make_own(page);
  }

  int64_t allocated_bytes() const override {
    return std::ssize(pages_) * (value_bytes_ + kPageSlots * keys_.format.bytes());
  }

  void append(int slot, const float* key, const float* value) override {
    if (slot % kPageSlots == 0) pages_.push_back(pool_.take());
    make_own(pages_.back());
    std::byte* page = pages_.back().get();
    if (is_f32()) return write_f32(page, slot % kPageSlots, key, 1, value);
    keys_in(page).write_line(slot % kPageSlots, {key, static_cast<size_t>(head_dim_)});
    values_in(page).write_line(slot % kPageSlots, {value, static_cast<size_t>(head_dim_)});
  }

  void overwrite(int slot, EntryPart part, const float* vector) override {
    make_own(pages_[slot / kPageSlots]);
    std::byte* page = pages_[slot / kPageSlots].get();
    const int place = slot % kPageSlots;
    if (!is_f32()) {
      (part == EntryPart::kValues ? values_in(page) : keys_in(page))
          .write_line(place, {vector, static_cast<size_t>(head_dim_)});
    } else if (part == EntryPart::kValues) {
      std::copy_n(vector, head_dim_, f32_values(page) + place * head_dim_);
    } else {
      for (int i = 0; i < head_dim_; ++i) f32_keys(page)[place + i * kPageSlots] = vector[i];
    }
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

  void read(PageOrder order, KeyTile& tile, TileScratch scratch) const override {
    name_next_pages(order, tile);
    for (int index = 0; index < std::min(order.count, kTilePages); ++index) {
      std::byte* page = pages_[order[index]].get();
      if (is_f32()) {
        tile.keys[index] = f32_keys(page);
        tile.values[index] = f32_values(page);
        if (index + kTilePages < order.count)
          tile.next_keys[index] = f32_keys(pages_[order[index + kTilePages]].get());
        continue;
      }
      if (index + 1 < order.count) {
        const std::byte* next = pages_[order[index + 1]].get();
        for (int line = 0; line < page_bytes(); line += kCacheLine) __builtin_prefetch(next + line);
      }
      const int offset = index * kPageSlots * head_dim_;
      simd_.expand(keys_in(page), head_dim_, scratch.keys + offset);
      simd_.expand(values_in(page), kPageSlots, scratch.values + offset);
      tile.keys[index] = scratch.keys + offset;
      tile.values[index] = scratch.values + offset;
    }
  }

  const void* page_address(int page) const override { return pages_[page].get(); }

  bool read_packed(PageOrder order, KeyTile& tile, TileScratch scratch) const override {
    if (!stays_packed_) return false;
    tile.packed_keys = {.shape = &keys_, .bytes = key_bytes_, .scales = scratch.keys};
    tile.packed_values = {.shape = &values_, .bytes = value_bytes_, .scales = scratch.values};
    name_next_pages(order, tile);
    const int value_codes = values_.code_bytes();
    const int key_codes = keys_.code_bytes();
    for (int index = 0; index < std::min(order.count, kTilePages); ++index) {
      const int next = index + kTilePages < order.count ? index + kTilePages : index;
      const std::byte* page = pages_[order[index]].get();
      tile.packed_values.pages[index] = page;
      tile.packed_values.headers[index] = page + value_codes;
      tile.packed_keys.pages[index] = page + value_bytes_;
      tile.packed_keys.headers[index] = page + value_bytes_ + key_codes;
      tile.next_packed_keys[index] = pages_[order[next]].get() + value_bytes_;
    }
    return true;
  }

 private:
  bool is_f32() const {
    return keys_.format.type == &kF32Vectors && values_.format.type == &kF32Vectors;
  }
  int page_bytes() const { return key_bytes_ + value_bytes_; }
  float* f32_keys(std::byte* page) const { return reinterpret_cast<float*>(page + value_bytes_); }
  static float* f32_values(std::byte* page) { return reinterpret_cast<float*>(page); }
  CodedMatrix values_in(std::byte* page) const { return values_.at(page); }
  CodedMatrix keys_in(std::byte* page) const { return keys_.at(page + value_bytes_); }

  void name_next_pages(PageOrder order, KeyTile& tile) const {
    tile.page_bytes = page_bytes();
    for (int index = kTilePages; index < std::min(order.count, 2 * kTilePages); ++index)
      tile.next_pages[index - kTilePages] = pages_[order[index]].get();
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
  int key_bytes_;  // Of a page.
  int value_bytes_;
  bool stays_packed_;
  PagePool& pool_;
  std::vector<PagePool::Page> pages_;
};

// Consecutive pages of one shape, each with headers of its own or sharing them with its neighbours.
struct PageList {
  CodedMatrix shape;
  int pages_per_header = 1;
  std::vector<std::byte> codes = std::vector<std::byte>(kCodedSlack);
  std::vector<std::byte> headers = std::vector<std::byte>(kCodedSlack);

  size_t code_bytes(size_t pages) const { return pages * shape.code_bytes(); }
  size_t header_bytes(size_t pages) const {
    return pages / pages_per_header * shape.header_bytes();
  }

  void resize(int pages) {
    codes.resize(code_bytes(pages) + kCodedSlack);
    headers.resize(header_bytes(round_up(pages, pages_per_header)) + kCodedSlack);
  }

  void drop_first(int pages) {
    const auto drop = [](std::vector<std::byte>& list, size_t count) {
      list.erase(list.begin(), list.begin() + std::min(count, list.size() - kCodedSlack));
    };
    drop(codes, code_bytes(pages));
    drop(headers, header_bytes(pages));
  }

  CodedMatrix operator[](int page) const {
    CodedMatrix matrix = shape;
    matrix.codes = const_cast<std::byte*>(codes.data()) + code_bytes(page);
    matrix.headers = const_cast<std::byte*>(headers.data()) + header_bytes(page);
    return matrix;
  }

  PackedHalf packed(PageOrder order, int pages, float* scales) const {
    PackedHalf half{.shape = &shape, .bytes = shape.code_bytes(), .scales = scales};
    for (int index = 0; index < pages; ++index) {
      half.pages[index] = codes.data() + code_bytes(order[index]);
      half.headers[index] = headers.data() + header_bytes(order[index]);
    }
    return half;
  }

  int64_t bytes() const { return std::ssize(codes) + std::ssize(headers) - 2 * kCodedSlack; }
};

class KiviStore final : public HeadStore {
 public:
  KiviStore(const LayerFormat& format, const LayerFormat& waiting, const SimdKernels& simd)
      : residual_(format.residual_entries),
        head_dim_(format.keys.size),
        simd_(simd),
        keys_{{format.keys, head_dim_, kPageSlots, BlockAxis::kAlongRows},
              format.keys.block / kPageSlots},
        values_{{format.values, kPageSlots, head_dim_, BlockAxis::kAlongRows}},
        waiting_keys_{{waiting.keys, head_dim_, kPageSlots, BlockAxis::kDownColumns}},
        recent_values_{{waiting.values, kPageSlots, head_dim_, BlockAxis::kAlongRows}} {
    assert(format.keys.block % kPageSlots == 0 && residual_ % format.keys.block == 0);
  }

  std::unique_ptr<HeadStore> clone() const override { return std::make_unique<KiviStore>(*this); }
  void unshare() override {}

  int64_t allocated_bytes() const override {
    return keys_.bytes() + values_.bytes() + waiting_keys_.bytes() + recent_values_.bytes();
  }

  void append(int slot, const float* key, const float* value) override {
    const int place = slot % residual_;
    const auto size = static_cast<size_t>(head_dim_);
    entries_ = slot + 1;
    if (slot >= residual_) quantise_value(slot - residual_);
    // The residuals keep their memory when they empty.
    waiting_keys_.resize(ceil_div(std::min(entries_, residual_), kPageSlots));
    recent_values_.resize(ceil_div(std::min(entries_, residual_), kPageSlots));
    waiting_keys_[place / kPageSlots].write_line(place % kPageSlots, {key, size});
    recent_values_[place / kPageSlots].write_line(place % kPageSlots, {value, size});
    if (entries_ % residual_ == 0) quantise_waiting_keys();
  }

  void overwrite(int /*slot*/, EntryPart /*part*/, const float* /*vector*/) override {
    throw std::logic_error("KIVI's entries share their scales, and cannot be rewritten");
  }

  void compact(std::span<const SlotMove> /*moves*/, int keep) override {
    assert((entries_ - keep) % residual_ == 0);
    keys_.drop_first((entries_ - keep) / kPageSlots);
    values_.drop_first((entries_ - keep) / kPageSlots);
    entries_ = keep;
  }

  void read(PageOrder order, KeyTile& tile, TileScratch scratch) const override {
    const int coded_keys = entries_ - entries_ % residual_;
    const int coded_values = entries_ - residual_;
    for (int index = 0; index * kPageSlots < tile.slots; ++index) {
      const int slot = order[index] * kPageSlots;
      const int residual_page = slot % residual_ / kPageSlots;
      float* keys = scratch.keys + index * kPageSlots * head_dim_;
      float* values = scratch.values + index * kPageSlots * head_dim_;
      simd_.expand(slot < coded_keys ? keys_[slot / kPageSlots] : waiting_keys_[residual_page],
                   head_dim_, keys);
      // In the page where the two kinds meet, the older rows are written over.
      const int coded_rows = std::clamp(coded_values - slot, 0, kPageSlots);
      if (coded_rows < kPageSlots) simd_.expand(recent_values_[residual_page], kPageSlots, values);
      if (coded_rows > 0) simd_.expand(values_[slot / kPageSlots], coded_rows, values);
      tile.keys[index] = keys;
      tile.values[index] = values;
    }
  }

  // The tiles that reach into the residual mix two types.
  bool read_packed(PageOrder order, KeyTile& tile, TileScratch scratch) const override {
    const int pages = ceil_div(tile.slots, kPageSlots);
    if (!simd_.reads_packed || !can_stay_packed(values_.shape.format) ||
        (order[pages - 1] + 1) * kPageSlots > entries_ - residual_)
      return false;
    tile.packed_keys = keys_.packed(order, pages, scratch.keys);
    tile.packed_values = values_.packed(order, pages, scratch.values);
    std::copy_n(tile.packed_keys.pages, pages, tile.next_packed_keys);
    return true;
  }

  const void* page_address(int /*page*/) const override { return nullptr; }

 private:
  void quantise_value(int slot) {
    std::vector<float> page(kPageSlots * head_dim_);
    simd_.expand(recent_values_[slot % residual_ / kPageSlots], kPageSlots, page.data());
    values_.resize(slot / kPageSlots + 1);
    values_[slot / kPageSlots].write_line(
        slot % kPageSlots, std::span(page).subspan(slot % kPageSlots * head_dim_, head_dim_));
  }

  void quantise_waiting_keys() {
    const int page_size = kPageSlots * head_dim_;
    const int first_page = (entries_ - residual_) / kPageSlots;
    std::vector<float> waiting(residual_ * head_dim_);
    for (int page = 0; page * kPageSlots < residual_; ++page) {
      simd_.expand(waiting_keys_[page], head_dim_, &waiting[page * page_size]);
    }
    keys_.resize(entries_ / kPageSlots);

    const VectorFormat& format = keys_.shape.format;
    std::vector<float> group(format.block);
    std::vector<uint32_t> codes(format.block);
    for (int first = 0; first < residual_; first += format.block) {
      const int page = first_page + first / kPageSlots;
      for (int channel = 0; channel < head_dim_; ++channel) {
        for (int i = 0; i < format.block; ++i) {
          group[i] =
              waiting[(first + i) / kPageSlots * page_size + channel * kPageSlots + i % kPageSlots];
        }
        keys_[page].set_header(channel, 0, encode_block(format, group, codes.data()));
        for (int i = 0; i < format.block; i += kPageSlots)
          keys_[page + i / kPageSlots].set_codes(channel, &codes[i]);
      }
    }
  }

  int residual_;
  int head_dim_;
  const SimdKernels& simd_;
  int entries_ = 0;
  PageList keys_;
  PageList values_;
  PageList waiting_keys_;   // Slot s is at s % residual.
  PageList recent_values_;  // Likewise.
};

}  // namespace

std::unique_ptr<HeadStore> make_paged_store(const LayerFormat& format, const SimdKernels& simd,
                                            PagePools& pools) {
  return std::make_unique<PagedStore>(format, simd, pools);
}

// KIVI (Liu et al. 2024, arXiv:2402.02750). Keys are quantised by channel, so they wait in f16
// until a residual's worth have gathered. Values are quantised by token, as each grows that old.
std::unique_ptr<HeadStore> make_kivi_store(const LayerFormat& format, const SimdKernels& simd) {
  return std::make_unique<KiviStore>(format, kv_format_named("f16").in_layer({format.keys.size}),
                                     simd);
}

}  // namespace kvstress
