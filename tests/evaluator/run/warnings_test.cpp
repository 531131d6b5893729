// A number that means less than it seems to must say so in the run.
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

const std::string kRun = "run --threads 1 --tasks passkey --chat off --samples 1 ";

std::string run_warnings(const Workspace& here, const std::string& run) {
  std::string text;
  for (const std::string& warning : messages_of(here.stored(run).report.warnings)) text += warning;
  return text;
}

TEST_CASE("a number type that changed no entry is warned of, and passes no gate") {
  const Workspace here;
  const auto is_idle = [&](const std::string& policy, const std::string& length) {
    const std::string run = policy + length;
    const std::string table = here.succeed(kRun + "--model tiny --policies " + policy +
                                           " --lengths " + length + " --out " + run);
    const bool is_warned = table.find("never took effect") != std::string::npos;
    here.write("gate.json", R"({"max_memory_ratio": 1})");
    CHECK(here.run("gate " + run + " --config gate.json").code == (is_warned ? 3 : 0));
    return is_warned;
  };
  CHECK(is_idle("full:kv=bf16", "100"));
  CHECK(is_idle("full:kv=kivi2", "100"));  // Within its residual of 128 entries.
  CHECK_FALSE(is_idle("full:kv=kivi2", "300"));
  CHECK_FALSE(is_idle("full:kv=f16", "100"));
}

TEST_CASE("--precision stored is said to change nothing for f32 weights") {
  const Workspace here;
  std::filesystem::create_directory_symlink(fixture("models/gpt2"), here.path("f32"));
  here.write("p.json", R"({"context_ids": [1, 2, 3, 4, 5, 6], "question_ids": [3, 4]})");
  const std::string trace = "trace --model f32 --input p.json --threads 1 --device cpu";
  const Exit stored = here.run(trace + " --precision stored");
  CHECK(contains(stored.err, "--precision stored has no effect"));
  CHECK(stored.out == here.succeed(trace));
}

TEST_CASE("a run says which of the model's files an offline cache knew nothing of") {
  const Workspace here;
  const std::string commit(40, 'a');
  const std::string repo = "home/.cache/huggingface/hub/models--acme--tiny/";
  here.write(repo + "refs/main", commit);
  std::filesystem::create_directories(here.path(repo + "snapshots"));
  here.copy_model(repo + "snapshots/" + commit);
  here.write(repo + ".no_exist/" + commit + "/added_tokens.json", "");
  here.succeed(kRun + "--model acme/tiny --lengths 100 --out run");
  CHECK(contains(run_warnings(here, "run"), "chat_template.json"));
  CHECK(run_warnings(here, "run").find("added_tokens.json") == std::string::npos);
}

TEST_CASE("scored predictions keep what is known of their task") {
  const Workspace here;
  here.write("news.jsonl", R"({"input": "", "context": "It rained.", "answers": ["Rain."]})");
  here.write("p.jsonl",
             here.succeed("probes --model tiny --tasks multi_news:file=news.jsonl:prompts=ours"));
  here.write("mine.jsonl",
             R"({"id": "multi_news:file=news.jsonl:prompts=ours/0", "prediction": "Rain."})");
  const std::string table = here.succeed("score p.jsonl --predictions full=mine.jsonl --out run");
  CHECK(contains(table, "the data has 1 items, the official split 200"));
  CHECK(contains(table, "wording is kvstress's"));
}

}  // namespace
}  // namespace kvstress::test
