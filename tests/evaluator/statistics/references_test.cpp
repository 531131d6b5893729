#include "records/references.h"
#include "records/run_files.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

void as_prediction(SampleRecord& record) {
  record.evicted.reset();
  record.output_ids.clear();
}

void as_answer_of_server(SampleRecord& record) {
  record.evicted.reset();
  record.from_server = true;
}

TEST_CASE("a cell is compared with the reference that its records name") {
  const Report report = MadeUpRun::with_outside_method().done().report;
  std::string order;
  for (const Cell& cell : report.cells) order += cell.key.policy + ">" + cell.reference + " ";
  CHECK(order == "full>full h2o>full full@theirs>full@theirs ada>full@theirs ");
  const Cell& ada = report.cells[3];
  CHECK(ada.metrics[0].vs_full->difference.value == -0.5);
  CHECK(ada.cache->ratio_to_full == 0.5);
  CHECK(ada.warnings.back().code == WarningCode::kOwnFull);
  CHECK(report.cells[2].is_reference());
  CHECK(report.cells[2].cache->ratio_to_full == 1);
  CHECK(!report.cells[2].metrics[0].vs_full);

  MadeUpRun torn = MadeUpRun::with_outside_method();
  torn.run.records.back().reference = "full";
  CHECK(contains(error_of([&] { torn.done(); }), "that of the cell's other samples full@theirs"));
}

// What format 1 stored of a merge: cells that all compare with `full`, whoever answered them.
StoredRun merged_by_format_1(const std::map<std::string, void (*)(SampleRecord&)>& runners,
                             const std::vector<std::string>& warnings = {}) {
  MadeUpRun made = MadeUpRun::with_flips(10, 3, 0);
  made.run.report.schema_version = 1;
  made.run.report.mixed = true;
  for (const std::string& text : warnings) made.run.report.warnings.push_back({text});
  StoredRun run = made.done();
  run.report.environment_json = R"({"device": "server", "mixed_with": [{"device": "server"}]})";
  for (const auto& [policy, change] : runners) made.change(policy, change);
  const std::vector<Cell> now = made.done().report.cells;
  for (size_t i = 0; i < now.size(); ++i) {
    Cell& cell = run.report.cells[i];
    cell.evicted = now[i].evicted;
    if (!now[i].generation) cell.generation.reset();
    for (const CellWarning& warning : now[i].warnings) {
      if (warning.code == WarningCode::kUnverified) cell.warnings.push_back(warning);
    }
  }
  const TempDir dir;
  std::string lines;
  for (const SampleRecord& record : made.run.records) lines += record_to_json(record) + '\n';
  dir.write(kSamplesFile, lines);
  dir.write(kReportFile, report_to_json(run.report));
  return read_run(dir.path(), WithRecords::kYes);
}

TEST_CASE("a cell whose own full a merge of format 1 dropped is compared with nothing") {
  const std::string dropped =
      "The merged runs disagree on uuid 512 full; the first one's records were kept.";
  const std::map<std::string, void (*)(SampleRecord&)> served = {{"full", as_answer_of_server},
                                                                 {"h2o", as_answer_of_server}};
  for (const StoredRun& run :
       {merged_by_format_1({{"h2o", as_prediction}}), merged_by_format_1({{"full", as_prediction}}),
        merged_by_format_1({{"h2o", as_answer_of_server}}),
        merged_by_format_1(served, {dropped})}) {
    const Cell& cell = run.report.cells.at(1);
    CHECK(run.report.find_cell(cell.reference_key()) == nullptr);
    CHECK(!cell.metrics[0].vs_full);
    CHECK(!cell.cache->ratio_to_full);
    CHECK(cell.metrics[0].score.value == 0.7);
    CHECK(summarise(run.report.tasks, run.records) == run.report.cells);
  }
  for (const StoredRun& sound : {merged_by_format_1({}, {dropped}), merged_by_format_1(served)}) {
    CHECK(sound.report.cells.at(1).metrics[0].vs_full->lost == 3);
    CHECK(summarise(sound.report.tasks, sound.records).at(1).metrics[0].vs_full->lost == 3);
  }
}

TEST_CASE("records alone show that a full is another runner's") {
  const Report report = MadeUpRun::with_flips(10, 3, 0).change("h2o", as_prediction).done().report;
  CHECK(report.cells.at(1).reference == kUnknownReference);
  CHECK(!report.cells[1].metrics[0].vs_full);
  CHECK(report.cells[1].warnings.back().code == WarningCode::kNoFull);
}

}  // namespace
}  // namespace kvstress::test
