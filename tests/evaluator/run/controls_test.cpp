// What a run must show, or refuse, before its scores mean anything.
#include "datasets/hub.h"
#include "evaluator/runners/engine/machine.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("the default model recalls the key, and scores 0 on a prompt without it") {
  DownloadSettings settings = DownloadSettings::from_environment();
  settings.offline = true;
  const std::string missing = error_of(
      [&] { HubRepo(RepoKind::kModel, kDefaultModel, settings).file("model.safetensors"); });
  if (missing != "(no error)") {
    skip("needs the default model, which `kvstress fetch` downloads: " + missing);
    return;
  }
  const Workspace here;
  here.succeed(
      "run --tasks uuid,uuid:control=absent --policies full --lengths 256 --samples 2 --out run",
      {.environment = {{"HF_HUB_CACHE", std::filesystem::absolute(settings.hub_cache)}}});
  const std::vector<SampleRecord> records = here.stored("run").records;
  REQUIRE(records.size() == 4);
  for (const SampleRecord& record : records) {
    INFO(record.cell.task, ": ", record.output.value());
    CHECK(record.expected == records[record.sample].expected);
    REQUIRE(record.scores.size() == 2);
    for (const Score& score : record.scores) {
      CHECK(score.value == (record.cell.task == "uuid" ? 1 : 0));
    }
  }
}

TEST_CASE("another model's tokenizer is refused before any work") {
  const Workspace here;
  here.copy_model("mixed");
  for (const std::string name : {"config.json", "model.safetensors"}) {
    here.write("mixed/" + name, here.read(fixture("models/mistral") / name));
  }
  const std::string command = "run --model mixed --lengths 250 --out run";
  CHECK(contains(here.refuse(command), "vocab_size of 53"));
  CHECK(contains(here.refuse(command + " --dry-run"), "vocab_size of 53"));
  CHECK_FALSE(std::filesystem::exists(here.path("run")));
}

TEST_CASE("the memory limit leaves room for the scratch of many threads on a long prompt") {
  // On 64 threads, h2o on 16,000 tokens of this shape has been seen to take 480 MiB of scratch.
  ModelConfig model = load_model_config(fixture("models/llama"));
  model.kv_heads = 1;
  model.head_dim = 128;
  CHECK(overhead_bytes(model, 2, 16000) == 300 << 20);
  CHECK(overhead_bytes(model, 64, 16000) > (200 + 480) << 20);

  const Workspace here;
  const std::string command = "run --model tiny --lengths 4000 --memory-limit 310M --out run ";
  CHECK(contains(here.refuse(command + "--threads 128"), "It needs --memory-limit"));
  here.succeed(command + "--threads 2 --samples 1 --policies full");
}

}  // namespace
}  // namespace kvstress::test
