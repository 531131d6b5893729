// What `analyze` measures on the CUDA back end, under the shim, against the CPU.
#include <cmath>

#include "evaluator/tools/analyze/measures.h"
#include "kernels/backend.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

std::vector<double> measure_all(std::unique_ptr<Backend> backend) {
  const ModelConfig config = tiny_config(2);
  Engine engine(config, tiny_weights(config), std::move(backend));
  const std::vector<int> ids = random_prompt(25, 0, 0, 1).script.context();
  std::vector<double> numbers;
  const auto add = [&](const std::vector<float>& more) {
    numbers.insert(numbers.end(), more.begin(), more.end());
  };

  const FullPass reading = read_in_full(engine, ids, {true, true, {{0, {}, 9}, {1, 4, 24}}});
  for (const MapRow& row : reading.maps) add(row.attention);
  for (const LayerActivations& layer : reading.layers) {
    numbers.insert(numbers.end(), {layer.mlp.cosine, layer.mlp.input_length, layer.mlp.mlp_length});
    for (const PivotTally& head : layer.query_heads) {
      const PivotalSets sets = head.sets(PivotThreshold::kPosition);
      for (const int size : {sets.early, sets.late, sets.both}) numbers.push_back(size);
    }
  }

  const Prompt prompt = passage_prompt(ids, {}, "passage");
  for (const Regime regime : {Regime::kStreaming, Regime::kBeforeQuestion}) {
    const Compression h2o = cell("h2o", "8t", regime);
    const BranchPlan plan = plan_passage(config, h2o, prompt);
    const PolicyErrors errors = measure_policy_errors(engine, prompt, {&plan, 1}).at(0);
    for (const std::vector<float>& values : {errors.total[1], errors.own[1], errors.divergence})
      add(values);
  }
  return numbers;
}

TEST_CASE("the analyses are the CPU's") {
  const std::vector<double> expected = measure_all(make_cpu_backend({.threads = 1}));
  const std::vector<double> found = measure_all(make_cuda_backend({.all_f32 = true}));
  REQUIRE(found.size() == expected.size());
  for (size_t i = 0; i < found.size(); ++i) CHECK(std::abs(found[i] - expected[i]) < 1e-4);
}

}  // namespace
}  // namespace kvstress::test
