#include "kernels/cuda/cuda_cache.h"

#include <cassert>
#include <climits>

#include "common/error.h"
#include "kernels/formats/block_format.h"
#include "kernels/layer_cache.h"

namespace kvstress::cuda {
namespace {

// Of a head's keys, or of its values.
int64_t half_bytes(const VectorFormat& format, int capacity) {
  return int64_t{format.bits() / 8} * padded_dim(format.size) * capacity;
}

}  // namespace

std::optional<std::string> why_not_on_gpu(const KvFormat& format) {
  const bool skips = format.skipped != SkippedLayers{};
  if (format.keys == format.values && format.keys->is_plain_floats() &&
      format.rotate != Rotate::kOn && (!skips || format.run_keys->is_plain_floats())) {
    return std::nullopt;
  }
  return fmt::format(
      "kv={} runs only with --device cpu or --engine transformers; our GPU cache has f32, f16, "
      "bf16 "
      "or fp8, the same for keys and values, and no kv-rotate",
      format.name());
}

CudaCache::CudaCache(Gpu& gpu, const AttentionShape& shape, const CacheSpec& cache_spec)
    : gpu_(&gpu), shape_(shape), cache_spec_(cache_spec), heads_(shape.kv_heads) {
  if (const auto reason = why_not_on_gpu(cache_spec.kv)) throw Error("{}", *reason);
  set_format(shape, cache_spec.kv, 0);
  assert(format().keys == format().values && "only borrowed models have scales of their own");
  if (shape.head_dim > kMaxHeadDim) {
    throw Error("the CUDA back end takes heads of up to {} numbers, and this model's have {}",
                kMaxHeadDim, shape.head_dim);
  }
  if (cache_spec.query_moments_from) {
    const int64_t count = int64_t{shape.query_heads} * moment_count(shape.head_dim);
    moment_sums_ = gpu.allocate<double>(count);
    check(cudaMemsetAsync(moment_sums_.get(), 0, sizeof(double) * count, gpu.stream()),
          "cudaMemsetAsync");
  }
}

// A capacity is a multiple of 16, which keeps every part aligned.
HeadView CudaCache::view(const Head& head) const {
  std::byte* const positions = head.memory.get();
  std::byte* const sums = positions + sizeof(int) * head.capacity;
  std::byte* const votes = sums + (head.has_sums ? sizeof(float) * head.capacity : 0);
  std::byte* const keys = votes + sizeof(VoteCount) * head.ballots * head.capacity;
  return {
      .keys = keys,
      .values = keys + half_bytes(head.format, head.capacity),
      .positions = reinterpret_cast<int*>(positions),
      .attention_sums =
          head.has_sums && cache_spec_.attention_sums ? reinterpret_cast<float*>(sums) : nullptr,
      .votes = reinterpret_cast<VoteCount*>(votes),
      .ballots = head.ballots,
      .type = head.format.type->floats,
      .kv_scale = head.format.scale,
      .head_dim = shape_.head_dim,
      .entries = head.entries,
      .tokens_seen = tokens_seen_,
      .reindex = cache_spec_.reindex,
      .rotary = gpu_->mirror(shape_.rotary),
  };
}

std::shared_ptr<HeadView> CudaCache::send_heads() const {
  std::vector<HeadView> views;
  views.reserve(heads_.size());
  for (const Head& head : heads_) views.push_back(view(head));
  return gpu_->send<HeadView>(views);
}

CudaCache::Head CudaCache::unfilled(int entries, int least_capacity) const {
  Head fresh{.capacity = gpu_capacity(least_capacity),
             .entries = entries,
             .has_sums = cache_spec_.attention_sums,
             .ballots = static_cast<int>(ballots().size()),
             .format = format().keys};
  fresh.memory = gpu_->allocate<std::byte>(
      (4 * (fresh.has_sums ? 2 : 1) + int64_t{sizeof(VoteCount)} * fresh.ballots) * fresh.capacity +
      2 * half_bytes(fresh.format, fresh.capacity));
  return fresh;
}

CudaCache::Head CudaCache::rebuilt(const Head& head, int least_capacity,
                                   const int* ballot_sources) const {
  Head fresh = unfilled(head.entries, least_capacity);
  if (head.entries == 0) return fresh;
  const CopyJob job{.from = view(head), .to = view(fresh), .ballot_sources = ballot_sources};
  copy_entries(gpu_->stream(), gpu_->send<CopyJob>({&job, 1}).get(), 1, head.entries);
  return fresh;
}

void CudaCache::admit(Rows qkv, Rows out, std::vector<AppendJob>& appends,
                      std::vector<QueryRun>& runs) {
  const Rows queries = qkv.columns(0, shape_.query_width());
  const int first_position = tokens_seen_;
  gather_queries(queries, first_position);
  tokens_seen_ += qkv.count;

  const int size = shape_.head_dim;
  for (int index = 0; index < shape_.kv_heads; ++index) {
    Head& head = heads_[index];
    const int entries = head.entries + qkv.count;
    if (entries > head.capacity || head.memory.use_count() > 1) head = rebuilt(head, entries);
    head.entries = entries;
    const int key_column = queries.width + index * size;
    appends.push_back({view(head), qkv.columns(key_column, size),
                       qkv.columns(key_column + shape_.kv_width(), size)});

    QueryRun& run = runs.emplace_back(run_of(index, queries, first_position));
    run.product_type = shape_.product_type;
    run.out = out.columns(index * run.queries.width, run.queries.width);
    run.totals = run.head.attention_sums;
    run.ballots = device_ballots_.get();
  }
}

void CudaCache::carry_votes(std::span<const int> sources) {
  device_ballots_ = sources.empty() ? nullptr : gpu_->send<Ballot>(ballots());
  const std::shared_ptr<int> on_device = sources.empty() ? nullptr : gpu_->send<int>(sources);
  for (Head& head : heads_)
    head = head.entries > 0 ? rebuilt(head, head.capacity, on_device.get()) : Head{};
}

Scores CudaCache::votes_at(int index) const {
  Scores scores{gpu_->allocate_rows(shape_.kv_heads, most_entries())};
  read_votes(gpu_->stream(), send_heads().get(), index, scores.values);
  return scores;
}

void CudaCache::gather_queries(Rows queries, int first_position) {
  const int end = first_position + queries.count;
  if (cache_spec_.query_moments_from && end > *cache_spec_.query_moments_from) {
    const int skipped = std::max(0, *cache_spec_.query_moments_from - first_position);
    add_query_moments(gpu_->stream(), queries.slice(skipped, queries.count - skipped),
                      shape_.head_dim, first_position + skipped, gpu_->mirror(shape_.rotary),
                      moment_sums_.get());
  }
  const int history = cache_spec_.recent_queries;
  if (history == 0) return;
  if (std::min(history, end) > ring_.count || ring_.owner.use_count() > 1) {
    resize_ring(history, std::min(history, gpu_capacity(end)));
  }
  for (int position = std::max(first_position, end - history); position < end;) {
    const int count = std::min(end - position, history - position % history);
    gpu_->copy(queries.slice(position - first_position, count),
               ring_.slice(position % history, count));
    position += count;
  }
}

// Moves the queries so far into a new ring, whose history may be shorter.
void CudaCache::resize_ring(int history, int rows) {
  const Buffer ring = gpu_->allocate_rows(rows, shape_.query_width());
  for (int position = std::max(0, tokens_seen_ - history); position < tokens_seen_;) {
    const Rows stored = stored_queries(position, history - position % history);
    gpu_->copy(stored, ring.slice(position % history, stored.count));
    position += stored.count;
  }
  ring_ = ring;
}

CacheBytes CudaCache::bytes(int tokens_ago) const { return counted_bytes(cache_spec_, tokens_ago); }

std::vector<int> CudaCache::held_positions(int head) const {
  return gpu_->fetch(view(heads_[head]).positions, entries(head));
}

std::unique_ptr<LayerCache> CudaCache::fork(const CacheSpec& cache_spec) const {
  assert(cache_spec.recent_queries <= cache_spec_.recent_queries &&
         cache_spec.attention_sums <= cache_spec_.attention_sums);
  auto copy = std::make_unique<CudaCache>(*gpu_, shape_, cache_spec);
  copy->tokens_seen_ = tokens_seen_;
  copy->copy_ballots(*this);
  copy->device_ballots_ = device_ballots_;
  copy->dropped_ = dropped_;
  if (drop_counts_) {
    copy->drop_counts_ = gpu_->allocate<DropCounts>(1);
    check(cudaMemcpyAsync(copy->drop_counts_.get(), drop_counts_.get(), sizeof(DropCounts),
                          cudaMemcpyDeviceToDevice, gpu_->stream()),
          "cudaMemcpyAsync");
  }
  for (int index = 0; index < shape_.kv_heads; ++index) {
    const Head& head = heads_[index];
    copy->heads_[index] =
        copy->format().stores_like(format()) ? head : copy->rebuilt(head, head.entries);
  }
  copy->ring_ = ring_;
  if (cache_spec.recent_queries != cache_spec_.recent_queries) {
    copy->cache_spec_.recent_queries = cache_spec_.recent_queries;
    copy->resize_ring(cache_spec.recent_queries, std::min(cache_spec.recent_queries, tokens_seen_));
    copy->cache_spec_ = cache_spec;
  }
  if (cache_spec.query_moments_from) {
    check(cudaMemcpyAsync(copy->moment_sums_.get(), moment_sums_.get(),
                          sizeof(double) * shape_.query_heads * moment_count(shape_.head_dim),
                          cudaMemcpyDeviceToDevice, gpu_->stream()),
          "cudaMemcpyAsync");
  }
  return copy;
}

void CudaCache::unshare() {
  for (Head& head : heads_) head = rebuilt(head, head.entries);
}

// Selection takes one block a head, so all heads go in one launch.
void CudaCache::evict(const Scores& scores, std::span<const int> keep, Protection protection) {
  const int most = most_entries();
  const std::shared_ptr<int> slots = gpu_->allocate<int>(int64_t{most} * shape_.kv_heads);
  std::vector<Head> after = heads_;
  std::vector<CopyJob> jobs;
  int most_kept = 0;
  for (int index = 0; index < shape_.kv_heads; ++index) {
    if (keep[index] >= entries(index)) continue;
    after[index] = unfilled(keep[index], keep[index] + 1);
    jobs.push_back({view(heads_[index]), view(after[index]), slots.get() + int64_t{most} * index,
                    scores.values[index]});
    most_kept = std::max(most_kept, keep[index]);
    dropped_ += entries(index) - keep[index];
  }
  if (jobs.empty()) return;
  const DropCounts none{};
  if (!drop_counts_) drop_counts_ = gpu_->send<DropCounts>({&none, 1});
  const std::shared_ptr<CopyJob> on_device = gpu_->send<CopyJob>(jobs);
  select_slots(gpu_->stream(), on_device.get(), static_cast<int>(jobs.size()), protection,
               drop_counts_.get());
  copy_entries(gpu_->stream(), on_device.get(), static_cast<int>(jobs.size()), most_kept);
  heads_ = std::move(after);
}

EvictionCounts CudaCache::evictions() const {
  if (!drop_counts_) return {};
  const DropCounts counts = gpu_->fetch(drop_counts_.get(), 1)[0];
  return {dropped_ - counts.hidden, counts.tied};
}

Scores CudaCache::scored(EntryScore kind) const {
  Scores scores{gpu_->allocate_rows(shape_.kv_heads, most_entries())};
  score_entries(gpu_->stream(), send_heads().get(), kind, scores.values);
  return scores;
}

QueryRun CudaCache::run_of(int head, Rows all_queries, int first_position) const {
  const int width = shape_.group() * shape_.head_dim;
  return {.head = view(heads_[head]),
          .queries = all_queries.columns(head * width, width),
          .group = shape_.group(),
          .first_position = first_position,
          .window = shape_.window.value_or(INT_MAX),
          .score_scale = shape_.score_scale,
          .product_type = NumberType::kF32};
}

Rows CudaCache::stored_queries(int position, int most) const {
  const int history = cache_spec_.recent_queries;
  assert(tokens_seen_ - position <= history);
  return ring_.slice(position % history,
                     std::min({most, tokens_seen_ - position, history - position % history}));
}

Scores CudaCache::tally_recent(int queries, float vote_threshold) const {
  Scores scores = scored(EntryScore::kZero);
  for (int position = std::max(0, tokens_seen_ - queries); position < tokens_seen_;) {
    const Rows stored = stored_queries(position, queries);
    std::vector<QueryRun> runs;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      QueryRun& run = runs.emplace_back(run_of(head, stored, position));
      run.totals = scores.values[head];
      run.vote_threshold = vote_threshold;
    }
    run_attention(*gpu_, std::move(runs));
    position += stored.count;
  }
  return scores;
}

