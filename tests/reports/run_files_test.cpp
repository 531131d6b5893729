#include <bit>
#include <cmath>

#include "common/json.h"
#include "common/rng.h"
#include "records/json_field.h"
#include "records/run_files.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

std::string lines_of_records(const StoredRun& run, const std::string& line_end = "\n") {
  std::string text;
  for (const SampleRecord& record : run.records) text += record_to_json(record) + line_end;
  return text;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(contains(text, from));
  return text.replace(text.find(from), from.size(), to);
}

TEST_CASE("a record comes back with every field and every bit") {
  SampleRecord record = MadeUpRun::with_flips(1, 0, 0).run.records[1];
  record.item = 9;
  record.shots = {4, 2};
  record.hit_cap = record.protection_fills_budget = true;
  record.warnings = {"cut"};
  record.output = std::string("a\0\n\"\u4e2d", 7);
  Rng rng(1);
  for (int trial = 0; trial < 500; ++trial) {
    const auto any = std::bit_cast<double>(rng.next());
    record.loglikelihoods = {std::isfinite(any) ? any : 5e-324, -rng.fraction()};
    record.depth = rng.fraction();
    record.scores[0] = {"exact_match", rng.fraction(), 1 + rng.fraction()};
    record.cache->mean_bytes = 1e12 * rng.fraction();
    REQUIRE(parse_record(record_to_json(record), "samples.jsonl", 1) == record);
  }
  record.output = "\xff";
  CHECK(parse_record(record_to_json(record), "samples.jsonl", 1).output == "\uFFFD");
  record.loglikelihoods = {NAN};
  CHECK(contains(error_of([&] { record_to_json(record); }), "sample 0: a log-likelihood is nan"));
}

TEST_CASE("a report comes back whole, unbounded intervals too") {
  MadeUpRun made = MadeUpRun::with_flips(7, 2, 1);
  Report& report = made.run.report;
  report.tasks.push_back({.name = "wikitext",
                          .metrics = {{"word_perplexity", MetricKind::kPerplexity, false}},
                          .data_source = "file",
                          .data_digest = "ab",
                          .items = 1,
                          .official_items = 62,
                          .fewshot = 2,
                          .warnings = {{"careful"}, {"too long", 512}}});
  made.add({"wikitext", std::nullopt, "full"}, {-3.3})
      .add({"wikitext", std::nullopt, "mine"}, {-4});
  made.change("mine", [](SampleRecord& record) {
    record.cache.reset();
    record.evicted.reset();
  });
  made.change("h2o", [](SampleRecord& record) { record.depth = record.sample / 7.0; });
  report.config_json = R"({"seed":18446744073709551615,"tasks":["uuid"]})";
  report.shard = Shard{1, 3};
  report.mixed = true;
  report.warnings = {{"beyond the window"}, RunWarning::of_search()};
  report.not_applicable = {{uuid_cell("snapkv"), "it needs a question"}};
  const Report whole = made.done().report;
  const std::string text = report_to_json(whole);
  CHECK(parse_report(text, "report.json") == whole);

  const JsonField cell = JsonField::parse(text, "report.json")["cells"].items()[1];
  CHECK(cell["vs_full"]["lost"].count() == 2);
  CHECK(cell["metrics"]["exact_match"]["value"].number() == 5 / 7.0);
  CHECK(cell["cache"]["peak_bytes"].count() == 200);
}

TEST_CASE("an old record does not count if its answer may have come before the cut") {
  const auto presumed = [](Regime regime, const std::string& answer, int tokens, int budget) {
    SampleRecord record = MadeUpRun::with_flips(1, 0, 0).run.records[1];
    record.cell.regime = regime;
    record.expected = {answer};
    record.output_ids.assign(tokens, 7);
    record.budget_entries = budget;
    CHECK(parse_record(record_to_json(record), "new", 1) == record);
    Json old = parse_json(record_to_json(record), "old");
    old.erase("answered_before_compression");
    return parse_record(dump_json(old), "old", 1).answered_before_compression;
  };
  CHECK(presumed(Regime::kAfterQuestion, "B", 9, 100));
  CHECK(presumed(Regime::kAfterQuestion, "12345", 2, 100));
  CHECK(!presumed(Regime::kAfterQuestion, "12345", 7, 100));
  CHECK(!presumed(Regime::kBeforeQuestion, "B", 2, 100));
  // The prompt has 500 tokens.
  CHECK(!presumed(Regime::kStreaming, "B", 2, 498));
  CHECK(presumed(Regime::kStreaming, "B", 2, 499));
}

