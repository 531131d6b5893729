// The golden file comes from scripts/golden/kvpress_parity.py.
#include <cmath>

#include "common/json.h"
#include "evaluator/sweep/sweep.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

void check_cell(Engine& engine, const Json& example, const Json& cell) {
  const std::string policy = cell["policy"];
  const std::string budget = cell["budget"];
  INFO(engine.backend().device(), " ", example["model"].dump(), " ", policy, " ", budget);
  const auto logprobs = cell["logprobs"].get<std::vector<double>>();
  const Prompt prompt{.context = example["context_ids"].get<std::vector<int>>(),
                      .question = example["question_ids"].get<std::vector<int>>(),
                      .max_new_tokens = static_cast<int>(logprobs.size()),
                      .cells = {0}};
  const Compression compression{std::make_shared<Policy>(policy), Budget(budget),
                                Regime::kBeforeQuestion};
  Outcome outcome = Sweep(engine, {compression}, {.list_kept = true}).run_one(prompt).at(0);

  for (auto& layer : outcome.kept) {
    for (std::vector<int>& head : layer) {
      std::erase_if(head, [&](size_t position) { return position >= prompt.context.size(); });
    }
  }
  CHECK(Json(outcome.kept).dump() == cell["kept"].dump());
  CHECK(Json(outcome.output_ids).dump() == cell["output_ids"].dump());
  for (size_t i = 0; i < logprobs.size(); ++i) {
    CHECK(std::abs(outcome.logprobs.at(i) - logprobs[i]) <= 1e-4);
  }
}

TEST_CASE("policies keep what kvpress keeps before the question, and then say the same") {
  const Json golden = read_json_file(test::fixture("kvpress/parity.json"));
  REQUIRE_FALSE(golden["cases"].empty());
  for (const Json& example : golden["cases"]) {
    const auto folder = test::fixture("models") / example["model"].get<std::string>();
    const ModelConfig config = load_model_config(folder);
    const ModelWeights weights = open_model_weights(folder, config);
    Engine reference(config, weights, make_reference_backend());
    Engine cpu(config, weights, make_cpu_backend({.threads = 1}));
    for (const Json& cell : example["cells"]) {
      check_cell(reference, example, cell);
      check_cell(cpu, example, cell);
    }
  }
}

}  // namespace
}  // namespace kvstress
