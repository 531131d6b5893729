#include "kernels/cuda/cuda_cache.h"

#include <cassert>
#include <climits>

#include "common/error.h"
#include "common/lists.h"
#include "kernels/formats/block_format.h"
#include "kernels/layer_cache.h"
#include "kernels/selection.h"

namespace kvstress::cuda {

CudaCache::CudaCache(Gpu& gpu, const AttentionShape& shape, const CacheSpec& cache_spec)
    : gpu_(&gpu), shape_(shape), cache_spec_(cache_spec), heads_(shape.kv_heads) {
  if (shape.head_dim > kMaxHeadDim) {
    throw Error("the CUDA back end takes heads of up to {} numbers, and this model's have {}",
                kMaxHeadDim, shape.head_dim);
  }
  take_format(cache_spec.kv);
  if (cache_spec.query_moments_from) {
    const int64_t count = int64_t{shape.query_heads} * moment_count(shape.head_dim);
    moment_sums_ = gpu.allocate<double>(count);
    check(cudaMemsetAsync(moment_sums_.get(), 0, sizeof(double) * count, gpu.stream()),
          "cudaMemsetAsync");
  }
}

bool CudaCache::take_format(const KvFormat& kv) {
  const bool changes = set_format(shape_, kv, tokens_seen_);
  key_format_ = gpu_->mirror(format().keys);
  value_format_ = gpu_->mirror(format().values);
  return changes;
}

HeadView CudaCache::view(const Head& head) const {
  std::byte* const memory = head.memory.get();
  const GpuHeadLayout& layout = head.layout;
  const int kivi_residual = format().is_kivi() ? format().residual_entries : 0;
  const auto half = [&](bool is_keys) {
    const VectorFormat& vectors = is_keys ? format().keys : format().values;
    const GpuHeadLayout::Half& place = is_keys ? layout.keys : layout.values;
    const bool is_coded = !vectors.type->is_plain_floats();
    return HalfView{
        .codes = reinterpret_cast<uint32_t*>(memory + place.codes),
        .headers = memory + place.headers,
        .waiting = layout.waiting_rows > 0 ? memory + place.waiting : nullptr,
        .format = is_keys ? key_format_ : value_format_,
        .words = gpu_code_words(vectors),
        .first_waiting = kivi_residual == 0 ? tokens_seen_ - format().exact_tokens(tokens_seen_)
                         : is_keys          ? head.entries - head.entries % kivi_residual
                                            : head.entries - kivi_residual,
        .waiting_type = waiting_type(format()),
        .floats = is_coded ? FloatType::kF32 : vectors.type->floats,
        .scale = vectors.scale,
        .is_coded = is_coded,
        .is_rotated = static_cast<bool>(vectors.rotation),
        .by_channel = is_keys && kivi_residual > 0,
    };
  };
  return {
      .keys = half(/*is_keys=*/true),
      .values = half(/*is_keys=*/false),
      .positions = reinterpret_cast<int*>(memory),
      .attention_sums =
          cache_spec_.attention_sums ? reinterpret_cast<float*>(memory + layout.sums) : nullptr,
      .votes = reinterpret_cast<VoteCount*>(memory + layout.votes),
      .ballots = layout.ballots,
      .waiting_rows = layout.waiting_rows,
      .kivi_residual = kivi_residual,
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

CopyJob& CudaCache::renew(Head& head, const HeadView& from, int entries, int room,
                          HeadCopies& copies) {
  copies.in_use.push_back(std::move(head.memory));
  head.layout = GpuHeadLayout(format(), entries + room, tokens_seen_, cache_spec_.attention_sums,
                              static_cast<int>(ballots().size()));
  head.memory = gpu_->allocate<std::byte>(head.layout.bytes);
  head.entries = entries;
  return copies.jobs.emplace_back(CopyJob{.from = from, .to = view(head)});
}

// It also counts the tokens as seen.
void CudaCache::make_room(int tokens) {
  assert(tokens <= format().tokens_at_once(tokens_seen_));
  const bool requantises = format().is_residual_full(tokens_seen_);
  const std::vector<HeadView> before =
      list_of(heads_, [&](const Head& head) { return view(head); });
  tokens_seen_ += tokens;
  assert(tokens_seen_ < 1 << kPositionBits);
  HeadCopies copies;
  for (int index = 0; index < shape_.kv_heads; ++index) {
    Head& head = heads_[index];
    if (requantises || head.memory.use_count() > 1 ||
        head.entries + tokens > head.layout.capacity ||
        std::min(format().residual_entries, tokens_seen_) > head.layout.waiting_rows) {
      renew(head, before[index], head.entries, tokens, copies);
    }
    head.entries += tokens;
  }
  if (requantises) return copies.recode(*gpu_, format(), Recoding::kRequantised);
  copies.copy(*gpu_);
}

void CudaCache::admit(const AttentionJob& job, AttentionWork& work) {
  const Rows queries = job.qkv.columns(0, shape_.query_width());
  const int first_position = tokens_seen_;
  gather_queries(queries, first_position);
  make_room(queries.count);

  const int size = shape_.head_dim;
  std::vector<QueryRun> runs(shape_.kv_heads);
  for (int index = 0; index < shape_.kv_heads; ++index) {
    QueryRun& run = runs[index] = run_of(index, queries, first_position);
    run.product_type = shape_.product_type;
    run.out = job.out.columns(index * run.queries.width, run.queries.width);
    run.totals = run.head.attention_sums;
    run.ballots = device_ballots_.get();

    const HeadView& head = run.head;
    const int key_column = queries.width + index * size;
    work.appends.push_back({head, job.qkv.columns(key_column, size),
                            job.qkv.columns(key_column + shape_.kv_width(), size)});
    if (const int residual = head.kivi_residual; residual > 0 && head.entries % residual == 0)
      work.full_residuals.push_back(
          {head.keys, head.keys.waiting, head.entries - residual, residual});
  }
  if (job.rolling) return plan_rolling(*job.rolling, runs, work);
  work.runs.insert(work.runs.end(), runs.begin(), runs.end());
}

// These three would change, with each eviction, what the next token reads or adds to.
bool CudaCache::can_roll() const {
  return !cache_spec_.reindex && format().residual == Residual::kNone && ballots().empty();
}

void CudaCache::plan_rolling(const RollingEviction& rolling, std::span<const QueryRun> runs,
                             AttentionWork& work) {
  const int tokens = runs[0].queries.count;
  assert(can_roll() && std::ssize(rolling.protections) == tokens);
  assert(rolling.score != RollingScore::kAttentionSums || cache_spec_.attention_sums);
  const Buffer stays = gpu_->allocate_rows(shape_.kv_heads, most_entries());
  work.after_rolling.in_use.push_back(stays.owner);
  plan_eviction(stays, list_of(heads_, [&](const Head& head) { return head.entries - tokens; }),
                work.after_rolling);
  for (int head = 0; head < shape_.kv_heads; ++head) {
    work.rolls.push_back({.run = runs[head],
                          .score = rolling.score,
                          .head = head,
                          .heads = shape_.kv_heads,
                          .first_protection = static_cast<int>(work.protections.size()),
                          .held_scores = rolling.held_scores[head],
                          .new_scores = rolling.new_scores[head],
                          .dropped = drop_counts_.get(),
                          .slots = RollingSlots{.stays = stays[head]}});
  }
  work.protections.insert(work.protections.end(), rolling.protections.begin(),
                          rolling.protections.end());
}

void CudaCache::carry_votes(std::span<const int> sources) {
  device_ballots_ = gpu_->send<Ballot>(ballots());
  const std::shared_ptr<int> on_device = gpu_->send<int>(sources);
  HeadCopies copies;
  for (Head& head : heads_)
    renew(head, view(head), head.entries, 1, copies).ballot_sources = on_device.get();
  copies.copy(*gpu_);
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
  assert(cache_spec.kv == cache_spec_.kv || !cache_spec_.kv.is_kivi());
  auto copy = std::make_unique<CudaCache>(*this);
  if (drop_counts_) {
    copy->drop_counts_ = gpu_->allocate<DropCounts>(1);
    check(cudaMemcpyAsync(copy->drop_counts_.get(), drop_counts_.get(), sizeof(DropCounts),
                          cudaMemcpyDeviceToDevice, gpu_->stream()),
          "cudaMemcpyAsync");
  }
  if (cache_spec.recent_queries != cache_spec_.recent_queries)
    copy->resize_ring(cache_spec.recent_queries, std::min(cache_spec.recent_queries, tokens_seen_));
  copy->cache_spec_ = cache_spec;
  if (cache_spec.kv != cache_spec_.kv && copy->take_format(cache_spec.kv)) {
    HeadCopies copies;
    for (int head = 0; head < shape_.kv_heads; ++head)
      copy->renew(copy->heads_[head], view(heads_[head]), entries(head), 1, copies);
    copies.recode(*gpu_, copy->format(), Recoding::kOtherType);
  }
  copy->moment_sums_ = nullptr;
  if (cache_spec.query_moments_from) {
    copy->moment_sums_ =
        gpu_->allocate<double>(int64_t{shape_.query_heads} * moment_count(shape_.head_dim));
    check(cudaMemcpyAsync(copy->moment_sums_.get(), moment_sums_.get(),
                          sizeof(double) * shape_.query_heads * moment_count(shape_.head_dim),
                          cudaMemcpyDeviceToDevice, gpu_->stream()),
          "cudaMemcpyAsync");
  }
  return copy;
}

void CudaCache::unshare() {
  HeadCopies copies;
  for (Head& head : heads_) renew(head, view(head), head.entries, 1, copies);
  copies.copy(*gpu_);
}

void CudaCache::plan_eviction(Rows scores, std::span<const int> keep, HeadCopies& copies) {
  const DropCounts none{};
  if (!drop_counts_) drop_counts_ = gpu_->send<DropCounts>({&none, 1});
  const int most = most_entries();
  const std::shared_ptr<int> slots = gpu_->allocate<int>(int64_t{most} * shape_.kv_heads);
  copies.in_use.push_back(slots);
  for (int index = 0; index < shape_.kv_heads; ++index) {
    if (keep[index] >= entries(index)) continue;
    dropped_ += entries(index) - keep[index];
    CopyJob& job = renew(heads_[index], view(heads_[index]), keep[index], 1, copies);
    job.slots = slots.get() + int64_t{most} * index;
    job.scores = scores[index];
    job.dropped = drop_counts_.get();
  }
}

void CudaCache::evict(const Scores& scores, std::span<const int> keep, Protection protection) {
  // KIVI can lose only its oldest entries.
  const Scores ranked = format().is_kivi() ? positions() : scores;
  if (format().is_kivi()) protection = {.first_visible = protection.first_visible};
  HeadCopies copies;
  plan_eviction(ranked.values, keep, copies);
  copies.copy_survivors(*gpu_, protection);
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

void CudaCache::copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const {
  const Span last{entries(head) - static_cast<int>(rows.size()), entries(head)};
  const std::vector<float> host = gpu_->fetch(read_in_order(head, part, {&last, 1}));
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy_n(&host[i * shape_.head_dim], shape_.head_dim, to[rows[i]]);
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
