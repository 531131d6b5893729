// Budgets in bytes.
#include <doctest/doctest.h>

#include "tests/evaluator/cli/program.h"
#include "tests/reports/made_up_run.h"

namespace kvstress::test {
namespace {

TEST_CASE("a budget in bytes holds, as measured, and a little more would not") {
  const Workspace here;
  const std::string sweep =
      "run --model tiny --threads 1 --lengths 400 --samples 1 --tasks "
      "uuid,multi_turn:turns=2:keys=2 "
      "--regimes streaming,before-question,decoding --policies "
      "h2o,h2o:kv=int4,scissorhands:history=40,"
      "snapkv:recent=8:positions=slots,keydiff:kv=int4:kv-from=answer,pyramidkv:recent=8 ";
  here.succeed(sweep + "--budgets 48KiB --out sized");
  const StoredRun run = here.stored("sized");
  std::map<std::string, double> entries;
  for (const Cell& cell : run.report.cells) {
    if (!cell.key.budget) continue;
    INFO(cell.key.name());
    CHECK(cell.cache.value().shown_bytes <= 48 * 1024);
    if (cell.evicted > 0 && cell.key.task == "uuid")
      CHECK(cell.cache->shown_bytes > 0.88 * 48 * 1024);
    if (cell.key.regime == Regime::kStreaming)
      entries[cell.key.policy] = *cell.median_budget_entries;
  }
  CHECK(entries.at("h2o:kv=int4") > entries.at("h2o"));

  here.succeed(fmt::format(
      "run --model tiny --lengths 400 --samples 1 --policies h2o --budgets {}t --out more",
      entries.at("h2o") + 1));
  CHECK(here.stored("more").report.cells.at(1).cache.value().shown_bytes > 48 * 1024);
}

TEST_CASE("bytes that hold no entry are not applicable, and a size needs its B") {
  const Workspace here;
  const std::string run =
      "run --model tiny --lengths 400 --samples 1 --policies h2o --out run --budgets ";
  CHECK(contains(here.refuse(run + "4k"), "16MiB (memory)"));
  CHECK(contains(here.refuse(run + "0MiB"), "a budget in bytes must be"));
  here.succeed(run + "1KiB");
  CHECK(contains(here.stored("run").report.not_applicable.at(0).reason, "not one entry fits"));
  CHECK(Budget("1MiB").rank() == Budget("1024 kb").rank());
}

}  // namespace
}  // namespace kvstress::test
