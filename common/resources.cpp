#include "common/resources.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// The number that stands `index` words after `label`, or after the file's start without a label.
// Nothing if the file is missing or says "max".
std::optional<int64_t> read_number(const fs::path& file, std::string_view label = "",
                                   int index = 0) {
  std::ifstream words(file);
  std::string word;
  while (!label.empty() && words >> word && word != label) {
  }
  for (int i = 0; i <= index; ++i) {
    if (!(words >> word)) return std::nullopt;
  }
  return parse_integer(word);
}

// This process's control groups for a controller, and those above them: a limit on any applies.
std::vector<fs::path> control_groups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && !holds(split(fields[1], ','), controller)) continue;
    fs::path folder = root / "sys/fs/cgroup" / (unified ? "" : controller);
    folders.push_back(folder);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

}  // namespace

int available_cpus(const fs::path& root) {
  cpu_set_t allowed;
  int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : std::thread::hardware_concurrency();
  const auto apply_quota = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota > 0 && period > 0) cpus = std::min(cpus, (*quota + *period - 1) / *period);
  };
  for (const fs::path& group : control_groups(root, "cpu")) {
    apply_quota(read_number(group / "cpu.max"), read_number(group / "cpu.max", "", 1));
    apply_quota(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

int64_t available_memory_bytes(const fs::path& root) {
  const std::optional<int64_t> free_kib = read_number(root / "proc/meminfo", "MemAvailable:");
  int64_t bytes = free_kib ? *free_kib * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  for (const fs::path& group : control_groups(root, "memory")) {
    // Cached files count against a limit too, but give way. Only anonymous memory is really taken.
    if (const auto limit = read_number(group / "memory.max")) {
      bytes = std::min(bytes, *limit - read_number(group / "memory.stat", "anon").value_or(0));
    }
    if (const auto limit = read_number(group / "memory.limit_in_bytes")) {
      bytes = std::min(bytes, *limit - read_number(group / "memory.stat", "total_rss").value_or(0));
    }
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    bytes = std::min(bytes, static_cast<int64_t>(limit.rlim_cur));
  }
  return std::max<int64_t>(bytes, 0);
}

int64_t peak_resident_bytes() {
  if (const auto kib = read_number("/proc/self/status", "VmHWM:")) return *kib * 1024;
  // The second choice, as it also counts what the process held before it became this program.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

}  // namespace kvstress
