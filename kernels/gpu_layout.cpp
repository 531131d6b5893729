#include "kernels/gpu_layout.h"

#include <bit>
#include <utility>

#include "kernels/formats/block_format.h"

namespace kvstress {

int gpu_capacity(int entries) {
  const auto step = static_cast<int>(std::bit_floor(static_cast<unsigned>(entries)) / 64);
  return round_up(entries, std::max(kPageSlots, step));
}

int gpu_code_words(const VectorFormat& format) {
  const int numbers = format.type->is_plain_floats() ? padded_dim(format.size) : format.size;
  return ceil_div(numbers * format.bits(), 32);
}

int gpu_header_bytes(const VectorFormat& format) {
  return format.type->rule == ScaleRule::kLength ? 4 : format.header_bytes();
}

NumberType waiting_type(const LayerFormat& format) {
  return format.is_kivi() ? NumberType::kF16 : format.keys.arithmetic;
}

GpuHeadLayout::GpuHeadLayout(const LayerFormat& format, int entries, int tokens_seen,
                             bool with_sums, int open_ballots)
    : capacity(gpu_capacity(entries)),
      waiting_rows(std::min(format.residual_entries, gpu_capacity(tokens_seen + 1))),
      ballots(open_ballots) {
  const auto take = [this](int64_t count, int64_t size) {
    return std::exchange(bytes, bytes + (count * size + 15) / 16 * 16);
  };
  const auto take_half = [&](const VectorFormat& vectors, bool by_channel) {
    const int64_t headers = by_channel ? int64_t{ceil_div(capacity, vectors.block)} * vectors.size
                                       : int64_t{capacity} * vectors.blocks();
    return Half{
        take(capacity, 4 * gpu_code_words(vectors)), take(headers, gpu_header_bytes(vectors)),
        take(waiting_rows, vectors.size * static_cast<int>(bytes_of(waiting_type(format))))};
  };
  take(capacity, sizeof(int));
  sums = take(with_sums ? capacity : 0, sizeof(float));
  votes = take(int64_t{capacity} * ballots, sizeof(VoteCount));
  keys = take_half(format.keys, format.is_kivi());
  values = take_half(format.values, /*by_channel=*/false);
}

int64_t gpu_cache_bytes(const AttentionShape& shape, const CacheSpec& cache_spec, int entries,
                        int tokens_seen, int ballots) {
  // An eviction leaves room for the next token.
  const GpuHeadLayout head(shape.format(cache_spec.kv), entries + 1, tokens_seen,
                           cache_spec.attention_sums, ballots);
  const int64_t queries = std::min(cache_spec.recent_queries, gpu_capacity(tokens_seen));
  const int64_t moments = cache_spec.query_moments_from ? moment_count(shape.head_dim) : 0;
  return head.bytes * shape.kv_heads + 4 * queries * round_up(shape.query_width(), 4) +
         8 * moments * shape.query_heads;
}

}  // namespace kvstress
