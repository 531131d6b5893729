// Ties, Scissorhands' state and sliding windows, as the commands show them.
#include <fmt/core.h>

#include "common/json.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

void make_windowed_model(const Workspace& here) {
  here.copy_model("windowed");
  here.replace("windowed/config.json", R"("model_type": "llama")",
               R"("model_type": "mistral", "sliding_window": 96)");
  here.replace("windowed/config.json", "LlamaForCausalLM", "MistralForCausalLM");
}

TEST_CASE("a cell gives the share of its evictions that ties decided, and a large one is noted") {
  const Workspace here;
  const std::string table = here.succeed(
      "run --model tiny --tasks passkey --lengths 200 --samples 3 --budgets 50%,100% --policies "
      "window,scissorhands:history=2 --out run");
  const StoredRun run = here.stored("run");
  for (const Cell& cell : run.report.cells) {
    INFO(cell.key.name());
    double ties = 0;
    double evicted = 0;
    for (const SampleRecord& record : run.records) {
      if (record.cell != cell.key) continue;
      CHECK(record.evicted_by_ties.has_value() == cell.key.budget.has_value());
      ties += static_cast<double>(record.evicted_by_ties.value_or(0));
      evicted += static_cast<double>(*record.evicted);
    }
    CHECK(cell.tie_share == (evicted > 0 ? std::optional(ties / evicted) : std::nullopt));
    const bool has_ties = cell.key.budget == "50%" && cell.key.policy != "window";
    CHECK((ties > 0) == has_ties);
    CHECK(std::ranges::count(cell.warnings, WarningCode::kTies, &CellWarning::code) ==
          int{has_ties});
    if (!has_ties) continue;
    CHECK(contains(table, fmt::format("ties decided {:.0f}%", 100 * ties / evicted)));
    CHECK(contains(here.succeed("report run --format csv"), fmt::format(",{},", ties / evicted)));
  }
}

TEST_CASE("memory sizes the votes and the windows that a run measures") {
  const Workspace here;
  make_windowed_model(here);
  std::string text;
  for (int word = 0; word < 300; ++word) text += fmt::format("word {} ", word * word);
  here.write("text.txt", text);
  for (const std::string model : {"tiny", "windowed"}) {
    const std::string cells = " --policies scissorhands,h2o --budgets 40t,120t --model " + model;
    here.succeed("run --tasks perplexity:file=text.txt --lengths 256 --samples 1 --out run-" +
                 fmt::format("{}{}", model, cells));
    const StoredRun run = here.stored("run-" + model);
    // Perplexity does not feed its last token.
    const Json sized = parse_json(here.succeed("memory --json --lengths 255" + cells), "memory");
    REQUIRE(sized["caches"].size() == run.report.cells.size());
    for (const Cell& cell : run.report.cells) {
      const auto row =
          std::find_if(sized["caches"].begin(), sized["caches"].end(), [&](const Json& one) {
            return one["policy"] == cell.key.policy &&
                   (!cell.key.budget || one["budget"] == *cell.key.budget);
          });
      INFO(model, " ", cell.key.name());
      const Json& sequence = (*row)["sequence"];
      CHECK(sequence["peak_bytes"] == cell.cache->use.peak_bytes);
      CHECK(sequence["policy_bytes"] == cell.cache->use.policy_bytes);
    }
    CHECK(sized["caches"][0]["sequence"]["entries"] == (model == "tiny" ? 255 : 96));
  }
}

TEST_CASE("a needle behind every layer's window is nobody's loss") {
  const Workspace here;
  make_windowed_model(here);
  const std::string run =
      "run --model windowed --lengths 400 --samples 1 --policies h2o --budgets 50t";
  here.succeed(run + " --tasks passkey:depth=0 --out early");
  for (const SampleRecord& record : here.stored("early").records) CHECK(!record.needle_survival);
  CHECK(contains(here.refuse("explain early --policy h2o --sample 0"), "sliding window"));
}

}  // namespace
}  // namespace kvstress::test
