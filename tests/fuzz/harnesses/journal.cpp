// A stored run, report.json and samples.jsonl, through all that reads one: the report formats, the
// gate, and the index with which a run resumes or merges.
#include "common/json.h"
#include "common/text.h"
#include "evaluator/gate/conclude.h"
#include "evaluator/gate/gate.h"
#include "evaluator/run/run_writer.h"
#include "records/run_files.h"
#include "reports/formats.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/shown_text.h"

namespace kvstress::fuzz {
namespace {

namespace fs = std::filesystem;

// A plan may be large at no cost to the input, and its index would only slow the fuzzer.
constexpr int kMostSamplesIndexed = 1000;

void check_round_trips(const StoredRun& run) {
  for (const SampleRecord& record : run.records) {
    expect(parse_record(record_to_json(record), "", 1) == record, "a record reads back");
  }
  const std::string written = report_to_json(run.report);
  expect(report_to_json(parse_report(written, "")) == written, "a report reads back");
}

void check_format(const StoredRun& run, size_t choice) {
  const ReportFormat& format = all_report_formats()[choice % all_report_formats().size()];
  const bool everything = choice % 2 == 0;
  std::vector<StoredRun> runs(choice % 3 == 0 ? 2 : 1, run);
  conclude(runs[0]);
  const std::string text = format.write(runs, {.by_memory = everything, .generation = everything});
  check_shown_text(text, format.name);
  if (format.name == "lm-eval") expect(Json::accept(text), "lm-eval's format is JSON");
}

void check_gate(const StoredRun& run, size_t choice) {
  const GateResult result =
      judge(run, choice % 2 == 0 ? &run : nullptr, {.defaults = {.max_drop = 0.05}});
  expect(choice % 2 != 0 || result.verdict != Verdict::kFail, "no run fails against itself");
  expect(Json::accept(gate_json(result)), "the gate's result is JSON");
  expect(!find_invalid_utf8(gate_text(result) + gate_markdown(result) + gate_junit(result)),
         "the gate's result is UTF-8");
}

void check_resuming(const fs::path& folder) {
  const std::optional<Manifest> manifest = read_manifest(folder);
  if (!manifest) return;
  for (const PlannedSet& set : manifest->plan) {
    if (set.samples > kMostSamplesIndexed) return;
  }
  RecordIndex index(*manifest);
  index.add_journal(folder / kSamplesFile);
  expect(std::ssize(index.canonical_order()) == index.size(), "sorting keeps every record");
  Report report = to_report(*manifest);
  report.cells = index.cells();
  int64_t counted = 0;
  for (const Cell& cell : report.cells) counted += cell.n;
  expect(counted == index.size(), "the cells count every record");
  const std::string written = report_to_json(report);
  expect(accepts([&] { parse_report(written, ""); }), "a resumed run's report can be read");
}

bool run(const Files& files) {
  const fs::path folder = write_folder(files);
  // One use of the run for each input, as all together would be slow.
  const size_t choice = pack(files).size();
  if (choice % 11 < 2) return accepts([&] { check_resuming(folder); });
  return accepts([&] {
    const StoredRun stored = read_run(folder, WithRecords::kYes);
    if (choice % 11 < 3) return check_round_trips(stored);
    accepts([&] { choice % 11 < 5 ? check_gate(stored, choice) : check_format(stored, choice); });
  });
}

// Two samples of two cells, with a metric of this kind.
Files small_run(const StoredRun& whole, MetricKind kind, bool finished) {
  Manifest manifest = to_manifest(whole.report, "");
  PlannedSet& set = manifest.plan.at(0);
  set.cells = {set.cells.front(), set.cells.back()};
  set.samples = 2;
  const bool is_mean = kind == MetricKind::kBoundedMean;
  if (!is_mean) manifest.tasks[0].metrics = {{"loss", kind, false}, {"loss@0-255", kind, false}};
  std::vector<SampleRecord> records;
  std::string lines;
  for (SampleRecord record : whole.records) {
    if (record.sample >= 2 || (record.cell != set.cells[0] && record.cell != set.cells[1]))
      continue;
    record.output_ids.resize(3);
    const double loss = -3.5 - static_cast<double>(records.size());
    if (!is_mean) record.scores = {{"loss", loss, 4}, {"loss@0-255", loss, 2}};
    lines += record_to_json(record) + "\n";
    records.push_back(std::move(record));
  }
  Report report = to_report(manifest);
  report.cells = summarise(manifest.tasks, records);
  report.finished = finished;
  return {{"report.json", dump_json(Json::parse(report_to_json(report)))},
          {"samples.jsonl", lines}};
}

std::vector<Files> seeds() {
  const StoredRun whole = read_run(".ci/accuracy/baseline", WithRecords::kYes);
  std::vector<Files> all;
  for (const MetricKind kind : {MetricKind::kBoundedMean, MetricKind::kPerplexity,
                                MetricKind::kBitsPerByte, MetricKind::kRatio}) {
    Files seed = small_run(whole, kind, kind != MetricKind::kRatio);
    // Each length leads to another use of the run.
    for (int i = 0; i < 11; ++i) {
      seed["samples.jsonl"] += "\n";
      all.push_back(seed);
    }
  }
  return all;
}

}  // namespace

extern const Harness journal_harness = {run, seeds};

}  // namespace kvstress::fuzz
