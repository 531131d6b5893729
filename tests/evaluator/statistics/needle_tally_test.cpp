// A cell's failures, sorted by what became of the needle, and how reports show them.
#include "records/run_files.h"
#include "reports/formats.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/reports/schema_check.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

struct Case {
  double of_full;
  double score;
  std::optional<NeedleSurvival> survival;
};

StoredRun run_of(const std::vector<Case>& cases) {
  std::vector<double> full;
  std::vector<double> own;
  for (const Case& one : cases) {
    full.push_back(one.of_full);
    own.push_back(one.score);
  }
  return MadeUpRun()
      .add(uuid_cell("full"), full)
      .add(uuid_cell("h2o"), own)
      .change("h2o",
              [&](SampleRecord& record) { record.needle_survival = cases[record.sample].survival; })
      .done();
}

const std::vector<Case> kEveryKind = {
    {1, 1, NeedleSurvival{0.25, 0.25, 0.5, 0.5}},    // Right all the same.
    {0, 1, NeedleSurvival{0.75, 0.75, 0.5, 0.5}},    // Gained.
    {0, 0, NeedleSurvival{0, 0, 0, 0}},              // Full too, though it was evicted.
    {0.5, 0.5, NeedleSurvival{}},                    // Full too.
    {1, 0, NeedleSurvival{0, 0, 0, 0}},              // Evicted.
    {0.75, 0.5, NeedleSurvival{0.75, 0, 0.8, 0.8}},  // One of four needles was evicted.
    {1, 0, NeedleSurvival{0.5, 0.5, 0.5, 0.5}},      // Partly: exactly half.
    {1, 0, NeedleSurvival{1, 1, 0.9, 0.9}},          // Partly: its sentence lost some.
    {1, 0, NeedleSurvival{1, 1, 1, 0.5}},            // Partly: it went during the reply.
    {1, 0, NeedleSurvival{}},                        // Kept.
    {1, 0, std::nullopt},                            // Unknown.
};

TEST_CASE("each failure is counted once, by what the cache held") {
  const Cell cell = run_of(kEveryKind).report.cells.at(1);
  CHECK(cell.failures == CellFailures{2, 2, 3, 1, 1});
  CHECK(cell.failures->total() - cell.failures->also_uncompressed == cell.metrics[0].vs_full->lost);
  CHECK(cell.survival == CellSurvival{10, 6.25 / 10, 0.5, 4.25 / 6});
}

TEST_CASE("without full or without survival, a failure's kind is unknown") {
  const StoredRun alone = MadeUpRun()
                              .add(uuid_cell("h2o"), {0, 1})
                              .change("h2o", [](SampleRecord& r) { r.needle_survival.emplace(); })
                              .done();
  CHECK(alone.report.cells[0].failures == CellFailures{.unknown = 1});
  const StoredRun predicted = MadeUpRun::with_flips(5, 2, 1).done();
  CHECK(predicted.report.cells[1].failures == CellFailures{.unknown = 2});
  CHECK_FALSE(predicted.report.cells[1].survival);
  CHECK(terminal_text(table_sections({&predicted, 1}, {})).find("survival") == std::string::npos);
}

TEST_CASE("survival reads back exactly, fits the schemas, and must be a share") {
  const StoredRun run = run_of(kEveryKind);
  CHECK(parse_report(report_to_json(run.report), "r").cells == run.report.cells);
  const Json cell = parse_json(report_to_json(run.report), "r")["cells"][1];
  CHECK(cell["failures"]["total"] == 9);
  const Schema schema("samples");
  for (const SampleRecord& record : run.records) {
    CHECK(parse_record(record_to_json(record), "s", 1) == record);
    CHECK(schema.faults(record_to_json(record)) == "");
  }
  SampleRecord wrong = run.records[0];
  wrong.needle_survival = NeedleSurvival{.statement = 1.5};
  CHECK(contains(error_of([&] { parse_record(record_to_json(wrong), "s", 1); }),
                 "needle_detail.statement should lie in 0..1"));
}

TEST_CASE("every format shows the kinds of failure, and people's formats state the rule") {
  const StoredRun run = run_of(kEveryKind);
  const auto text_of = [&](std::string_view format) {
    return find_report_format(format).write({&run, 1}, {.legend = true});
  };
  for (const char* format : {"table", "markdown", "latex", "svg", "html"}) {
    INFO(format);
    CHECK(contains(text_of(format), "62.5"));
    CHECK(contains(text_of(format), "Where full scored no"));
  }
  CHECK(contains(text_of("html"), "needle partly evicted, with 50.0% of the answer held"));
  CHECK(contains(text_of("csv"), ",0.625,0.5,0.7083333333333334,9,2,2,3,1,1,"));
  // The sorting is of the main metric alone.
  CHECK(contains(text_of("csv"), ",0.625,,,,,,,,,"));
}

TEST_CASE("only all and none of the entries read as 100 and 0") {
  CHECK(show_share(1) == "100.0");
  CHECK(show_share(0.99999) == "99.9");
  CHECK(show_share(0.00001) == "0.1");
  CHECK(show_share(0) == "0.0");
}

}  // namespace
}  // namespace kvstress::test
