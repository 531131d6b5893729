// A CudaCache's entries, queries and attention as buffers. Its slots are in the order of positions.
#include "kernels/cuda/cuda_cache.h"

namespace kvstress::cuda {

Buffer CudaCache::read_in_order(int head, EntryPart part, std::span<const Span> places) const {
  Buffer chosen = gpu_->allocate_rows(total_size(places), shape_.head_dim);
  int row = 0;
  for (const Span span : places) {
    read_slots(gpu_->stream(), view(heads_[head]), part, span.begin,
               chosen.slice(row, size_of(span)));
    row += size_of(span);
  }
  return chosen;
}

Buffer CudaCache::read_queries(int head, Span positions) const {
  const int group = shape_.group();
  const int size = shape_.head_dim;
  // With no padding, a token's rows lie as they do in the ring.
  const std::shared_ptr<float> memory =
      gpu_->allocate<float>(int64_t{size_of(positions)} * group * size);
  const Rows by_token{memory.get(), size_of(positions), group * size, group * size};
  for (int position = positions.begin; position < positions.end;) {
    const Rows stored = stored_queries(position, positions.end - position);
    gpu_->copy(stored.columns(head * by_token.width, by_token.width),
               by_token.slice(position - positions.begin, stored.count));
    position += stored.count;
  }
  return {{memory.get(), size_of(positions) * group, size, size}, memory};
}

Buffer CudaCache::recent_attention(int head, Span positions) const {
  const int group = shape_.group();
  Buffer attention = gpu_->allocate_rows(size_of(positions) * group, entries(head));
  for (int position = positions.begin; position < positions.end;) {
    QueryRun run = run_of(head, stored_queries(position, positions.end - position), position);
    run.attention =
        attention.slice((position - positions.begin) * group, run.queries.count * group);
    run_attention(*gpu_, {run});
    position += run.queries.count;
  }
  return attention;
}

}  // namespace kvstress::cuda
