#pragma once

#include "kernels/host/host_cache.h"

namespace kvstress {

// A list of vectors per head, rounded as the number type would round them, and attention as its
// formula reads.
class ReferenceCache final : public HostCache {
 public:
  ReferenceCache(const AttentionShape& shape, const CacheSpec& cache_spec);

  void append_and_attend(Rows qkv, Rows out);

  void unshare() override {}
  Scores key_norms() const override;
  Scores key_cosines_with_mean() const override;

 private:
  using Vector = std::vector<float>;
  struct Entry {
    Vector key;
    Vector value;
  };

  std::unique_ptr<HostCache> clone() const override;
  int64_t allocated_bytes(int head) const override;
  void start_afresh(int head) override { entries_[head].clear(); }
  void append(int head, int slot, const float* key, const float* value) override;
  void copy_stored(int head, EntryPart part, std::span<const int> rows, Rows to) const override;
  void compact(int head, std::span<const SlotMove> moves, int keep) override;
  void recompute_attention(std::span<const Queries> queries) const override;

  std::vector<Vector> keys_as_read(int head) const;
  std::vector<double> attention(int head, const std::vector<Vector>& keys, const float* query,
                                int position) const;
  void attend(const Queries& queries) const;

  std::vector<std::vector<Entry>> entries_;  // [head][slot]
};

}  // namespace kvstress