TEST_CASE("errors name the file, the line and the field") {
  StoredRun run = MadeUpRun::with_flips(1, 0, 0).done();
  run.report.config_json = "{}";
  const auto record_error = [&](const std::string& from, const std::string& to) {
    const std::string line = replaced(record_to_json(run.records[1]), from, to);
    return error_of([&] { parse_record(line, "samples.jsonl", 7); });
  };
  CHECK(record_error("\"contains\":1.0", "\"contains\":[]") ==
        "samples.jsonl, line 7: scores.contains should be a number, not []");
  CHECK(contains(record_error("\"sample\"", "\"index\""), "line 7: sample is missing"));
  CHECK(contains(record_error("\"sample\":0", "\"sample\":1e10"), "below 2^31"));
  CHECK(contains(record_error("20%", "20"), "line 7: budget is wrong: budget \"20\" has no unit"));
  CHECK(contains(record_error("\"output\"", "\"reply\""), "line 7: output is missing"));
  CHECK(contains(record_error("streaming", "stream"), "line 7: regime is wrong"));
  CHECK(contains(record_error("[7,8]", "[7,"), "line 7, column"));

  const auto report_error = [&](const std::string& from, const std::string& to) {
    const std::string text = replaced(report_to_json(run.report), from, to);
    return error_of([&] { parse_report(text, "report.json"); });
  };
  CHECK(
      contains(report_error("\"schema_version\": ", "\"schema_version\": 9"), "a newer kvstress"));
  CHECK(contains(report_error("schema_version", "version"), "not the report of a kvstress run"));
  CHECK(contains(report_error("\"low\"", "\"lo\""), "cells[0].metrics.exact_match.low is missing"));
  CHECK(contains(report_error("\"task\": \"uuid\"", "\"task\": \"x\""), "cells[0].task is wrong"));
}

TEST_CASE("a report that lists a task, a metric or a cell twice is refused") {
  const auto error_after = [](void (*repeat)(Report&)) {
    Report report = MadeUpRun::with_flips(1, 0, 0).done().report;
    repeat(report);
    return error_of([&] { parse_report(report_to_json(report), "report.json"); });
  };
  CHECK(contains(error_after([](Report& it) { it.tasks.push_back(probe_task("uuid")); }),
                 "tasks[1] repeats"));
  CHECK(contains(error_after([](Report& it) { it.tasks[0].metrics.push_back({"contains"}); }),
                 "tasks[0].metrics[2] repeats"));
  CHECK(contains(error_after([](Report& it) { it.cells[1] = it.cells[0]; }), "cells[1] repeats"));
}

TEST_CASE("a run is read as it was saved, and never with records missing") {
  const TempDir dir;
  StoredRun run = MadeUpRun::with_flips(3, 1, 0).done();
  const auto read = [&] { return read_run(dir.path(), WithRecords::kYes); };
  CHECK(contains(error_of(read), "holds no report.json"));
  dir.write("report.json", "\xEF\xBB\xBF" + report_to_json(run.report));
  CHECK(read_run(dir.path() / "report.json", WithRecords::kNo).report == run.report);
  CHECK(contains(error_of(read), "cannot read"));
  dir.write("samples.jsonl", "\xEF\xBB\xBF" + lines_of_records(run, "\r\n\r\n"));
  CHECK(read().records == run.records);

  const std::string lines = lines_of_records(run);
  dir.write("samples.jsonl", lines.substr(lines.find('\n') + 1));
  CHECK(contains(error_of(read), "has 2 records of uuid 512 full, but report.json counts 3"));
  dir.write("samples.jsonl", lines.substr(0, lines.size() - 9));
  CHECK(contains(error_of(read), "samples.jsonl, line 6"));
  run.report.finished = false;
  dir.write("report.json", report_to_json(run.report));
  CHECK(read().records.size() == 5);
}

}  // namespace
}  // namespace kvstress::test
