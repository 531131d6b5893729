// ThinK (Xu et al. 2024): each head keeps only the key channels in which both its keys and the last
// queries are large. Values and later keys stay whole. kvpress writes zeros in the other channels;
// here they are not stored.
#include <numeric>

#include "engine/policies/encoder.h"
#include "kernels/formats/float_array.h"

namespace kvstress {
namespace {

using Channel = uint16_t;

class NarrowKeys final : public EncodedEntries {
 public:
  // `channels` has equally many for each head.
  NarrowKeys(const PlainEntries& entries, std::vector<Channel> channels)
      : count_(entries.count),
        size_(entries.keys.width),
        kept_(static_cast<int>(channels.size()) / (entries.keys.count / count_)),
        channels_(std::move(channels)),
        numbers_(entries.key_type, static_cast<size_t>(entries.keys.count) * kept_) {
    size_t next = 0;
    for (int row = 0; row < entries.keys.count; ++row) {
      for (const Channel channel : of_head(row / count_))
        numbers_.set(next++, entries.keys[row][channel]);
    }
  }

  int64_t bytes() const override {
    return numbers_.bytes() + static_cast<int64_t>(std::span(channels_).size_bytes());
  }

  void decode(int head, EntryPart /*part*/, int entry, float* to, int stride) const override {
    for (int i = 0; i < size_; ++i) to[i * stride] = 0;
    numbers_.read([&](const auto& at) {
      size_t next = (static_cast<size_t>(head) * count_ + entry) * kept_;
      for (const Channel channel : of_head(head)) to[channel * stride] = at(next++);
    });
  }

 private:
  std::span<const Channel> of_head(int head) const {
    return std::span(channels_).subspan(head * kept_, kept_);
  }

  int count_;
  int size_;
  int kept_;
  std::vector<Channel> channels_;
  FloatArray numbers_;
};

class Think final : public EntryEncoder {
 public:
  explicit Think(Options& options)
      : history_(options.integer("history", 32, 1, kMaxRecentQueries,
                                 "recent queries that score the channels")) {}

  CacheSpec cache_spec() const override { return {.recent_queries = history_}; }
  EntryParts parts() const override { return {.keys = true}; }

  int64_t most_bytes(const AttentionShape& shape, const LayerFormat& format, int entries,
                     double share) const override {
    const int64_t of_channel = int64_t{entries} * format.keys.bits() / 8 + int{sizeof(Channel)};
    return of_channel * channels_kept(shape.head_dim, share) * shape.kv_heads;
  }

  std::unique_ptr<EncodedEntries> encode(const LayerView& layer, const PlainEntries& entries,
                                         double share) const override {
    const AttentionShape& shape = layer.shape();
    const int size = shape.head_dim;
    const std::vector<float> queries =
        layer.cache.recent_queries(std::min(history_, layer.cache.tokens_seen()));
    std::vector<double> of_queries(shape.kv_width());
    for (size_t i = 0; i < queries.size(); ++i) {
      const size_t head = i % shape.query_width() / size / shape.group();
      of_queries[head * size + i % size] += double{queries[i]} * queries[i];
    }
    std::vector<Channel> channels;
    for (int head = 0; head < shape.kv_heads; ++head) {
      std::vector<double> scores(size);
      for (int entry = 0; entry < entries.count; ++entry) {
        const float* key = entries.keys[head * entries.count + entry];
        for (int i = 0; i < size; ++i) scores[i] += of_queries[head * size + i] * key[i] * key[i];
      }
      std::vector<Channel> best(size);
      std::iota(best.begin(), best.end(), 0);
      std::ranges::stable_sort(best, std::greater(), [&](Channel i) { return scores[i]; });
      channels.insert(channels.end(), best.begin(), best.begin() + channels_kept(size, share));
    }
    return std::make_unique<NarrowKeys>(entries, std::move(channels));
  }

  std::optional<std::string> why_not(Regime regime) const override {
    return unless_single_cut(regime, "it chooses channels once, at a single cut");
  }

 private:
  // Rounded down, as any budget is, but at least one.
  static int channels_kept(int size, double share) { return std::max(1, share_of(share, size)); }

  int history_;
};

}  // namespace

std::unique_ptr<Scorer> make_think(Options& options) { return std::make_unique<Think>(options); }

}  // namespace kvstress
