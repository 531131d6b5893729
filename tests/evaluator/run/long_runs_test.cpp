// However a run is split, stopped or extended, it ends with the records of an unbroken one.
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>

#include "common/lists.h"
#include "common/rng.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const std::string kTiny = "run --model tiny --lengths 400 ";
const std::string kLongRun = kTiny + "--threads 1 ";
const std::string kSweep =
    "--samples 5 --kv f32 --policies scissorhands,h2o,snapkv --budgets 50%,40t "
    "--regimes streaming,before-question,after-question ";

TEST_CASE("records have the same bits with any threads, sharded, in tight memory and alone") {
  const Workspace here;
  here.succeed(kLongRun + kSweep + "--out whole");
  const std::string whole = here.records("whole");
  REQUIRE(lines_of(whole).size() == 5 * (1 + 3 * 2 * 3));

  for (const int threads : {2, 5}) {
    here.succeed(fmt::format("{}{} --threads {} --out t{}", kTiny, kSweep, threads, threads));
    CHECK(here.records(fmt::format("t{}", threads)) == whole);
  }

  const std::string refusal = here.refuse(kLongRun + kSweep + "--memory-limit 1M --out tight");
  const size_t advice = refusal.find("--memory-limit ");
  REQUIRE(advice != std::string::npos);
  const std::string least = refusal.substr(advice, refusal.find(" or more") - advice);
  CHECK(contains(here.succeed(kLongRun + kSweep + least + " --dry-run"), "batches will be split"));
  here.succeed(kLongRun + kSweep + least + " --out tight");
  CHECK(here.records("tight") == whole);

  for (int shard = 0; shard < 3; ++shard) {
    here.succeed(fmt::format("{}{} --shard {}/3 --out s{}", kLongRun, kSweep, shard, shard));
  }
  here.succeed("merge s2 s0 s1 --out merged");
  CHECK(here.snapshot("merged") == here.snapshot("whole"));

  here.succeed(kLongRun + "--kv f32 --samples 2 --policies h2o --budgets 40t --out alone");
  for (const std::string& line : lines_of(here.records("alone"))) {
    CHECK(holds(lines_of(whole), line));
  }
}

