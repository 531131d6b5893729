#include <algorithm>
#include <functional>
#include <utility>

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

void take_in(RunExtent& extent, const QueryRun& run) {
  ++extent.runs;
  extent.tokens = std::max(extent.tokens, run.queries.count);
  extent.group = std::max(extent.group, run.group);
  extent.entries = std::max(extent.entries, run.head.entries);
  extent.head_dim = std::max(extent.head_dim, run.head.head_dim);
}

// Entries are read in the basis in which they are stored: queries are turned into that of the keys
// before `attend`, and outputs back from that of the values after it.
void in_stored_basis(Gpu& gpu, std::span<QueryRun* const> runs,
                     const std::function<void()>& attend) {
  std::vector<Buffer> turned;
  std::vector<TurnJob> queries;
  std::vector<TurnJob> outputs;
  int most_rows = 0;
  for (QueryRun* run : runs) {
    const HeadView& head = run->head;
    most_rows = std::max(most_rows, rows_of(*run));
    if (head.values.is_rotated && run->out.data != nullptr)
      outputs.push_back({head.values.format, run->out, run->out});
    if (!head.keys.is_rotated || head.reindex) continue;
    turned.push_back(gpu.allocate_rows(run->queries.count, run->queries.width));
    queries.push_back({head.keys.format, run->queries, turned.back()});
    run->queries = turned.back();
  }
  const auto turn_all = [&](std::span<const TurnJob> jobs, Turn turn) {
    turn_rows(gpu.stream(), gpu.send(jobs).get(), static_cast<int>(jobs.size()), most_rows, turn);
  };
  turn_all(queries, Turn::kQuery);
  attend();
  turn_all(outputs, Turn::kBack);
}

void launch_wave(Gpu& gpu, std::vector<QueryRun>& wave) {
  RunExtent extent{};
  int64_t floats = 0;
  bool has_tally = false;
  for (const QueryRun& run : wave) {
    take_in(extent, run);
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
        wave.push_back(run.tokens(first, std::min(step, run.queries.count - first)));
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
  for (std::span<QueryRun> rest = runs; !rest.empty();) {
    size_t count = 1;
    while (count < std::min(rest.size(), kMostRuns) &&
           rest[count].product_type == rest[0].product_type)
      ++count;
    std::vector<QueryRun*> alike(count);
    for (size_t i = 0; i < count; ++i) alike[i] = &rest[i];
    in_stored_basis(gpu, alike, [&] { run_in_waves(gpu, rest.first(count)); });
    rest = rest.subspan(count);
  }
}

void run_rolling(Gpu& gpu, std::vector<RollingRun> rolls, std::span<const Protection> protections) {
  if (rolls.empty()) return;
  RunExtent extent{};
  std::vector<QueryRun*> runs;
  runs.reserve(rolls.size());
  int64_t floats = 0;
  int64_t splits = 0;
  for (RollingRun& roll : rolls) {
    QueryRun& run = *runs.emplace_back(&roll.run);
    run.product_type = NumberType::kF32;
    take_in(extent, run);
    floats += run.group * (2 + partial_floats_per_row(run) + run.head.entries) + run.head.entries;
    splits += ceil_div(run.head.entries, kSplitSlots);
  }
  const std::shared_ptr<float> scratch = gpu.allocate<float>(floats);
  const std::shared_ptr<LowestRanks> lowest = gpu.allocate<LowestRanks>(splits);
  float* next = scratch.get();
  LowestRanks* next_lowest = lowest.get();
  const auto take = [&](int64_t count) { return std::exchange(next, next + count); };
  for (RollingRun& roll : rolls) {
    QueryRun& run = roll.run;
    run.normalisers = take(2 * run.group);
    run.partials = take(run.group * partial_floats_per_row(run));
    roll.slots.logits = take(int64_t{run.group} * run.head.entries);
    roll.scores = take(run.head.entries);
    roll.lowest = next_lowest;
    next_lowest += ceil_div(run.head.entries, kSplitSlots);
  }
  in_stored_basis(gpu, runs, [&] {
    roll_through(gpu.stream(), gpu.send<RollingRun>(rolls).get(), gpu.send(protections).get(),
                 extent, gpu.cooperating_multiprocessors());
  });
}

}  // namespace kvstress::cuda
