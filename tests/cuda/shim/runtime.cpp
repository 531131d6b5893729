// Memory and streams. Work runs when it is queued, but the host sees a copy's result only after a
// wait, as it may on a GPU.
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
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

bool EmulatedMachine::holds(const void* first, size_t bytes) const {
  const auto after = allocations.upper_bound(static_cast<const char*>(first));
  if (after == allocations.begin()) return false;
  return static_cast<const char*>(first) + bytes <=
         std::prev(after)->first + std::prev(after)->second;
}

DeviceAccess::DeviceAccess() {
  if (emulated_machine().only_counts) return;
  for (const auto& [first, bytes] : emulated_machine().allocations)
    ASAN_UNPOISON_MEMORY_REGION(first, bytes);
}

DeviceAccess::~DeviceAccess() {
  if (emulated_machine().only_counts) return;
  for (const auto& [first, bytes] : emulated_machine().allocations)
    ASAN_POISON_MEMORY_REGION(first, bytes);
}

}  // namespace kvstress::test

using kvstress::test::DeviceAccess;
using kvstress::test::emulated_machine;

// As a prediction, that is a finite one of the token 1.
static void fill_with_ones(char* to, size_t bytes) {
  const int32_t one = 1;
  std::memcpy(to, &one, std::min(bytes, sizeof one));
  for (size_t done = sizeof one; done < bytes; done *= 2)
    std::memcpy(to + done, to, std::min(done, bytes - done));
}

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
  const kvstress::test::EmulatedMachine& machine = emulated_machine();
  *properties = {.name = "an emulated GPU",
                 .major = machine.compute_capability,
                 .memoryPoolsSupported = machine.memory_pools,
                 .cooperativeLaunch = machine.cooperative_launches,
                 .multiProcessorCount = machine.multiprocessors};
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
  *free = *total - emulated_machine().used_bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  if (stream == nullptr) return cudaErrorInvalidValue;
  kvstress::test::EmulatedMachine& machine = emulated_machine();
  if (machine.used_bytes + bytes > machine.memory_bytes) return cudaErrorMemoryAllocation;
  if (machine.only_counts) {
    // Beyond what a process can map, so that following one faults.
    static uintptr_t next_address = uintptr_t{1} << 60;
    *memory = std::bit_cast<void*>(next_address);
    next_address += (bytes / 256 + 1) * 256;
  } else {
    // All ones is a NaN in every type, so reading what was never written shows in the result.
    *memory = std::memset(std::malloc(bytes), 0xFF, bytes);
    ASAN_POISON_MEMORY_REGION(*memory, bytes);
  }
  machine.allocations.emplace_hint(machine.allocations.end(), static_cast<char*>(*memory), bytes);
  machine.used_bytes += bytes;
  machine.counts.peak_bytes =
      std::max(machine.counts.peak_bytes, static_cast<int64_t>(machine.used_bytes));
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const auto freed = emulated_machine().allocations.extract(static_cast<char*>(memory));
  if (stream == nullptr || !freed) return cudaErrorInvalidValue;
  emulated_machine().used_bytes -= freed.mapped();
  if (!emulated_machine().only_counts) std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  if (stream == nullptr || !emulated_machine().holds(memory, bytes)) return cudaErrorInvalidValue;
  if (emulated_machine().only_counts) return cudaSuccess;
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
  if (kind == cudaMemcpyDeviceToHost)
    emulated_machine().counts.bytes_to_host += static_cast<int64_t>(row_bytes * rows);
  if (emulated_machine().only_counts) {
    for (size_t row = 0; row < rows && kind == cudaMemcpyDeviceToHost; ++row)
      fill_with_ones(static_cast<char*>(to) + row * to_pitch, row_bytes);
    return cudaSuccess;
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
