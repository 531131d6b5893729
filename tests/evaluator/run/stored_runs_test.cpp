// Runs as people keep them: committed, cloned, moved, cut short and saved again by other tools.
#include <unistd.h>

#include <algorithm>

#include "common/json.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const std::string kStoredRun = "run --model tiny --lengths 400 --threads 1 --samples 2 ";

Launch from(const std::string& folder) {
  return {.in_child = [folder] {
    if (chdir(folder.c_str()) != 0) _exit(127);
  }};
}

TEST_CASE("a run of relative paths names no folder of its machine, and repeats from a clone") {
  const Workspace here;
  here.write("first/c4", "The café is shut. Nobody waits at its door, and the rain goes on.\n");
  fs::copy(fixture("standard/data"), here.path("first/données"), fs::copy_options::recursive);
  here.copy_model("first/model");
  here.succeed(
      "run --model model/ --filler ./c4 --data-dir données --tasks uuid,piqa --lengths 400 "
      "--samples 2 --threads 1 --out runs/a",
      from("first"));
  for (const auto& [name, content] : here.snapshot("first/runs/a")) {
    CHECK(content.find(here.path("first").string()) == std::string::npos);
  }
  fs::rename(here.path("first"), here.path("clone"));

  here.succeed("run --config runs/a --threads 1 --out runs/b", from("clone"));
  CHECK(here.snapshot("clone/runs/b") == here.snapshot("clone/runs/a"));
  here.write("c4", "A stray file of the same name.");
  here.write("clone/runs/model/report.json", "a run named after its model");
  here.succeed("run --config clone/runs/a/report.json --threads 1 --out outside");
  CHECK(here.records("outside") == here.records("clone/runs/a"));
  CHECK(read_json_file(here.path("outside/report.json"))["config"]["model"] == "./clone/model");
  CHECK(here.run("report clone/runs/a --format html").err.find("lacks prompts") ==
        std::string::npos);

  // A missing folder must never be taken for the Hub's model of that name.
  fs::rename(here.path("clone/model"), here.path("moved"));
  const std::string repeat = "run --config clone/runs/a --threads 1 --out mended";
  CHECK(contains(here.refuse(repeat), "the model's folder ./clone/model is not found"));
  here.succeed(repeat + " --model moved");
  CHECK(here.records("mended") == here.records("outside"));
}

TEST_CASE("a run repeats, and resumes, in its own precision") {
  const Workspace here;
  here.succeed(kStoredRun + "--device cpu --precision stored --out a");
  here.succeed("run --config a --device cpu --threads 1 --out b");
  CHECK(here.snapshot("b") == here.snapshot("a"));
  here.succeed("run --config a --device cpu --threads 1 --out a");
  here.succeed("run --config a --device cpu --threads 1 --precision f32 --out c");
  CHECK(here.read("c/report.json").find("bf16 products") == std::string::npos);
}

TEST_CASE("report warns of records that are cut, and not of records that are left out") {
  const Workspace here;
  here.succeed(kStoredRun + "--out run");
  const std::string sound = here.succeed("report run --format csv");
  const std::string records = here.records("run");
  for (const size_t kept : {size_t{0}, records.find('\n') + 1, records.size() - 9}) {
    here.write("run/samples.jsonl", records.substr(0, kept));
    CHECK(contains(here.succeed("report run --format csv"), "come from report.json alone"));
  }
  fs::remove(here.path("run/samples.jsonl"));
  CHECK(here.succeed("report run --format csv") == sound);
}

TEST_CASE("records saved in another form are named as such, and never computed again") {
  const Workspace here;
  here.succeed(kStoredRun + "--out run");
  std::string mac = here.records("run");
  std::string wide;
  for (const char c : mac) wide += {c, '\0'};
  std::replace(mac.begin(), mac.end(), '\n', '\r');
  const std::map<std::string, std::string> causes = {
      {mac, "CR as its line end"},
      {wide, "UTF-16"},
      {"\xFF\xFE" + wide, "UTF-16"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"}};
  for (const auto& [content, cause] : causes) {
    here.write("run/samples.jsonl", content);
    CHECK(contains(here.refuse(kStoredRun + "--out run"), cause));
    CHECK(contains(here.refuse("merge run --out merged"), cause));
    CHECK(here.records("run") == content);
  }
}

TEST_CASE("runs side by side say when they did not see the same samples") {
  const Workspace here;
  here.write("filler.txt", "The rain goes on. Nobody waits at the door.\n");
  here.succeed(kStoredRun + "--out a");
  const auto beside_a = [&](const std::string& command) {
    fs::remove_all(here.path("b"));
    here.succeed(command + " --out b");
    return here.succeed("report a b --format markdown");
  };
  CHECK(beside_a(kStoredRun + "--policies h2o").find("same samples") == std::string::npos);
  CHECK(contains(beside_a(kStoredRun + "--seed 1"), "same samples: seed 0 and 1"));
  CHECK(contains(beside_a(kStoredRun + "--filler filler.txt"),
                 "same samples: other filler for uuid"));
  CHECK(contains(beside_a("run --config a --samples 3"), "same samples: uuid with n = 2 and 3"));
  CHECK(contains(beside_a(kStoredRun + "--chat off"), "same samples: chat on and off"));
  for (const std::string flags : {"--tables scores", "--format csv", "--format svg"}) {
    CHECK(contains(here.succeed("report a b " + flags), "chat on"));
  }
}

TEST_CASE("a warning about one length stays with that length") {
  const Workspace here;
  here.copy_model("short");
  here.replace("short/config.json", "4096", "450");
  here.succeed("run --model short --lengths 400,500 --beyond-window --samples 1 --out run");
  const Report report = here.stored("run").report;
  REQUIRE(report.cells.size() == 6);
  for (const Cell& cell : report.cells) {
    const auto is_of_task = [](const CellWarning& warning) {
      return warning.code == WarningCode::kTask;
    };
    CHECK(std::any_of(cell.warnings.begin(), cell.warnings.end(), is_of_task) ==
          (cell.key.length == 500));
  }
}

TEST_CASE("a Hub repository of a tokenizer alone serves tokenize and probes") {
  const Workspace here;
  const std::string repo = "home/.cache/huggingface/hub/models--acme--words/";
  const std::string commit(40, 'a');
  here.write(repo + "refs/main", commit);
  here.write(repo + "snapshots/" + commit + "/tokenizer.json", here.read("tiny/tokenizer.json"));
  CHECK(here.succeed("tokenize --model acme/words", {.input = "the cat"}) ==
        here.succeed("tokenize --model tiny", {.input = "the cat"}));
  CHECK(lines_of(here.succeed("probes --model acme/words --samples 3")).size() == 3);
  CHECK(contains(here.refuse("run --model acme/words"), "config.json"));
}

TEST_CASE("an empty cell of a table of predictions is a missing value") {
  const Workspace here;
  here.write("probes.csv", "id,task,context,question,answer,depth\na,passkey,It is 7.,What?,7,\n");
  here.write("said.csv", "id;prediction;bytes\r\na;7;\r\n");
  here.succeed("score probes.csv --predictions full=said.csv --out run");
  const SampleRecord record = here.stored("run").records.at(0);
  CHECK(record.scores.at(0).value == 1);
  CHECK_FALSE(record.cache.has_value());
  CHECK_FALSE(record.depth.has_value());
}

}  // namespace
}  // namespace kvstress::test