TEST_CASE("a run killed at 50 random moments, its journal cut mid-line, ends as an unbroken one") {
  const Workspace here;
  const std::string command = kLongRun + "--samples 48 --out ";
  here.succeed(command + "unbroken");
  Rng rng(4);
  for (int kills = 0, attempts = 0; kills < 50; ++attempts) {
    REQUIRE(attempts < 500);
    const int64_t before = here.size("broken/samples.jsonl");
    const pid_t process = here.start(command + "broken");
    // Some die while starting up, and the others among their samples.
    if (rng.below(3) > 0) here.await_growth(process, "broken/samples.jsonl", before);
    usleep(rng.below(12'000));
    kill(process, SIGKILL);
    const Exit exit = here.wait(process);
    REQUIRE_MESSAGE((exit.code == -SIGKILL || exit.code == 0), exit.err);
    kills += exit.code == 0 ? 0 : 1;
    const int64_t size = here.size("broken/samples.jsonl");
    const bool is_nearly_done = 4 * size > 3 * here.size("unbroken/samples.jsonl");
    if (size > 0 && (is_nearly_done || rng.below(2) == 0)) {
      const int64_t cut = rng.below(is_nearly_done ? size : std::min<int64_t>(size, 3000));
      fs::resize_file(here.path("broken/samples.jsonl"), size - cut);
    }
  }
  here.succeed(command + "broken");
  CHECK(here.snapshot("broken") == here.snapshot("unbroken"));
}

TEST_CASE("a signal leaves an unfinished report, and a second writer is turned away") {
  for (const int signal : {SIGINT, SIGTERM}) {
    const Workspace here;
    const std::string command = kLongRun + "--samples 10000 --out run";
    const pid_t process = here.start(command);
    here.await_growth(process, "run/samples.jsonl", 0);
    CHECK(contains(here.refuse(command), "another process is writing"));
    kill(process, signal);
    const Exit exit = here.wait(process);
    CHECK(exit.code == 2);
    CHECK(contains(exit.err, "the same command resumes"));
    const StoredRun run = here.stored("run");
    CHECK_FALSE(run.report.finished);
    CHECK(3 * run.report.cells.at(0).n == std::ssize(run.records));
  }
}

TEST_CASE("a full disk stops the run with its cause, and loses nothing") {
  const Workspace here;
  const std::string command = kLongRun + "--samples 30 --out ";
  here.succeed(command + "roomy");
  for (const int64_t room : {int64_t{700}, here.size("roomy/samples.jsonl") / 2}) {
    CHECK(contains(here.refuse(command + "cramped", {.file_size_limit = room}), "cannot write"));
  }
  CHECK(here.size("cramped/samples.jsonl") > 0);
  CHECK(here.records("roomy").starts_with(here.records("cramped")));
  here.succeed(command + "cramped");
  CHECK(here.snapshot("cramped") == here.snapshot("roomy"));
}

TEST_CASE("more samples and cells extend a run, and fewer take nothing away") {
  const Workspace here;
  here.succeed(kLongRun + "--samples 4 --policies scissorhands,tova --out direct");
  here.succeed(kLongRun + "--samples 2 --out grown");
  const std::string first = here.records("grown");
  here.succeed(kTiny + "--samples 4 --threads 2 --memory-limit 2G --out grown");
  CHECK(here.records("grown").starts_with(first));
  here.succeed(kLongRun + "--samples 4 --policies tova --out grown");
  here.succeed(kLongRun + "--samples 1 --out grown");
  CHECK(here.snapshot("grown") == here.snapshot("direct"));

  // These cells complete no grid, and the report must still repeat the run.
  here.succeed(kLongRun + "--samples 1 --policies knorm --budgets 30t --out grown");
  CHECK(lines_of(here.records("grown")).size() == 4 * 6);
  here.succeed("run --config grown/report.json --threads 1 --out again");
  CHECK(here.snapshot("again") == here.snapshot("grown"));

  here.succeed(kLongRun + "--samples 4 --policies tova --out tova");
  here.succeed(kLongRun + "--samples 4 --out scissorhands");
  here.succeed("merge scissorhands tova --out joined");
  CHECK(here.snapshot("joined") == here.snapshot("direct"));
}

TEST_CASE("changed inputs are refused by name, and the old run is untouched") {
  const Workspace here;
  std::string prose;
  for (int i = 0; i < 300; ++i) prose += fmt::format("Boat {} left the harbour at dawn. ", i);
  here.write("filler.txt", prose);
  here.write("other.txt", prose + "Then it rained.");
  for (const char* name : {"moved", "weights", "config", "tokenizer", "template"}) {
    here.copy_model(name);
  }
  std::string weights = here.read("weights/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  here.write("weights/model.safetensors", weights);
  here.replace("config/config.json", "4096", "4095");
  here.replace("tokenizer/tokenizer.json", R"("add_prefix_space":false)",
               R"("add_prefix_space":true)");
  here.replace("template/tokenizer_config.json", "assistant", "helper");

  const std::string command = "run --lengths 400 --threads 1 --samples 2 --out run ";
  const std::string same = "--model tiny --filler filler.txt ";
  here.succeed(command + same);
  const auto before = here.snapshot("run");
  const std::vector<std::pair<std::string, std::string>> changes = {
      {same + "--seed 1", "seed: 1, not 0"},
      {same + "--chat off", "chat: off, not auto"},
      {same + "--fewshot 2", "fewshot: 2"},
      {same + "--shard 0/2", "shard: 0/2"},
      {"--model tiny --filler other.txt", "filler of uuid"},
      {"--model tiny", "filler of uuid"},
      {"--model weights --filler filler.txt", "model weights:"},
      {"--model config --filler filler.txt", "model config:"},
      {"--model tokenizer --filler filler.txt", "tokenizer:"},
      {"--model template --filler filler.txt", "chat template:"},
  };
  for (const auto& [flags, named] : changes) {
    CHECK(contains(here.refuse(command + flags), named));
    CHECK(here.snapshot("run") == before);
  }
  here.succeed(command + "--model moved --filler filler.txt");
  CHECK(here.records("run") == before.at("samples.jsonl"));
}

TEST_CASE("another build's records need --allow-mixed, even if the run is finished") {
  const Workspace here;
  const std::string command = kLongRun + "--samples 2 --out ";
  here.succeed(command + "old");
  here.succeed(command + "new");
  here.replace("old/report.json", R"("build": ")", R"("build": "0)");
  CHECK(contains(here.refuse("merge old new --out both"), "build: "));
  here.succeed("merge old new --out both --allow-mixed");
  CHECK(here.stored("both").report.mixed);

  CHECK(contains(here.refuse(command + "old"), "build: "));
  here.succeed(command + "old --allow-mixed");
  CHECK(here.stored("old").report.mixed);
  CHECK_FALSE(here.stored("new").report.mixed);
}

TEST_CASE("a merge with a shard missing is refused, or left for `run` to complete") {
  const Workspace here;
  const std::string command = kLongRun + "--samples 5 ";
  here.succeed(command + "--out whole");
  here.succeed(command + "--shard 0/2 --out s0");
  CHECK(contains(here.refuse("merge s0 s0 --out part"), "absent shards: 1/2"));
  CHECK_FALSE(fs::exists(here.path("part")));
  here.succeed("merge s0 --out part --allow-partial");
  CHECK_FALSE(here.stored("part").report.finished);
  here.succeed(command + "--out part");
  CHECK(here.snapshot("part") == here.snapshot("whole"));

  here.succeed(command + "--shard auto --out s1",
               {.environment = {{"SLURM_ARRAY_TASK_ID", "2"},
                                {"SLURM_ARRAY_TASK_MIN", "1"},
                                {"SLURM_ARRAY_TASK_MAX", "2"},
                                {"SLURM_ARRAY_TASK_COUNT", "2"}}});
  for (int time = 0; time < 2; ++time) here.succeed("merge s0 s1 --out merged");
  CHECK(here.snapshot("merged") == here.snapshot("whole"));

  here.succeed(command + "--shard 1/2 --seed 9 --out reseeded");
  CHECK(contains(here.refuse("merge s0 reseeded --out bad"), "seed: 9, not 0"));
}

TEST_CASE("a refused merge names the shards that lack records") {
  const Workspace here;
  here.succeed(kLongRun + "--samples 6 --shard 0/3 --out s0");
  here.succeed(kLongRun + "--samples 3 --shard 1/3 --out s1");
  CHECK(contains(here.refuse("merge s0 s1 --out all"),
                 "absent shards: 2/3; incomplete shards: s1\n"));
}

TEST_CASE("without --out, the same command finds its run and another gets a new one") {
  const Workspace here;
  const std::string table = here.succeed(kLongRun + "--samples 2");
  const Exit again = here.run(kLongRun + "--samples 2");
  CHECK(again.out == table);
  CHECK(contains(again.err, "already holds this run"));
  here.succeed(kLongRun + "--samples 2 --seed 1");
  CHECK(std::distance(fs::directory_iterator(here.path("runs")), {}) == 2);
}

}  // namespace
}  // namespace kvstress::test
