#include "common/text.h"
#include "reports/tables/sections.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

void add_cell(Report& report, const std::string& task, int length, const std::string& policy,
              double score) {
  CellKey key = test::uuid_cell(policy);
  key.task = task;
  key.length = length;
  report.cells.push_back({.key = key, .n = 20, .metrics = {{"contains", 20, {score, 0, 1}}}});
  add_new(report.tasks, {.name = task, .is_probe = true, .metrics = {{"contains"}}});
}

std::vector<Table> length_tables(const Report& report) {
  StoredRun run{.report = report};
  conclude(run);
  return effective_length_tables(run);
}

std::string row_text(const TableRow& row) {
  std::vector<std::string> texts;
  texts.reserve(row.entries.size());
  for (const TableEntry& entry : row.entries) texts.push_back(entry.text + entry.marks);
  return join(texts, "|");
}

TEST_CASE("the effective length follows RULER's threshold and the relative rule") {
  Report report;
  const auto add_means = [&](const std::string& policy, const std::vector<double>& means) {
    for (size_t i = 0; i < means.size(); ++i) {
      add_cell(report, "vt", 1024 << i, policy, means[i] + 0.05);
      add_cell(report, "qa_1:questions=a.json", 1024 << i, policy, means[i] - 0.05);
    }
  };
  // The relative bar is 0.85 * 0.9 = 0.765.
  add_means("full", {0.9, 0.856, 0.765});
  add_means("h2o", {0.5, 0.8, 0.1});
  add_means("tova", {0.1, 0.1});
  add_cell(report, "vt", 4096, "tova", 1);
  add_cell(report, "vt:control=absent", 1024, "full", 0);
  add_cell(report, "uuid", 1024, "full", 0);

  const std::vector<Table> tables = length_tables(report);
  REQUIRE(tables.size() == 1);
  CHECK(test::contains(tables[0].title, "2 of its 13 tasks"));
  CHECK(row_text(tables[0].rows.at(0)) == "full|90.0|85.6|76.5|84.0|1024|>= 4096");
  CHECK(row_text(tables[0].rows.at(1)) == "h2o 20%|50.0|80.0|10.0|46.7|< 1024|2048a");
  CHECK(row_text(tables[0].rows.at(2)) == "tova 20%|10.0|10.0|n/a|n/a|< 1024|< 1024");
}

TEST_CASE("the relative rule takes its bar from a method's own full") {
  Report report;
  for (const int length : {1024, 2048}) {
    add_cell(report, "vt", length, "full", 1);
    for (const char* policy : {"full@theirs", "ada"}) {
      add_cell(report, "vt", length, policy, 0.5);
      report.cells.back().reference = "full@theirs";
    }
  }
  CHECK(row_text(length_tables(report).at(0).rows.at(2)) ==
        "ada 20%|50.0|50.0|50.0|< 1024|>= 2048");
}

}  // namespace
}  // namespace kvstress
