#include <algorithm>

#include "kernels/cuda/gpu.h"

namespace kvstress::cuda {
namespace {

constexpr int kLeastTensorTokens = 4;
constexpr int64_t kScratchFloats = int64_t{1} << 26;
// A grid's second and third sides end at 65,535.
constexpr size_t kMostRuns = 16384;
constexpr int kMostRows = 32768;

int rows_of(const QueryRun& run) { return run.queries.count * run.group; }

int64_t partial_floats_per_row(const QueryRun& run) {
  if (run.product_type != NumberType::kF32) return 0;
  return int64_t{ceil_div(run.head.entries, kSplitSlots)} * (run.head.head_dim + 2);
}

QueryRun tokens_of(QueryRun run, int first, int count) {
  run.queries = run.queries.slice(first, count);
  run.first_position += first;
  if (run.out.data != nullptr) run.out = run.out.slice(first, count);
  if (run.attention.data != nullptr)
    run.attention = run.attention.slice(first * run.group, count * run.group);
  return run;
}

void launch_wave(Gpu& gpu, std::vector<QueryRun>& wave) {
  RunExtent extent{.runs = static_cast<int>(wave.size())};
  int64_t floats = 0;
  bool has_tally = false;
  for (const QueryRun& run : wave) {
    extent.tokens = std::max(extent.tokens, run.queries.count);
    extent.group = std::max(extent.group, run.group);
    extent.entries = std::max(extent.entries, run.head.entries);
    extent.head_dim = std::max(extent.head_dim, run.head.head_dim);
    floats += rows_of(run) * (2 + partial_floats_per_row(run));
    has_tally |= run.has_tally();
  }
  const std::shared_ptr<float> scratch = gpu.allocate<float>(floats);
  float* next = scratch.get();
  for (QueryRun& run : wave) {
    run.normalisers = next;
    run.partials = next + 2 * rows_of(run);
    next = run.partials + rows_of(run) * partial_floats_per_row(run);
  }

  const auto on_device = gpu.send<QueryRun>(wave);
  if (wave[0].product_type == NumberType::kF32) {
    attend_in_splits(gpu.stream(), on_device.get(), extent);
  } else {
    attend_on_tensor_cores(gpu.stream(), on_device.get(), extent, wave[0].product_type);
  }
  if (has_tally) tally_attention(gpu.stream(), on_device.get(), extent);
}

// The runs have one product type. Each wave takes as many of their next tokens as its scratch
// holds.
void run_in_waves(Gpu& gpu, std::span<const QueryRun> runs) {
  int64_t floats_per_token = 1;
  int group = 1;
  for (const QueryRun& run : runs) {
    floats_per_token += run.group * partial_floats_per_row(run);
    group = std::max(group, run.group);
  }
  const int step = static_cast<int>(
      std::clamp<int64_t>(kScratchFloats / floats_per_token, 1, ceil_div(kMostRows, group)));
  for (int first = 0;; first += step) {
    std::vector<QueryRun> wave;
    for (const QueryRun& run : runs) {
      if (first < run.queries.count)
        wave.push_back(tokens_of(run, first, std::min(step, run.queries.count - first)));
    }
    if (wave.empty()) return;
    launch_wave(gpu, wave);
  }
}

}  // namespace

void run_attention(Gpu& gpu, std::vector<QueryRun> runs) {
  for (QueryRun& run : runs) {
    const bool suits_tensor_cores = run.out.data != nullptr &&
                                    run.queries.count >= kLeastTensorTokens &&
                                    run.head.head_dim <= kMaxTensorHeadDim;
    if (!suits_tensor_cores) run.product_type = NumberType::kF32;
  }
  std::stable_sort(runs.begin(), runs.end(), [](const QueryRun& a, const QueryRun& b) {
    return a.product_type < b.product_type;
  });
  for (std::span<const QueryRun> rest = runs; !rest.empty();) {
    size_t count = 1;
    while (count < std::min(rest.size(), kMostRuns) &&
           rest[count].product_type == rest[0].product_type)
      ++count;
    run_in_waves(gpu, rest.first(count));
    rest = rest.subspan(count);
  }
}

}  // namespace kvstress::cuda
