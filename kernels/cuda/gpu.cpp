#include "kernels/cuda/gpu.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "common/error.h"
#include "common/text.h"

namespace kvstress::cuda {
namespace {

// Ampere, the first with bf16 tensor cores.
constexpr int kLeastComputeCapability = 8;

constexpr size_t kMostBytesWithoutWait = size_t{64} << 10;

cudaDeviceProp select_device(int index) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver == 0) throw Error("no NVIDIA driver was found");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw Error(
        "this build needs a driver for CUDA {}, and this one is for {}.{}; update it, or build "
        "with that toolkit",
        CUDART_VERSION / 1000, driver / 1000, driver % 1000 / 10);
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaErrorNoDevice)
    check(status, "cudaGetDeviceCount");
  if (index >= count)
    throw Error("GPU {} was asked for, counting from 0, and {} are visible", index, count);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  if (properties.major < kLeastComputeCapability) {
    throw Error("compute capability {}.0 is needed, and {} has {}.{}", kLeastComputeCapability,
                std::string(properties.name), properties.major, properties.minor);
  }
  if (properties.memoryPoolsSupported == 0) {
    throw Error("stream-ordered allocation is needed, and {} lacks it, as some virtual GPUs do",
                std::string(properties.name));
  }
  check(cudaSetDevice(index), "cudaSetDevice");
  return properties;
}

cudaDataType data_type(NumberType type) {
  return type == NumberType::kF32   ? CUDA_R_32F
         : type == NumberType::kF16 ? CUDA_R_16F
                                    : CUDA_R_16BF;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw Error("CUDA failed in {}: {}", call, cudaGetErrorString(status));
}

Gpu::Gpu(int index) {
  const cudaDeviceProp properties = select_device(index);
  name_ = properties.name;
  if (properties.cooperativeLaunch != 0)
    cooperating_multiprocessors_ = properties.multiProcessorCount;

  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_ = {created, cudaStreamDestroy};

  // Left alone, the pool would give its memory back at every wait, and ask for it again.
  cudaMemPool_t pool = nullptr;
  uint64_t keep_bytes = UINT64_MAX;
  check(cudaDeviceGetDefaultMemPool(&pool, index), "cudaDeviceGetDefaultMemPool");
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_bytes),
        "cudaMemPoolSetAttribute");

  cublas_ = load_cublas();
  cublasHandle_t handle = nullptr;
  check_cublas(cublas_.create(&handle), "cublasCreate");
  handle_ = {handle, cublas_.destroy};
  check_cublas(cublas_.set_stream(handle, stream()), "cublasSetStream");
}

void Gpu::check_cublas(cublasStatus_t status, const char* call) const {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLAS failed in {}: {}", call, cublas_.status_text(status));
}

int64_t Gpu::free_bytes() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<int64_t>(free);
}

std::shared_ptr<void> Gpu::allocate_bytes(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  const cudaError_t status = cudaMallocAsync(&memory, bytes, stream());
  if (status == cudaErrorMemoryAllocation) {
    throw Error("{} is out of memory: {} more was needed, and {} is free; lower --memory-limit",
                name_, format_bytes(static_cast<double>(bytes)),
                format_bytes(static_cast<double>(free_bytes())));
  }
  check(status, "cudaMallocAsync");
  return {memory, [this](void* unused) {
            const cudaError_t freed = cudaFreeAsync(unused, stream());
            if (freed != cudaSuccess) free_status_ = freed;
          }};
}

Buffer Gpu::allocate_rows(int rows, int width) {
  // cuBLAS's fastest kernels want rows that start on 16 bytes.
  const int stride = round_up(width, 4);
  const std::shared_ptr<float> memory = allocate<float>(int64_t{rows} * stride);
  return {{memory.get(), rows, width, stride}, memory};
}

void Gpu::wait() {
  check(cudaStreamSynchronize(stream()), "a kernel or a copy");
  check(free_status_, "cudaFreeAsync");
}

