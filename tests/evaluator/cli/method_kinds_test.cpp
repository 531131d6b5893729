// Methods that rewrite, select or encode, through the whole program. Reading less must never pass
// for holding less.
#include <doctest/doctest.h>

#include "common/json.h"
#include "evaluator/gate/evidence.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

const std::string kRunOfKinds =
    "run --model tiny --threads 1 --chat off --lengths 400 --samples 2 --out a ";

TEST_CASE("a selector reads less and holds more than full, in every table, plot and rule") {
  const Workspace here;
  const std::string table = here.succeed(
      kRunOfKinds + "--policies quest:dense=0,h2o --budgets 10%,100%,16KiB --regimes decoding");
  const StoredRun run = here.stored("a");
  const auto cell_of = [&](const char* policy, const char* budget) -> const Cell& {
    return *run.report.find_cell({"uuid", 400, policy, budget, Regime::kDecoding});
  };
  const Cell& quest = cell_of("quest:dense=0", "10%");
  const CacheUse& full = run.report.cells[0].cache.value().use;
  CHECK(full.read_bytes == full.mean_bytes);
  CHECK(quest.cache.value().use.read_bytes.value() < 0.3 * full.mean_bytes);
  CHECK(quest.cache->ratio_to_full.value() > 1);
  CHECK_FALSE(quest.has_warning(WarningCode::kNothingEvicted));
  CHECK(cell_of("quest:dense=0", "100%").has_warning(WarningCode::kNothingEvicted));
  CHECK(contains(run.report.not_applicable.at(0).reason, "no budget in bytes"));
  CHECK(contains(table, "saves no memory"));
  CHECK(contains(table, "a token"));
  CHECK(contains(here.succeed("report a --format csv"), ",read_bytes"));
  CHECK(contains(here.succeed("report a --format html"), "entries read; all are held"));
  CHECK(Schema("report").faults(here.read("a/report.json")) == "");
  for (const std::string& line : lines_of(here.records("a")))
    CHECK(Schema("samples").faults(line) == "");
  for (const SampleRecord& record : run.records) {
    const bool is_idle = record.cell.budget == "100%";
    CHECK(idle_cache(record).has_value() == is_idle);
    if (is_idle && record.skipped) CHECK(idle_cache(record) == Idle::kNothingSkipped);
  }
  here.write("limits.json",
             R"({"rules": [{"policy": "quest:dense=0", "budget": "10%", "max_memory_ratio": 1}]})");
  const Exit gate = here.run("gate a --config limits.json");
  CHECK(gate.code == 1);
  CHECK(contains(gate.out, "share of `full`'s memory"));
}

TEST_CASE("memory sizes selectors and encoders as they are measured") {
  const Workspace here;
  const Json sizing = parse_json(
      here.succeed("memory --model tiny --json --lengths 320 --policies quest:dense=1,think "
                   "--budgets 50% --regimes after-question"),
      "memory");
  const auto bytes = [&](int row, const char* key) {
    return sizing["caches"].at(row)["sequence"][key].get<int>();
  };
  // Two layers of two heads, with 8 channels in 16 bits.
  CHECK(bytes(0, "held_bytes") == 4 * 320 * 32);
  CHECK(bytes(1, "held_bytes") == bytes(0, "held_bytes"));
  CHECK(bytes(1, "policy_bytes") == 2 * 20 * 32);
  CHECK(bytes(2, "held_bytes") == 4 * (320 * 24 + 4 * 2));
}

TEST_CASE("explain says whether the needle was read, and what it was merged into") {
  const Workspace here;
  here.succeed(kRunOfKinds +
               "--tasks passkey:depth=0.2 --policies quest:dense=1:page=8,cam:draw=half:spread=3,"
               "think --budgets 40% --regimes streaming,before-question");
  const auto explain = [&](const std::string& words) {
    const std::string text = here.succeed("explain a --json --sample 0 --policy " + words);
    CHECK(Schema("explanation").faults(text) == "");
    const Json found = parse_json(text, "explain");
    CHECK(found["replay"]["identical"] == true);
    return Json(found);
  };
  const Json quest = explain("quest:dense=1:page=8 --regime before-question");
  CHECK(quest["cell"]["needle_survival"] == 1);
  CHECK(quest["cell"]["read"] < 1);
  CHECK(quest["protected"]["read"] == 1);
  CHECK(quest["reads"]["by_head"][0] == Json::array({1, 1, 1, 1}));
  CHECK(quest["reads"]["by_token"].size() ==
        quest["reply_end"].get<size_t>() - quest["reply_start"].get<size_t>());

  // A window evicts the oldest, so an entry goes into the three that follow it.
  const Json cam = explain("cam:draw=half:spread=3");
  CHECK(cam["merges"]["share"] > 0);
  std::vector<int> answer;
  for (const Json& token : cam["needle"]) {
    if (token["answer"] == true) answer.push_back(token["position"]);
  }
  for (const Json& target : cam["merges"]["targets"]) {
    CHECK(target["position"] > answer.front());
    CHECK(target["position"] <= answer.back() + 3);
  }
  CHECK(explain("think")["protected"].is_null());
  const std::string page = here.succeed("report a/findings --format html");
  CHECK(contains(page, "dark: skipped"));
  CHECK(contains(page, "What the answer was merged into"));
}

}  // namespace
}  // namespace kvstress::test
