// A layer's cache on the GPU. The host knows only how many entries each head holds, which never
// depends on a score, so appending, scoring and evicting are all queued without a wait.
#pragma once

#include "kernels/cuda/cache_work.h"
#include "kernels/cuda/gpu.h"

namespace kvstress::cuda {

class CudaCache final : public LayerCache {
 public:
  CudaCache(Gpu& gpu, const AttentionShape& shape, const CacheSpec& cache_spec);

  // Makes room for the tokens, and adds the work that stores them and lets them attend.
  void admit(const AttentionJob& job, AttentionWork& work);
  bool can_roll() const;

  const AttentionShape& shape() const override { return shape_; }
  int tokens_seen() const override { return tokens_seen_; }
  int entries(int head) const override { return heads_[head].entries; }
  CacheBytes bytes(int tokens_ago) const override;
  std::vector<int> held_positions(int head) const override;
  std::unique_ptr<LayerCache> fork(const CacheSpec& cache_spec) const override;
  void unshare() override;
  void evict(const Scores& scores, std::span<const int> keep, Protection protection) override;
  EvictionCounts evictions() const override;

  Scores positions() const override { return scored(EntryScore::kPosition); }
  Scores attention_sums() const override { return scored(EntryScore::kAttentionSum); }
  Scores mean_recent_attention(int queries) const override;
  Scores count_votes(int queries, float threshold) const override {
    return tally_recent(queries, threshold);
  }
  Scores key_norms() const override { return scored(EntryScore::kKeyNorm); }
  Scores key_cosines_with_mean() const override;
  Scores negated(Scores scores) const override;
  Scores mean_over_heads(Scores scores) const override;
  Scores pooled(Scores scores, Pooling pooling, int width, int recent) const override;

  void copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const override;
  std::vector<float> recent_queries(int count) const override;
  QueryMoments query_moments(int query_head) const override;
  Buffer read_in_order(int head, EntryPart part, std::span<const Span> places) const override;
  Buffer read_queries(int head, Span positions) const override;
  Buffer recent_attention(int head, Span positions) const override;

 private:
  // Each head has memory of its own, so one that holds less takes less. Forks share it until one
  // of them writes.
  struct Head {
    std::shared_ptr<std::byte> memory;
    GpuHeadLayout layout;
    int entries = 0;
  };

  void carry_votes(std::span<const int> sources) override;
  Scores votes_at(int index) const override;

  // Says whether the entries so far must be stored again.
  bool take_format(const KvFormat& kv);
  HeadView view(const Head& head) const;
  std::shared_ptr<HeadView> send_heads() const;
  // Gives a head new memory, as this cache now needs it, and adds the job that fills that with
  // `entries` entries of `from`.
  CopyJob& renew(Head& head, const HeadView& from, int entries, int room, HeadCopies& copies);
  void make_room(int tokens);
  void plan_eviction(Rows scores, std::span<const int> keep, HeadCopies& copies);
  void plan_rolling(const RollingEviction& rolling, std::span<const QueryRun> runs,
                    AttentionWork& work);
  void gather_queries(Rows queries, int first_position);
  void resize_ring(int history, int rows);

  QueryRun run_of(int head, Rows all_queries, int first_position) const;
  // Up to `most` stored queries from `position` on; fewer where the ring wraps around.
  Rows stored_queries(int position, int most) const;
  Scores scored(EntryScore kind) const;
  Scores tally_recent(int queries, float vote_threshold) const;

  Gpu* gpu_;
  AttentionShape shape_;
  CacheSpec cache_spec_;
  const DeviceFormat* key_format_ = nullptr;
  const DeviceFormat* value_format_ = nullptr;
  int tokens_seen_ = 0;
  std::vector<Head> heads_;
  Buffer ring_;  // Position p's queries are in row p % CacheSpec::recent_queries.
  std::shared_ptr<double> moment_sums_;
  std::shared_ptr<Ballot> device_ballots_;  // Null if there are none.
  int64_t dropped_ = 0;
  std::shared_ptr<DropCounts> drop_counts_;  // From the first eviction on.
};

}  // namespace kvstress::cuda
