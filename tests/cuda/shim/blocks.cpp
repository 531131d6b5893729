// Runs a block's threads as fibres. Each thread goes on alone until it has to wait for others, and
// each warp until the block's next barrier, which is as far apart as a GPU may let them get. The
// blocks of a cooperative launch take turns likewise, from one barrier of the grid to the next.
#include <cooperative_groups.h>
#include <cuda_runtime.h>
#include <emulated_mma.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>

#include "common/model_types.h"
#include "tests/cuda/shim/emulator.h"

dim3 gridDim;
dim3 blockIdx;
dim3 threadIdx;

namespace {

namespace context = boost::context;

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{256} << 10;

enum class Stop { kAtWarpBarrier, kAtBlockBarrier, kAtGridBarrier, kAtEnd };

struct Thread {
  context::fiber own;
  context::fiber scheduler;
  Stop stop = Stop::kAtEnd;
  // What it shows to its warp. Two in turn, as a neighbour may still be reading the last.
  std::array<uint32_t, 6> shown[2];
  int exchanges = 0;
};

// Never destroyed: that would unwind each fibre's stack, which AddressSanitizer does not follow.
Thread* const all_threads = new Thread[kMostThreads];
Thread* threads = all_threads;  // Of the block that is running.
const std::function<void()>* kernel = nullptr;

void stop_at(Stop stop) {
  Thread& thread = threads[threadIdx.x];
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

Stop resume(int index) {
  Thread& thread = threads[index];
  if (!thread.own) {
    thread.own = context::fiber(std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                                [&thread](context::fiber&& scheduler) {
                                  thread.scheduler = std::move(scheduler);
                                  while (kernel != nullptr) {
                                    thread.exchanges = 0;
                                    (*kernel)();
                                    stop_at(Stop::kAtEnd);
                                  }
                                  return std::move(thread.scheduler);
                                });
  }
  threadIdx.x = index;
  thread.own = std::move(thread.own).resume();
  return thread.stop;
}

// Runs each of `count` parts to its next stop, which has to be the same for all.
template <typename Run>
Stop run_together(int count, const Run& run) {
  const bool backwards = kvstress::test::emulated_machine().runs_backwards;
  const Stop first = run(backwards ? count - 1 : 0);
  for (int step = 1; step < count; ++step) {
    if (run(backwards ? count - 1 - step : step) == first) continue;
    std::fputs("emulated GPU: only some threads reach a barrier or a shuffle\n", stderr);
    std::abort();
  }
  return first;
}

Stop run_warp(int warp) {
  while (true) {
    const Stop stop = run_together(kWarp, [&](int lane) { return resume(warp * kWarp + lane); });
    if (stop != Stop::kAtWarpBarrier) return stop;
  }
}

Stop run_block(unsigned block, unsigned size) {
  blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
  while (true) {
    const Stop stop = run_together(static_cast<int>(size) / kWarp, run_warp);
    if (stop != Stop::kAtBlockBarrier) return stop;
  }
}

// Returns a function that gives what any lane of the warp has shown.
auto show_to_warp(const std::array<uint32_t, 6>& words) {
  const int turn = threads[threadIdx.x].exchanges++ % 2;
  threads[threadIdx.x].shown[turn] = words;
  __syncwarp();
  const Thread* warp = threads + threadIdx.x / kWarp * kWarp;
  return [=](int lane, int word) { return warp[lane].shown[turn][word]; };
}

}  // namespace

void __syncthreads() { stop_at(Stop::kAtBlockBarrier); }
void __syncwarp() { stop_at(Stop::kAtWarpBarrier); }
void cooperative_groups::grid_group::sync() const { stop_at(Stop::kAtGridBarrier); }

float __shfl_xor_sync(unsigned lanes, float value, int lane_mask) {
  if (lanes != 0xFFFFFFFF) std::abort();
  const auto word_of = show_to_warp({std::bit_cast<uint32_t>(value)});
  return std::bit_cast<float>(word_of(static_cast<int>(threadIdx.x % kWarp) ^ lane_mask, 0));
}

// The places are those of the PTX manual's "Matrix Fragments for mma.m16n8k16".
void emulated_mma_m16n8k16(bool is_f16, const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                           float (&c)[4]) {
  const auto word_of = show_to_warp({a[0], a[1], a[2], a[3], b0, b1});
  const auto number = [&](uint32_t word, int k) {
    const auto bits = static_cast<uint16_t>(word >> (k % 2 * 16));
    return is_f16 ? kvstress::widen_f16(bits) : kvstress::widen_bf16(bits);
  };
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i / 2 * 8;
    const int column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      c[i] += number(word_of(row % 8 * 4 + k % 8 / 2, row / 8 + k / 8 * 2), k) *
              number(word_of(column * 4 + k % 8 / 2, 4 + k / 8), k);
    }
  }
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = config.gridDim;
  const unsigned size = config.blockDim.x;
  const auto is_within = [](unsigned value, unsigned most) { return value >= 1 && value <= most; };
  if (!is_within(grid.x, 0x7FFFFFFF) || !is_within(grid.y, 65535) || !is_within(grid.z, 65535) ||
      !is_within(size, kMostThreads) || size % kWarp != 0 || config.stream == nullptr) {
    return cudaErrorInvalidConfiguration;
  }
  kvstress::test::EmulatedMachine& machine = kvstress::test::emulated_machine();
  const unsigned blocks = grid.x * grid.y * grid.z;
  const bool cooperates = config.numAttrs == 1 &&
                          config.attrs->id == cudaLaunchAttributeCooperative &&
                          config.attrs->val.cooperative != 0;
  if (cooperates && (machine.cooperative_launches == 0 || blocks * size > kMostThreads ||
                     !is_within(blocks, machine.multiprocessors))) {
    return cudaErrorInvalidConfiguration;
  }
  ++machine.counts.launches;
  if (machine.only_counts) return cudaSuccess;
  const kvstress::test::DeviceAccess access;
  kernel = &thread;
  gridDim = grid;
  const auto run_one = [&](int block) {
    threads = all_threads + (cooperates ? block * size : 0);
    const Stop stop = run_block(block, size);
    if (stop == Stop::kAtGridBarrier && !cooperates) std::abort();
    return stop;
  };
  while (run_together(static_cast<int>(blocks), run_one) != Stop::kAtEnd) {
  }
  return cudaSuccess;
}
