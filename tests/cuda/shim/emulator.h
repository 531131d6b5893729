// The machine that the shim pretends to be, for tests to set and to inspect.
#pragma once

#include <cuda_runtime_api.h>

#include <map>

namespace kvstress::test {

struct DeviceCounts {
  int64_t launches = 0;       // Kernels and cuBLAS's products.
  int64_t multiply_adds = 0;  // Of those products.
  int64_t bytes_to_host = 0;
  int64_t peak_bytes = 0;
};

struct EmulatedMachine {
  int driver_version = CUDART_VERSION;
  int devices = 1;
  int compute_capability = 9;
  int memory_pools = 1;
  int cooperative_launches = 1;
  int multiprocessors = 3;  // Each holds one block of such a launch.
  size_t memory_bytes = size_t{1} << 30;
  // Between barriers, warps and their lanes run in one order or in the other. A race shows in one.
  bool runs_backwards = false;

  // For models of real size: kernels do not run, and memory is only addresses. Every word that the
  // host reads back is the integer 1. It may change only while nothing is allocated.
  bool only_counts = false;

  std::map<const char*, size_t> allocations;
  size_t used_bytes = 0;
  int waits = 0;  // For the stream.
  DeviceCounts counts;

  bool holds(const void* first, size_t bytes) const;
};

EmulatedMachine& emulated_machine();

// Device memory is poisoned for AddressSanitizer except while one of these lives, so that host code
// which follows a device pointer is caught.
struct DeviceAccess {
  DeviceAccess();
  ~DeviceAccess();
};

}  // namespace kvstress::test
