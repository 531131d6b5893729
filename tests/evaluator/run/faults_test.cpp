// Streams, signals and permissions that fail: each ends clearly, and the next attempt succeeds.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "evaluator/plan/manifest.h"
#include "evaluator/plan/model_source.h"
#include "records/run_files.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const std::string kFaultyRun = "run --model tiny --lengths 400 --threads 1 --samples 4 ";

Launch with_no_reader_of(int stream) {
  return {.in_child = [stream] {
    int ends[2] = {};
    if (pipe(ends) != 0 || dup2(ends[1], stream) < 0) _exit(127);
    close(ends[0]);
  }};
}

TEST_CASE("a closed pipe is quiet where nothing is lost, and never changes a verdict") {
  const Workspace here;
  const Launch unread = with_no_reader_of(STDOUT_FILENO);
  here.succeed(kFaultyRun + "--out read");
  CHECK(contains(here.run(kFaultyRun + "--out unread", unread).err, "The run is in unread"));
  here.succeed(kFaultyRun + "--out unwatched", with_no_reader_of(STDERR_FILENO));
  CHECK(here.snapshot("unread") == here.snapshot("read"));
  CHECK(here.snapshot("unwatched") == here.snapshot("read"));

  for (const char* command : {"list", "--help", "report read", "merge read --out merged",
                              "probes --model tiny --lengths 400"}) {
    INFO(command);
    const Exit exit = here.run(command, unread);
    CHECK(exit.code == 0);
    CHECK(exit.err.empty());
  }
  here.write("rules.json", R"({"floor": 0.99, "observed": true})");
  CHECK(here.run("gate read --config rules.json").code == 1);
  CHECK(here.run("gate read --config rules.json", unread).code == 1);
  CHECK(contains(here.refuse("bench --model tiny --lengths 64 --threads 1", unread),
                 "standard output was closed"));
}

TEST_CASE("a result that cannot be written is an error") {
  const Launch full{.in_child = [] { dup2(open("/dev/full", O_WRONLY), STDOUT_FILENO); }};
  CHECK(contains(Workspace().refuse("list", full), "standard output: No space left"));
}

TEST_CASE("a run started with its standard streams closed writes nothing but records") {
  const Workspace here;
  here.succeed(kFaultyRun + "--out open");
  here.refuse(kFaultyRun + "--out closed", {.in_child = [] {
                for (const int stream : {0, 1, 2}) close(stream);
              }});
  CHECK(here.snapshot("closed") == here.snapshot("open"));
}

TEST_CASE("SIGTERM before the work begins says so, and the next attempt succeeds") {
  const Workspace here;
  REQUIRE(mkfifo(here.path("filler").c_str(), 0600) == 0);
  const pid_t process = here.start(kFaultyRun + "--filler filler --out run");
  // This returns once the program is waiting for its filler.
  const int writer = open(here.path("filler").c_str(), O_WRONLY);
  kill(process, SIGTERM);
  const Exit exit = here.wait(process);
  close(writer);
  CHECK(exit.code == 2);
  CHECK(contains(exit.err, "told to stop"));
  here.succeed(kFaultyRun + "--out run");
}

TEST_CASE("a merge stopped at any size of its output is completed by the next") {
  const Workspace here;
  for (const char* shard : {"0", "1"}) {
    here.succeed(fmt::format("{0}--shard {1}/2 --out s{1}", kFaultyRun, shard));
  }
  here.succeed("merge s0 s1 --out whole");
  for (int64_t room = 500; room < here.size("whole/samples.jsonl"); room += 1500) {
    const std::string out = fmt::format("cut{}", room);
    here.refuse("merge s0 s1 --out " + out, {.file_size_limit = room});
    here.succeed("merge s0 s1 --out " + out);
    CHECK(here.snapshot(out) == here.snapshot("whole"));
  }
}

TEST_CASE("memory that runs out at any point ends in a message") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  skip("a sanitizer cannot start under a limit on address space");
#else
  const Workspace here;
  // A long list, which takes memory to be freed as well.
  std::string config = R"({"model": "tiny", "tasks": "uuid", "plan": [0)";
  for (int i = 0; i < 500'000; ++i) config += ",0";
  here.write("long.json", config + "]}");
  int refusals = 0;
  for (rlim_t mib = 16;; mib += mib < 256 ? 2 : 64) {
    const Exit exit = here.run("probes --config long.json --samples 1", {.in_child = [mib] {
                                 const rlimit limit{mib << 20, mib << 20};
                                 setrlimit(RLIMIT_AS, &limit);
                               }});
    if (exit.code == 0) break;
    REQUIRE(mib < 4096);
    const bool is_clear = exit.code == 2 && exit.err.starts_with("kvstress: out of memory");
    // Under the lowest limits, the libraries cannot be loaded.
    CHECK_MESSAGE((is_clear || refusals == 0), mib, " MiB: ", exit.err);
    refusals += is_clear ? 1 : 0;
  }
  CHECK(refusals > 0);
#endif
}

TEST_CASE("a finding's --out is checked before the work, and its file may be in capitals") {
  const Workspace here;
  here.succeed(kFaultyRun + "--out run");
  const std::string explain = "explain run --sample 0 --budget 50% --threads 1 ";
  here.write("file", "");
  CHECK(contains(here.refuse(explain + "--out file/inner"), "cannot write in file/inner"));
  here.write("WHY.JSON", here.succeed(explain + "--json --out new/inner"));
  CHECK(here.succeed("report WHY.JSON") == here.succeed("report new/inner"));
}

TEST_CASE("a folder that may not be read is not said to be missing") {
  const TempDir folder;
  const fs::path closed = folder.path() / "closed";
  fs::create_directories(closed / "inner");
  fs::permissions(closed, fs::perms::none);
  const uid_t user = geteuid();
  constexpr uid_t kNobody = 65534;
  if (user == 0 && seteuid(kNobody) != 0) {
    skip("root may read anything, and cannot become another user here");
    return;
  }
  const std::vector<std::string> errors = {
      error_of([&] { read_run(closed / "inner", WithRecords::kNo); }),
      error_of([&] { read_manifest(closed); }),
      error_of([&] { ModelSource((closed / "inner").string()); })};
  REQUIRE(seteuid(user) == 0);
  fs::permissions(closed, fs::perms::owner_all);
  for (const std::string& error : errors) CHECK(contains(error, "Permission denied"));
}

}  // namespace
}  // namespace kvstress::test
