// Probes of several turns, and the figures on generation, through the whole program.
#include "records/json_field.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("a conversation is one record, and at 100% it is full's") {
  const Workspace here;
  here.succeed(
      "run --model tiny --lengths 700 --samples 2 --policies h2o --budgets 100%,20% --out a "
      "--regimes streaming,after-question "
      "--tasks multi_turn:keys=3:turns=3:mode=turns+requests,late_recall:gap=40:mode=free");
  const StoredRun run = here.stored("a");
  CHECK(run.report.not_applicable.size() == 4);
  CHECK(run.report.cells.size() == 5 + 3 + 3);
  for (const Cell& cell : run.report.cells) {
    INFO(cell.key.name());
    CHECK(cell.n == 2);
    REQUIRE(cell.generation);
    if (cell.key.is_full()) continue;
    CHECK((cell.evicted == 0) == (cell.key.budget == "100%"));
    CHECK((cell.generation->vs_full->diverged_share == 0) == (cell.key.budget == "100%"));
  }
  for (const SampleRecord& record : run.records) {
    const bool has_gap = record.cell.task.starts_with("late_recall");
    CHECK(record.expected.size() == (has_gap ? 1 : 3));
    CHECK(record.find_score(has_gap ? "rehearsed" : "exact_match@turn_3") != nullptr);
    if (has_gap) CHECK(record.output_ids.size() > 40);
  }
  CHECK(here.succeed("report a").find("how generation changed") == std::string::npos);
  CHECK(contains(here.succeed("report a --generation"), "how generation changed"));
}

TEST_CASE("the adversarial probes can be answered by another program") {
  const Workspace here;
  const std::string probes = here.succeed(
      "probes --model tiny --tasks adversarial,latent,multi_turn:keys=4 --lengths 900 --samples 2");
  std::string predictions;
  for (const std::string& line : lines_of(probes)) {
    const JsonField probe = JsonField::parse(line, "probes");
    predictions += R"({"id": ")" + probe["id"].text() + R"(", "prediction": ")" +
                   probe["answer"].items().at(0).text() + "\"}\n";
  }
  here.write("probes.jsonl", probes);
  here.write("right.jsonl", predictions);
  here.succeed("score probes.jsonl --predictions full=right.jsonl --out a");
  const Report report = here.stored("a").report;
  CHECK(report.cells.size() >= 8);
  for (const Cell& cell : report.cells) {
    INFO(cell.key.name());
    CHECK(cell.metrics.at(0).score.value == 1);
    CHECK_FALSE(cell.generation);
  }
  CHECK(contains(here.refuse("probes --model tiny --tasks uuid,late_recall:mode=free"),
                 "mode=forced"));
}

}  // namespace
}  // namespace kvstress::test