void Gpu::upload(const void* host, size_t row_bytes, size_t rows, void* to, size_t pitch) {
  if (row_bytes == 0 || rows == 0) return;
  if (row_bytes * rows <= kMostBytesWithoutWait)
    return store_bytes(stream(), host, row_bytes * rows, {to, row_bytes, pitch});
  check(cudaMemcpy2DAsync(to, pitch, host, row_bytes, row_bytes, rows, cudaMemcpyHostToDevice,
                          stream()),
        "a copy to the GPU");
  wait();
}

void Gpu::download(const void* from, size_t pitch, size_t row_bytes, size_t rows, void* host) {
  if (row_bytes == 0 || rows == 0) return;
  check(cudaMemcpy2DAsync(host, row_bytes, from, pitch, row_bytes, rows, cudaMemcpyDeviceToHost,
                          stream()),
        "a copy from the GPU");
  wait();
}

std::vector<float> Gpu::fetch(Rows from) {
  std::vector<float> host(static_cast<size_t>(from.count) * from.width);
  download(from.data, sizeof(float) * from.stride, sizeof(float) * from.width, from.count,
           host.data());
  return host;
}

void Gpu::copy(Rows from, Rows to) {
  gather_rows(stream(), {from.data, NumberType::kF32, static_cast<int>(from.stride)}, nullptr, to,
              Store::kOverwrite);
}

// cuBLAS counts by columns, so it sees each of our matrices transposed: outᵀ = weights · xᵀ.
void Gpu::multiply(TypedRows x, TypedRows weights, int inputs, Rows out, bool adds) {
  if (out.count == 0) return;
  const float alpha = 1;
  const float beta = adds ? 1 : 0;
  // CUBLAS_COMPUTE_32F sums in f32, and does not round f32 inputs to TF32.
  check_cublas(cublas_.gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, out.width, out.count, inputs,
                            &alpha, weights.data, data_type(weights.type), weights.width, x.data,
                            data_type(x.type), x.width, &beta, out.data, CUDA_R_32F,
                            static_cast<int>(out.stride), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
               "cublasGemmEx");
}

RotaryRows Gpu::mirror(const RotaryTable* table) {
  if (table == nullptr) return {};
  Mirror& copy = mirrors_[table->id()];
  const int64_t width = 2 * table->pairs();
  if (table->positions() > copy.capacity) {
    copy = {allocate<float>(2 * width * table->positions()), 2 * table->positions()};
  }
  if (table->positions() > copy.positions) {
    const size_t bytes = sizeof(float) * width * (table->positions() - copy.positions);
    upload(table->row(copy.positions), bytes, 1, copy.memory.get() + width * copy.positions, bytes);
    copy.positions = table->positions();
  }
  return {copy.memory.get(), table->pairs()};
}

const DeviceFormat* Gpu::mirror(const VectorFormat& format) {
  for (const auto& [known, copy] : formats_) {
    if (known == format) return copy.get();
  }
  DeviceFormat* const copy = formats_.emplace_back(format, allocate<DeviceFormat>(1)).second.get();
  const Rotation& rotation = format.rotation;
  DeviceFormat made{
      .vectors = format,
      .type = *format.type,
      .blocks = format.blocks(),
      .header_bytes = gpu_header_bytes(format),
      .factor = rotation.factor(),
      .inverse_factor = rotation.inverse_factor(),
      .length_factor = rotation.is_signed ? std::sqrt(rotation.inverse_factor()) : 1,
  };
  made.vectors.type = &copy->type;
  if (format.table != nullptr) {
    assert(size_t{1} << format.bits() <= std::size(made.table));
    std::copy_n(format.table, 1 << format.bits(), made.table);
    made.vectors.table = made.type.table = copy->table;
  }
  std::ranges::fill(made.signs, 1.0F);
  std::ranges::copy(rotation.signs(), made.signs);
  upload(&made, sizeof made, 1, copy, sizeof made);
  return copy;
}

}  // namespace kvstress::cuda