Scores CudaCache::mean_recent_attention(int queries) const {
  Scores scores = tally_recent(queries, 0);
  divide_scores(gpu_->stream(), scores.values, static_cast<float>(std::min(queries, tokens_seen_)));
  return scores;
}

Scores CudaCache::key_cosines_with_mean() const {
  Scores scores = key_norms();
  key_cosines(gpu_->stream(), send_heads().get(),
              gpu_->allocate_rows(shape_.kv_heads, shape_.head_dim), scores.values);
  return scores;
}

Scores CudaCache::negated(Scores scores) const {
  divide_scores(gpu_->stream(), scores.values, -1);
  return scores;
}

Scores CudaCache::mean_over_heads(Scores scores) const {
  average_heads(gpu_->stream(), scores.values);
  return scores;
}

Scores CudaCache::pooled(Scores scores, Pooling pooling, int width, int recent) const {
  Scores result{gpu_->allocate_rows(scores.values.count, scores.values.width)};
  pool_scores(gpu_->stream(), send_heads().get(), scores.values, pooling, width, recent,
              result.values);
  return result;
}

HeadEntries CudaCache::read_entries(int head, bool unrotated_keys) const {
  HeadEntries held{gpu_->allocate_rows(entries(head), shape_.head_dim),
                   gpu_->allocate_rows(entries(head), shape_.head_dim)};
  cuda::read_entries(gpu_->stream(), view(heads_[head]), unrotated_keys, held.keys, held.values);
  return held;
}

void CudaCache::copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const {
  const HeadEntries held = read_entries(head, part == EntryPart::kUnrotatedKeys);
  const Rows all = part == EntryPart::kValues ? held.values : held.keys;
  const int count = static_cast<int>(rows.size());
  const std::vector<float> host = gpu_->fetch(all.slice(all.count - count, count));
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy_n(&host[i * all.width], all.width, to[rows[i]]);
}

std::vector<float> CudaCache::recent_queries(int count) const {
  std::vector<float> queries;
  for (int position = tokens_seen_ - count; position < tokens_seen_;) {
    const Rows stored = stored_queries(position, count);
    const std::vector<float> host = gpu_->fetch(stored);
    queries.insert(queries.end(), host.begin(), host.end());
    position += stored.count;
  }
  return queries;
}

QueryMoments CudaCache::query_moments(int query_head) const {
  const std::vector<double> sums =
      gpu_->fetch(moment_sums_.get() + int64_t{query_head} * moment_count(shape_.head_dim),
                  moment_count(shape_.head_dim));
  return moments_of(sums, shape_.head_dim, tokens_seen_ - cache_spec_.query_moments_from.value());
}

}  // namespace kvstress::cuda
