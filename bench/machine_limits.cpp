// Prints what this machine can do at best, as JSON: f32 multiply-adds from registers, and reads
// from memory. The benchmark compiles it with -march=native. Usage: machine_limits THREADS
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

constexpr int kChains = 12;  // Enough independent sums to hide the latency of each.
constexpr long kRounds = 50'000'000;
constexpr size_t kBytes = size_t{1} << 30;
constexpr int kStreams = 4;

volatile float opaque = 0.5F;

void multiply_add() {
  const Vector factor = Vector{} + opaque;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) opaque = opaque + 0 * sum[0];
}

void read_all(const Vector* data, size_t count) {
  Vector sums[kStreams] = {};
  const size_t length = count / kStreams;
  for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += data[stream * length + i];
  }
  for (const Vector& sum : sums) opaque = opaque + sum[0];
}

template <typename Work>
double fastest_seconds(int threads, const Work& work) {
  double fastest = 1e9;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    running.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    for (std::thread& thread : running) thread.join();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    fastest = std::min(fastest, taken.count());
  }
  return fastest;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (threads < 1 || memory == MAP_FAILED) return 2;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 0, kBytes);

  const size_t share = kBytes / sizeof(Vector) / threads;
  const double computing = fastest_seconds(threads, [](int /*thread*/) { multiply_add(); });
  const double reading = fastest_seconds(threads, [&](int thread) {
    read_all(static_cast<const Vector*>(memory) + thread * share, share);
  });
  const double flops = 2.0 * threads * kRounds * kChains * sizeof(Vector) / sizeof(float);
  std::printf("{\"flops_per_second\": %.0f, \"bytes_per_second\": %.0f}\n", flops / computing,
              static_cast<double>(kBytes) / reading);
  return 0;
}
