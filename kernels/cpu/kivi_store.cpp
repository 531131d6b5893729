// KIVI (Liu et al. 2024, arXiv:2402.02750). Keys are quantised by channel, so they wait in f16
// until a residual's worth have gathered. Values are quantised by token, as each grows that old.
#include <cassert>

#include "kernels/cpu/head_store.h"

namespace kvstress {
namespace {

// Consecutive pages of one shape, each with scales of its own or sharing them with its neighbours.
struct PageList {
  CodedMatrix shape;
  int pages_per_scale = 1;
  std::vector<std::byte> codes;
  std::vector<GroupScale> scales;

  void resize(int pages) {
    codes.resize(pages * shape.code_bytes());
    scales.resize(ceil_div(pages, pages_per_scale) * shape.scale_count());
  }

  void drop_first(int pages) {
    const auto drop = [](auto& list, size_t count) {
      list.erase(list.begin(), list.begin() + std::min(count, list.size()));
    };
    drop(codes, pages * shape.code_bytes());
    drop(scales, pages / pages_per_scale * shape.scale_count());
  }

  CodedMatrix operator[](int page) const {
    CodedMatrix matrix = shape;
    matrix.codes = const_cast<std::byte*>(codes.data()) + page * shape.code_bytes();
    matrix.scales =
        const_cast<GroupScale*>(scales.data()) + page / pages_per_scale * shape.scale_count();
    return matrix;
  }

  int64_t bytes() const { return std::ssize(codes) + std::ssize(scales) * int{sizeof(GroupScale)}; }
};

class KiviStore final : public HeadStore {
 public:
  KiviStore(const KvFormat& format, int head_dim, const SimdKernels& simd)
      : format_(format),
        head_dim_(head_dim),
        simd_(simd),
        keys_{{format, head_dim, kPageSlots, GroupAxis::kAlongRows}, format.group / kPageSlots},
        values_{{format, kPageSlots, head_dim, GroupAxis::kAlongRows}},
        waiting_keys_{{{KvType::kF16}, head_dim, kPageSlots, GroupAxis::kDownColumns}},
        recent_values_{{{KvType::kF16}, kPageSlots, head_dim, GroupAxis::kAlongRows}} {
    assert(format.group % kPageSlots == 0 && format.residual % format.group == 0);
  }

  std::unique_ptr<HeadStore> clone() const override { return std::make_unique<KiviStore>(*this); }
  void unshare() override {}

  int64_t allocated_bytes() const override {
    return keys_.bytes() + values_.bytes() + waiting_keys_.bytes() + recent_values_.bytes();
  }

  void append(int slot, const float* key, const float* value) override {
    const int place = slot % format_.residual;
    const auto size = static_cast<size_t>(head_dim_);
    entries_ = slot + 1;
    if (slot >= format_.residual) quantise_value(slot - format_.residual);
    // The residuals keep their memory when they empty.
    waiting_keys_.resize(ceil_div(std::min(entries_, format_.residual), kPageSlots));
    recent_values_.resize(ceil_div(std::min(entries_, format_.residual), kPageSlots));
    waiting_keys_[place / kPageSlots].write_line(place % kPageSlots, {key, size});
    recent_values_[place / kPageSlots].write_line(place % kPageSlots, {value, size});
    if (entries_ % format_.residual == 0) quantise_waiting_keys();
  }

  void compact(std::span<const SlotMove> /*moves*/, int keep) override {
    assert((entries_ - keep) % format_.residual == 0);
    keys_.drop_first((entries_ - keep) / kPageSlots);
    values_.drop_first((entries_ - keep) / kPageSlots);
    entries_ = keep;
  }

  void read(int first_slot, KeyTile& tile, TileScratch scratch) const override {
    const int coded_keys = entries_ - entries_ % format_.residual;
    const int coded_values = entries_ - format_.residual;
    for (int index = 0; index * kPageSlots < tile.slots; ++index) {
      const int slot = first_slot + index * kPageSlots;
      const int residual_page = slot % format_.residual / kPageSlots;
      float* keys = scratch.keys + index * kPageSlots * head_dim_;
      float* values = scratch.values + index * kPageSlots * head_dim_;
      simd_.expand(slot < coded_keys ? keys_[slot / kPageSlots] : waiting_keys_[residual_page],
                   keys);
      // In the page where the two kinds meet, the older rows are written over.
      const int coded_rows = std::clamp(coded_values - slot, 0, kPageSlots);
      if (coded_rows < kPageSlots) simd_.expand(recent_values_[residual_page], values);
      if (coded_rows > 0) {
        CodedMatrix coded = values_[slot / kPageSlots];
        coded.rows = coded_rows;
        simd_.expand(coded, values);
      }
      tile.keys[index] = keys;
      tile.values[index] = values;
    }
  }

 private:
  void quantise_value(int slot) {
    std::vector<float> page(kPageSlots * head_dim_);
    simd_.expand(recent_values_[slot % format_.residual / kPageSlots], page.data());
    values_.resize(slot / kPageSlots + 1);
    values_[slot / kPageSlots].write_line(
        slot % kPageSlots, std::span(page).subspan(slot % kPageSlots * head_dim_, head_dim_));
  }

  void quantise_waiting_keys() {
    const int page_size = kPageSlots * head_dim_;
    const int first_page = (entries_ - format_.residual) / kPageSlots;
    std::vector<float> waiting(format_.residual * head_dim_);
    for (int page = 0; page * kPageSlots < format_.residual; ++page) {
      simd_.expand(waiting_keys_[page], &waiting[page * page_size]);
    }
    keys_.resize(entries_ / kPageSlots);

    std::vector<float> group(format_.group);
    std::vector<uint32_t> codes(format_.group);
    for (int first = 0; first < format_.residual; first += format_.group) {
      for (int channel = 0; channel < head_dim_; ++channel) {
        for (int i = 0; i < format_.group; ++i) {
          group[i] =
              waiting[(first + i) / kPageSlots * page_size + channel * kPageSlots + i % kPageSlots];
        }
        GroupScale& scale = keys_[first_page + first / kPageSlots].scales[channel];
        scale = GroupScale::of(group, format_.bits());
        scale.encode(group, format_.bits(), codes.data());
        for (int i = 0; i < format_.group; ++i) {
          keys_[first_page + (first + i) / kPageSlots].set_code(channel, i % kPageSlots, codes[i]);
        }
      }
    }
  }

  KvFormat format_;
  int head_dim_;
  const SimdKernels& simd_;
  int entries_ = 0;
  PageList keys_;
  PageList values_;
  PageList waiting_keys_;   // Slot s is at s % residual.
  PageList recent_values_;  // Likewise.
};

}  // namespace

std::unique_ptr<HeadStore> make_kivi_store(const KvFormat& format, int head_dim,
                                           const SimdKernels& simd) {
  return std::make_unique<KiviStore>(format, head_dim, simd);
}

}  // namespace kvstress
