// Memory and streams. Work runs when it is queued, but the host sees a copy's result only after a
// wait, as it may on a GPU.
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "tests/cuda/shim/emulator.h"

struct CUstream_st {
  std::vector<std::pair<void*, std::string>> undelivered;
};

namespace kvstress::test {

EmulatedMachine& emulated_machine() {
  static EmulatedMachine machine;
  return machine;
}

size_t EmulatedMachine::used_bytes() const {
  size_t used = 0;
  for (const auto& [first, bytes] : allocations) used += bytes;
  return used;
}

bool EmulatedMachine::holds(const void* first, size_t bytes) const {
  const auto after = allocations.upper_bound(static_cast<const char*>(first));
  if (after == allocations.begin()) return false;
  return static_cast<const char*>(first) + bytes <=
         std::prev(after)->first + std::prev(after)->second;
}

DeviceAccess::DeviceAccess() {
  for (const auto& [first, bytes] : emulated_machine().allocations)
    ASAN_UNPOISON_MEMORY_REGION(first, bytes);
}

DeviceAccess::~DeviceAccess() {
  for (const auto& [first, bytes] : emulated_machine().allocations)
    ASAN_POISON_MEMORY_REGION(first, bytes);
}

}  // namespace kvstress::test

using kvstress::test::DeviceAccess;
using kvstress::test::emulated_machine;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInvalidConfiguration ? "invalid configuration argument"
                                                 : "invalid argument";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = emulated_machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = emulated_machine().devices;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"an emulated GPU", emulated_machine().compute_capability, 0,
                 emulated_machine().memory_pools};
  return cudaSetDevice(device);
}

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < emulated_machine().devices ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++emulated_machine().waits;
  for (const auto& [to, bytes] : stream->undelivered) std::memcpy(to, bytes.data(), bytes.size());
  stream->undelivered.clear();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* /*pool*/, int device) {
  return cudaSetDevice(device);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = emulated_machine().memory_bytes;
  *free = *total - emulated_machine().used_bytes();
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  if (stream == nullptr) return cudaErrorInvalidValue;
  if (emulated_machine().used_bytes() + bytes > emulated_machine().memory_bytes)
    return cudaErrorMemoryAllocation;
  // All ones is a NaN in every type, so reading what was never written shows in the result.
  *memory = std::memset(std::malloc(bytes), 0xFF, bytes);
  ASAN_POISON_MEMORY_REGION(*memory, bytes);
  emulated_machine().allocations[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  if (stream == nullptr || emulated_machine().allocations.erase(static_cast<char*>(memory)) == 0)
    return cudaErrorInvalidValue;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  if (stream == nullptr || !emulated_machine().holds(memory, bytes)) return cudaErrorInvalidValue;
  const DeviceAccess access;
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t row_bytes, size_t rows, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  const auto is_on_device = [&](const void* first, size_t pitch) {
    return emulated_machine().holds(first, (rows - 1) * pitch + row_bytes);
  };
  if (stream == nullptr || row_bytes > to_pitch || row_bytes > from_pitch ||
      is_on_device(to, to_pitch) != (kind != cudaMemcpyDeviceToHost) ||
      is_on_device(from, from_pitch) != (kind != cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  const DeviceAccess access;
  for (size_t row = 0; row < rows; ++row) {
    const char* source = static_cast<const char*>(from) + row * from_pitch;
    char* target = static_cast<char*>(to) + row * to_pitch;
    if (kind == cudaMemcpyDeviceToHost) {
      stream->undelivered.emplace_back(target, std::string(source, row_bytes));
    } else {
      std::memcpy(target, source, row_bytes);
    }
  }
  return cudaSuccess;
}
