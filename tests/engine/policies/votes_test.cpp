// Scissorhands' two ways of voting, and ties. Their values are held to NumPy in parity_test.cpp.
#include "engine/sweep/prompt.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

constexpr int kHeads = 2 * 2;  // Layers × KV heads.

struct BothWays {
  Outcome online;
  Outcome recomputed;

  bool agree() const {
    return online.kept == recomputed.kept && online.logprobs == recomputed.logprobs &&
           online.evicted_by_ties == recomputed.evicted_by_ties;
  }
};

BothWays run_both(Engine& engine, const std::string& spec, const std::string& budget, Regime regime,
                  const Prompt& prompt, const Inspection* inspection = nullptr) {
  std::vector cells = {cell(spec, budget, regime),
                       cell(spec + ":votes=recomputed", budget, regime)};
  for (Compression& one : cells) one.inspection = inspection;
  const std::vector<Outcome> outcomes = run_cells(engine, cells, prompt);
  return {outcomes[0], outcomes[1]};
}

}  // namespace

TEST_CASE("online and recomputed votes agree in a single cut, and with evictions far apart") {
  Engine engine = tiny_engine(tiny_config(2));
  Rng rng(20);
  for (int trial = 0; trial < 24; ++trial) {
    const int history = rng.between(1, 20);
    const std::string keys =
        ":recent=2:history=" + std::to_string(history) +
        std::array{"", ":threshold=held", ":count=low:kv=bf16", ":ties=random"}[trial % 4];
    const std::string spec =
        (trial % 3 == 0 ? "criticalkv:base=scissorhands" : "scissorhands") + keys;
    const Prompt prompt = random_prompt(rng.between(60, 300), 5, 6, trial);
    INFO(spec);
    for (const Regime regime : {Regime::kBeforeQuestion, Regime::kAfterQuestion})
      CHECK(run_both(engine, spec, "30%", regime, prompt).agree());
    const std::string drop = ":drop=" + std::to_string(history + trial % 2);
    const BothWays streamed = run_both(engine, spec + drop, "40t", Regime::kStreaming, prompt);
    CHECK(streamed.online.evicted > 0);
    CHECK(streamed.agree());
  }
  CHECK_FALSE(run_both(engine, "scissorhands:drop=5", "40t", Regime::kStreaming,
                       random_prompt(200, 5, 6, 1))
                  .agree());
}

TEST_CASE("online votes take two bytes an entry for each eviction whose history has begun") {
  Engine engine = tiny_engine(tiny_config(2));
  const Prompt prompt = random_prompt(600, 5, 6, 1);
  const auto state = [&](const char* spec, const char* budget, Regime regime = Regime::kStreaming) {
    return run_cells(engine, {cell(spec, budget, regime)}, prompt)[0].policy_bytes;
  };
  // Evictions come after 101, 151, ... and 601 tokens, in heads that hold 101.
  CHECK(state("scissorhands", "100t") == kHeads * 101 * 2 * 8);
  CHECK(state("scissorhands:history=50", "100t") == kHeads * 101 * 2 * 1);
  CHECK(state("scissorhands:history=51", "100t") == kHeads * 101 * 2 * 2);
  CHECK(state("scissorhands:history=1000000", "100t") == kHeads * 101 * 2 * 11);
  CHECK(state("scissorhands", "100%") == 0);
  CHECK(state("scissorhands", "100t", Regime::kBeforeQuestion) == kHeads * 600 * 2);
  CHECK(state("scissorhands:votes=recomputed", "100t") == 2 * 400 * 6 * 10 * 4);
}

TEST_CASE("a history that could overflow a counter is refused") {
  const ModelConfig config = tiny_config(2);
  const Policy policy("scissorhands:history=70000");
  CHECK(schedule_cut(config, policy, 65535).size() == 2);
  CHECK(contains(error_of([&] { schedule_cut(config, policy, 65536); }), "votes=recomputed"));
}

TEST_CASE("votes are there for the evictions that pinned entries bring forward") {
  Engine engine = tiny_engine(tiny_config(2));
  const Inspection pinning{.pinned = {{3, 25}}};
  const BothWays both = run_both(engine, "scissorhands:history=3:recent=2", "40t",
                                 Regime::kStreaming, random_prompt(120, 5, 6, 1), &pinning);
  CHECK(both.agree());
  CHECK(std::ranges::count_if(both.online.kept[1][1], [](int at) { return at >= 3 && at < 25; }) ==
        22);
}

TEST_CASE("random ties follow the sample's seed, and leave other evictions alone") {
  Engine engine = tiny_engine(tiny_config(2));
  Prompt prompt = random_prompt(200, 5, 1, 1);
  const auto run = [&](const std::string& spec) {
    return run_cells(engine, {cell(spec, "50t", Regime::kStreaming)}, prompt)[0];
  };
  const Outcome first = run("scissorhands:history=2:ties=random");
  CHECK(first.evicted_by_ties > 0);
  CHECK(first.kept == run("scissorhands:history=2:ties=random").kept);
  CHECK(first.kept != run("scissorhands:history=2").kept);
  ++prompt.metadata.random_seed;
  CHECK(first.kept != run("scissorhands:history=2:ties=random").kept);

  for (const std::string ties : {":ties=newer", ":ties=random"}) {
    CHECK(run("tova" + ties).kept == run("tova").kept);
    CHECK(run("window" + ties).evicted_by_ties == 0);
  }
}

}  // namespace kvstress::test
