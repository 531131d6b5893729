// One GPU: its stream, its memory and its cuBLAS handle. All work goes down the one stream, so
// memory can be let go as soon as the last kernel that uses it is queued.
#pragma once

#include <map>
#include <span>
#include <string>

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/launches.h"

namespace kvstress::cuda {

class Gpu {
 public:
  // Says what was needed and what was found, if it cannot be used.
  explicit Gpu(int index);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  cudaStream_t stream() const { return stream_.get(); }
  const std::string& name() const { return name_; }
  int64_t free_bytes() const;
  // Those that one kernel's blocks can share while they wait for each other. 0 if they cannot.
  int cooperating_multiprocessors() const { return cooperating_multiprocessors_; }

  // The content is undefined. It must not outlive the Gpu.
  template <typename T>
  std::shared_ptr<T> allocate(int64_t count) {
    return std::static_pointer_cast<T>(allocate_bytes(count * sizeof(T)));
  }
  Buffer allocate_rows(int rows, int width);

  // A short list, without waiting for the stream.
  template <typename T>
  std::shared_ptr<T> send(std::span<const T> list) {
    std::shared_ptr<T> copy = allocate<T>(list.size());
    const size_t bytes = list.size_bytes();
    store_bytes(stream(), list.data(), bytes, {copy.get(), bytes, bytes});
    return copy;
  }

  // A download or a large upload waits for the stream. Pitches are the bytes from row to row.
  void upload(const void* host, size_t row_bytes, size_t rows, void* to, size_t pitch);
  void download(const void* from, size_t pitch, size_t row_bytes, size_t rows, void* host);
  template <typename T>
  std::vector<T> fetch(const T* from, size_t count) {
    std::vector<T> host(count);
    download(from, count * sizeof(T), count * sizeof(T), 1, host.data());
    return host;
  }
  std::vector<float> fetch(Rows from);
  void copy(Rows from, Rows to);

  // out = x · weightsᵀ, plus out if it `adds`. Both have one type, and x has `inputs` columns.
  void multiply(TypedRows x, TypedRows weights, int inputs, Rows out, bool adds);

  // The table's copy here. It is valid until this is called again after the table has grown.
  RotaryRows mirror(const RotaryTable* table);
  const DeviceFormat* mirror(const VectorFormat& format);

 private:
  struct Mirror {
    std::shared_ptr<float> memory;
    int capacity = 0;
    int positions = 0;
  };

  std::shared_ptr<void> allocate_bytes(size_t bytes);
  void check_cublas(cublasStatus_t status, const char* call) const;
  void wait();

  std::string name_;
  int cooperating_multiprocessors_ = 0;
  // A destructor cannot throw, so a failure to free waits here for the next wait().
  cudaError_t free_status_ = cudaSuccess;
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream_{nullptr, nullptr};
  CublasApi cublas_{};
  std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> handle_{nullptr, nullptr};
  std::map<uint64_t, Mirror> mirrors_;  // By RotaryTable::id().
  std::vector<std::pair<VectorFormat, std::shared_ptr<DeviceFormat>>> formats_;
};

// Chooses each run's kernel, gives it scratch memory and queues it. A run goes to the tensor cores
// if its product type has 16 bits and it is large enough; any other is computed in f32. No two
// runs may add to the same totals.
void run_attention(Gpu& gpu, std::vector<QueryRun> runs);
// The same for runs that evict after each token, in f32. It leaves the outcome in their `stays`.
void run_rolling(Gpu& gpu, std::vector<RollingRun> rolls, std::span<const Protection> protections);

}  // namespace kvstress::cuda
