// What this process may use, with container limits taken into account.
#pragma once

#include <cstdint>
#include <filesystem>

namespace kvstress {

// `root` holds proc/ and sys/. Tests pass a folder of their own.
int available_cpus(const std::filesystem::path& root = "/");
int64_t available_memory_bytes(const std::filesystem::path& root = "/");
// The most that this process has held in memory so far.
int64_t peak_resident_bytes();

}  // namespace kvstress
