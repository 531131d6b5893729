#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <system_error>
#include <utility>

#include "common/error.h"

namespace kvstress {
namespace {

// Longer than the gaps between a forward pass's loops, and far shorter than a time slice.
constexpr int kSpinsBeforeSleep = 8192;
constexpr int kSpinsBetweenYields = 512;

thread_local bool inside_loop = false;

void spin(int count) {
  if (count % kSpinsBetweenYields == 0) {
    std::this_thread::yield();
  } else {
    hwy::Pause();
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads ({}); lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++loop_number_;
  loop_number_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::usable_threads() const { return inside_loop ? 1 : threads(); }

void ThreadPool::run_erased(int count, const void* task, void (*call)(const void*, int)) {
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].next.store(static_cast<int>(int64_t{count} * thread / threads()),
                               std::memory_order_relaxed);
    shares_[thread].end = static_cast<int>(int64_t{count} * (thread + 1) / threads());
  }
  task_ = task;
  call_ = call;
  open_ = true;
  ++loop_number_;
  loop_number_.notify_all();

  inside_loop = true;
  work(0);
  inside_loop = false;

  // Every index is taken by now. A worker that arrives later sees the loop closed.
  open_ = false;
  for (int spins = 1; workers_inside_ > 0; ++spins) spin(spins % kSpinsBeforeSleep);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::serve(int thread) {
  inside_loop = true;
  uint32_t seen = 0;
  while (!stopping_) {
    for (int spins = 1; spins < kSpinsBeforeSleep && loop_number_ == seen; ++spins) spin(spins);
    loop_number_.wait(seen);
    seen = loop_number_;
    ++workers_inside_;
    if (open_) work(thread);
    --workers_inside_;
  }
}

void ThreadPool::work(int thread) {
  try {
    for (int offset = 0; offset < threads(); ++offset) {
      Share& share = shares_[(thread + offset) % threads()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) call_(task_, index);
      }
    }
  } catch (...) {
    const std::lock_guard lock(error_mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

}  // namespace kvstress
