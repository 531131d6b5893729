#include "common/resources.h"

#include "tests/support/support.h"

namespace kvstress {

TEST_CASE("a limit on any control group above the process applies") {
  const test::TempDir root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 4000 kB\n");
  CHECK(available_memory_bytes(root.path()) == 4000 * 1024);
  const int unlimited_cpus = available_cpus(root.path());

  SUBCASE("version 2") {
    root.write("proc/self/cgroup", "0::/job/step\n");
    root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
    CHECK(available_cpus(root.path()) == unlimited_cpus);
    root.write("sys/fs/cgroup/job/cpu.max", "50000 100000\n");
    root.write("sys/fs/cgroup/job/memory.max", "1000000\n");
    root.write("sys/fs/cgroup/job/memory.stat", "file 700000\nanon 1000\n");
  }
  SUBCASE("version 1") {
    root.write("proc/self/cgroup", "4:cpu,cpuacct:/job\n3:memory:/job\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(available_cpus(root.path()) == unlimited_cpus);
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000000\n");
    root.write("sys/fs/cgroup/memory/job/memory.stat", "rss 7\ntotal_cache 9\ntotal_rss 1000\n");
  }
  CHECK(available_cpus(root.path()) == 1);
  CHECK(available_memory_bytes(root.path()) == 999000);
}

}  // namespace kvstress
