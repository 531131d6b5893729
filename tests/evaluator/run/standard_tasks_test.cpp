// The standard tasks through the compressed cache, on the tiny Llama.
#include <map>

#include "common/error.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("a budget of 2 entries changes even one-token choices, and one of 100% changes no bit") {
  const Workspace workspace;
  workspace.write("items.csv",
                  "question,right\nIs ice warm?,1\nIs snow white?,0\nCan fish swim?,0\n");
  // A letter is one token, and in a chat no space comes before a choice.
  workspace.write("task.json", R"({"data": "items.csv", "prompt": "{{question}} Say Y or N.",
                                   "choices": ["Y", "N"], "label": "right"})");
  workspace.succeed(
      "run --model tiny --tasks custom:file=task.json --chat on --budgets 2t,100% --threads 1 "
      "--policies scissorhands,h2o,streamingllm --regimes streaming,before-question --out run");

  const StoredRun run = workspace.stored("run");
  std::map<int, std::vector<double>> full;
  for (const SampleRecord& record : run.records) {
    if (!record.cell.budget) full[record.sample] = record.loglikelihoods;
  }
  REQUIRE(run.records.size() == 3 * 13);
  for (const SampleRecord& record : run.records) {
    INFO(record.cell.policy, " ", record.cell.budget.value_or(""), " sample ", record.sample);
    for (size_t choice = 0; choice < 2; ++choice) {
      const bool same = record.loglikelihoods.at(choice) == full.at(record.sample).at(choice);
      CHECK(same == (record.cell.budget != "2t"));
    }
  }
}

TEST_CASE("perplexity drifts from full's only after the first eviction") {
  const Workspace workspace;
  std::string text;
  for (int i = 0; i < 40; ++i) text += fmt::format("Line {} of it. ", i * i);
  workspace.write("book.txt", text.substr(0, 2 * 199));
  workspace.succeed(
      "run --model tiny --tasks perplexity:file=book.txt --lengths 200 --policies h2o "
      "--budgets 80t --threads 1 --out run");

  int compressed = 0;
  for (const SampleRecord& record : workspace.stored("run").records) {
    if (!record.cell.budget) continue;
    ++compressed;
    CHECK(record.find_score("kl_divergence@0-63")->value == 0);
    const Score* after = record.find_score("kl_divergence@after_eviction");
    REQUIRE(after != nullptr);
    CHECK(after->value > 0);
    CHECK(after->value == record.find_score("kl_divergence")->value);
    // The token at position 80 is the 81st. It attends before the eviction that it causes, and so
    // predicts position 81 from a whole cache.
    CHECK(after->weight == record.find_score("kl_divergence")->weight - 81);
    CHECK(record.find_score("full_perplexity@after_eviction")->value < 0);
  }
  CHECK(compressed == 2);
}

}  // namespace
}  // namespace kvstress::test
