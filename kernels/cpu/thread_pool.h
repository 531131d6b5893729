// Fork and join in well under a microsecond, which eviction at every token needs. Unlike an OpenMP
// barrier, a loop never waits for a thread that has not begun on it, so a busy or oversubscribed
// machine slows a run only in proportion.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace kvstress {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }
  // How many threads a loop started here would get: inside another loop, one.
  int usable_threads() const;

  // Calls task(0) to task(count - 1) and rethrows the first exception. Each thread starts on its
  // own run of indices, so repeated loops find their data in its cache; then it helps the others.
  template <typename Task>
  void run(int count, const Task& task) {
    if (count <= 1 || usable_threads() == 1) {
      for (int index = 0; index < count; ++index) task(index);
      return;
    }
    run_erased(count, &task,
               [](const void* erased, int index) { (*static_cast<const Task*>(erased))(index); });
  }

  // The same for tasks so small that a thread takes `step` of them at a time.
  template <typename Task>
  void run_in_steps(int count, int step, const Task& task) {
    run((count + step - 1) / step, [&](int item) {
      const int end = std::min(count, (item + 1) * step);
      for (int index = item * step; index < end; ++index) task(index);
    });
  }

 private:
  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void run_erased(int count, const void* task, void (*call)(const void*, int));
  void serve(int thread);
  void work(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  alignas(64) std::atomic<uint32_t> loop_number_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  const void* task_ = nullptr;
  void (*call_)(const void*, int) = nullptr;
  alignas(64) std::atomic<int> workers_inside_ = 0;
};

}  // namespace kvstress
