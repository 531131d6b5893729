// `report --tables`, the table of budgets, and the plot against length.
#include "common/text.h"
#include "reports/escape.h"
#include "reports/tables/sections.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

CellKey at_length(CellKey key, int length) {
  key.length = length;
  return key;
}

// Of 10 samples, h2o loses 1 and 4 at length 512. At 1024, where full fails 2, it loses 5.
MadeUpRun two_lengths() {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(10, 10))
      .add(uuid_cell("h2o", "5x"), first_right(6, 10))
      .add(uuid_cell("h2o", "50%"), first_right(9, 10))
      .add(at_length(uuid_cell("full"), 1024), first_right(8, 10))
      .add(at_length(uuid_cell("h2o", "5x"), 1024), first_right(3, 10));
  return made;
}

std::vector<Table> tables_of(const MadeUpRun& made, const std::vector<std::string>& kinds) {
  return table_sections(std::vector{made.done()}, {.tables = kinds}).at(0).tables;
}

std::string grid_of(const Table& table) {
  std::string text;
  for (const TableColumn& column : table.columns) text += column.head.text + "|";
  for (const TableRow& row : table.rows) {
    text += "\n";
    for (const TableEntry& entry : row.entries) text += entry.text + "|";
  }
  return text;
}

TEST_CASE("the budgets of one policy have a row for each task, from mild to harsh") {
  const std::vector<Table> tables = tables_of(two_lengths(), {"budgets"});
  REQUIRE(tables.size() == 1);
  CHECK(grid_of(tables[0]) ==
        "task|full's score|50%|1/5|\n"
        "uuid at 512 tokens|100.0|-10.0|-40.0|\n"
        "uuid at 1024 tokens|80.0|-|-50.0|");
  CHECK(tables[0].rows[1].entries[0].detail == "exact_match (%), n = 10");
  CHECK(contains(markdown_text({TableSection{.tables = tables}}, ""),
                 "| uuid at 512 tokens<br>exact"));
  const Table scores = tables_of(two_lengths(), {"scores"})[1];
  CHECK(tables[0].rows[1].entries[3].detail == scores.rows[1].entries[4].detail);
}

TEST_CASE("the budgets of several policies stand under their task, with every warning") {
  MadeUpRun made = two_lengths();
  made.add({"uuid", 512, "tova", "5x", Regime::kAfterQuestion}, first_right(8, 10));
  made.change("tova", [](SampleRecord& record) { record.hit_cap = record.sample > 4; });
  const Table table = tables_of(made, {"budgets"}).at(0);
  CHECK(grid_of(table) ==
        "policy|50%|1/5|1/5|\nh2o|-10.0|-40.0|-|\ntova|-|-|-20.0|\nh2o|-|-50.0|-|");
  CHECK(table.columns[3].head.detail == "after-question");
  CHECK(
      contains(table.rows[2].heading, "1024 tokens: exact_match (%), n = 10; full scores 80.0 ["));
  CHECK(table.rows[1].entries[3].marks == "a(2)");
  CHECK(contains(table.notes.at(0).text, "the cap"));
}

TEST_CASE("the table of budgets leaves no cell unexplained") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(10, 10))
      .add(uuid_cell("full:kv=int4"), first_right(9, 10))
      .add(uuid_cell("h2o"), first_right(0, 2))
      .add({"uuid", 512, "kvzip", "20%", Regime::kBeforeQuestion}, first_right(10, 10));
  made.run.report.not_applicable = {{uuid_cell("kvzip"), "it cuts only once"}};
  const Table table = tables_of(made, {"budgets"}).at(0);
  CHECK(grid_of(table) ==
        "policy|no budget|20%|20%|\nfull:kv=int4|-10.0|-|-|\nh2o|-|-100.0|-|\nkvzip|-|n/a|0.0|");
  CHECK(table.rows[1].entries[2].detail.ends_with(" n=2"));
  CHECK(table.notes.back().text == "not applicable: it cuts only once");
}

TEST_CASE("any number of budgets fits a terminal, and each is shown once") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(10, 10));
  for (size_t budgets = 1; budgets <= 9; ++budgets) {
    made.add(uuid_cell("h2o", std::to_string(budgets) + "0%"), first_right(0, 10));
    size_t shown = 0;
    for (const Table& table : tables_of(made, {"budgets"})) shown += table.columns.size() - 2;
    CHECK(shown == budgets);
    const std::string text = write_terminal(std::vector{made.done()}, {.tables = {"budgets"}});
    for (const std::string& line : split(text, '\n')) CHECK(display_width(line) <= 100);
  }
}

TEST_CASE("only the chosen tables are shown, in the order given") {
  const std::vector<Table> tables = tables_of(two_lengths(), {"tasks", "generation"});
  REQUIRE(tables.size() == 3);
  CHECK(tables[0].title.starts_with("All tasks"));
  CHECK(tables[2].title == "uuid at 1024 tokens: how generation changed");
  // Replies of one length have no interval, rather than one of no width.
  CHECK(tables[2].rows[1].entries[3].text == "1.00x");
  CHECK(tables[2].rows[1].entries[3].detail.empty());
  CHECK(contains(error_of([] { tables_of(two_lengths(), {"runs"}); }), "several runs of one task"));

  const std::vector<StoredRun> runs(2, two_lengths().done());
  const std::vector<TableSection> sections = table_sections(runs, {.tables = {"runs"}});
  REQUIRE(sections.size() == 1);
  CHECK(sections[0].title == "Runs side by side");
}

TEST_CASE("the plot against length has a curve for full and for each cell") {
  const std::string picture = write_svg(std::vector{two_lengths().done()}, {.plots = {"length"}});
  for (const char* part : {">full<", ">h2o 50%<", ">h2o 1/5<", "<title>uuid, streaming</title>"}) {
    CHECK(contains(picture, part));
  }
  // The frame is x 64..438 for 512..1024, and 220 high from y 54.5. h2o 5x scores 60% and 30%.
  CHECK(contains(picture, "64.0,142.6 438.0,208.6"));
}

}  // namespace
}  // namespace kvstress::test
