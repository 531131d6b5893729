// With --data-dir nothing is downloaded, not even the filler.
#include "tests/datasets/archives.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("c4 is read from --data-dir, as filler and as the text of analyze") {
  const Workspace here;
  std::string text;
  for (int sentence = 0; sentence < 200; ++sentence) text += std::to_string(sentence) + " herons. ";
  here.write("data/c4/validation.jsonl", R"({"text": ")" + text + "\"}\n");
  here.write("empty/notes.txt", "");
  const std::string probes = "probes --model tiny --lengths 400 --samples 1 --filler ";
  const std::string by_name = here.succeed(probes + "C4 --data-dir data");
  CHECK(contains(by_name, " herons. "));
  CHECK(by_name == here.succeed(probes + "data/c4/validation.jsonl"));
  CHECK(contains(here.refuse(probes + "c4 --data-dir empty"), "no subfolder named c4"));
  CHECK(contains(
      here.succeed("analyze --model tiny --lengths 64 --samples 2 --text c4 --data-dir data"),
      "validation.jsonl"));
}

TEST_CASE("LongBench's wording does not change because a download failed") {
  const Workspace here;
  const std::string commit(40, 'a');
  here.write("hub/datasets--THUDM--LongBench/refs/main", commit);
  here.write(
      "hub/datasets--THUDM--LongBench/snapshots/" + commit + "/data.zip",
      zipped({{"data/qasper.jsonl", R"({"context": "C", "input": "I", "answers": ["a"]})"}}));
  const Launch launch{.environment = {{"HF_HUB_CACHE", here.path("hub")}}};
  CHECK(contains(here.refuse("probes --model tiny --tasks qasper", launch), "prompts=ours"));
  CHECK(contains(here.succeed("probes --model tiny --tasks qasper:prompts=ours", launch),
                 "Question: I"));
}

}  // namespace
}  // namespace kvstress::test
