#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

TEST_CASE(
    "a reply has the bits of full for exactly the tokens that are said to precede compression") {
  Engine engine = tiny_engine(tiny_config(2));
  const auto quantised = [](const char* spec) {
    return Compression{std::make_shared<Policy>(spec)};
  };
  // The prompt has 28 tokens, and the reply 10.
  const std::vector<std::pair<Compression, int>> expected = {
      {cell("knorm", "12t", Regime::kBeforeQuestion), 0},
      {cell("knorm", "12t", Regime::kAfterQuestion), 1},
      {cell("knorm", "26t", Regime::kStreaming), 0},
      {cell("knorm", "27t", Regime::kStreaming), 1},
      {cell("knorm", "31t", Regime::kStreaming), 5},
      {quantised("full:kv=int4"), 0},
      {quantised("full:kv=int4:kv-from=answer"), 1},
      {quantised("full:kv=kivi2:kv-group=16:kv-residual=16"), 1},
  };
  std::vector<Compression> cells = {full_cell()};
  for (const auto& [compression, tokens] : expected) cells.push_back(compression);
  const std::vector<Outcome> outcomes = run_cells(engine, cells, random_prompt(24, 4, 10, 1));
  CHECK(outcomes[0].before_compression == 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("cell ", i);
    const std::vector<float>& own = outcomes[i + 1].logprobs;
    const auto first_change = std::ranges::mismatch(own, outcomes[0].logprobs).in1;
    CHECK(outcomes[i + 1].before_compression == expected[i].second);
    CHECK(first_change - own.begin() == expected[i].second);
  }
}

}  // namespace
}  // namespace kvstress::test
