// Figures that stand together must compare: one measure of memory, one meaning of `x`, and each
// cell against its own `full`.
#include <algorithm>

#include "common/text.h"
#include "reports/tables/sections.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

std::vector<Table> tables_of_kind(const MadeUpRun& made, const std::string& kind) {
  return table_sections(std::vector{made.judged()}, {.tables = {kind}}).at(0).tables;
}

// The first entry of each row, with that in the column whose head starts so.
std::string column(const Table& table, const std::string& head) {
  const auto found = std::ranges::find_if(
      table.columns, [&](const TableColumn& one) { return one.head.text.starts_with(head); });
  REQUIRE(found != table.columns.end());
  std::string text;
  for (const TableRow& row : table.rows) {
    text += row.entries[0].text + "=" + row.entries[found - table.columns.begin()].text + " ";
  }
  return text;
}

// As shares of full's, the peaks and means are: h2o 0.5 and 0.25, tova 1.1 and 0.4, int4 0.3 and
// 0.2. So tova's mean is below h2o's peak, although it needs more by either measure.
MadeUpRun across_regimes(const std::vector<std::string>& tasks = {"uuid"}) {
  MadeUpRun made;
  made.run.report.tasks.clear();
  for (const std::string& task : tasks) {
    made.run.report.tasks.push_back(probe_task(task));
    made.add({task, 512, "full"}, first_right(10, 10))
        .add({task, 512, "full:kv=int4"}, first_right(1, 10))
        .add({task, 512, "h2o", "2x", Regime::kStreaming}, first_right(5, 10))
        .add({task, 512, "tova", "40%", Regime::kBeforeQuestion}, first_right(5, 10));
  }
  const auto set = [&](const char* policy, int64_t peak, double mean, const char* type) {
    made.change(policy, [&](SampleRecord& record) { record.cache = {peak, mean, 0, 0, type}; });
  };
  set("full", 1000, 800, "bf16");
  set("full:kv=int4", 300, 160, "int4");
  set("h2o", 500, 200, "f16");
  set("tova", 1100, 320, "bf16");
  return made;
}

TEST_CASE("a column of memory is all peaks or all means") {
  const std::vector<Table> scores = tables_of_kind(across_regimes(), "scores");
  REQUIRE(scores.size() == 2);
  CHECK(column(scores[0], "peak memory") == "full=1.00x full:kv=int4=0.30x h2o=0.50x ");
  CHECK(column(scores[1], "mean memory") == "full=1.00x full:kv=int4=0.20x tova=0.40x ");
  CHECK(scores[0].rows[0].entries[5].detail == "1000 B bf16");
  CHECK(scores[1].rows[0].entries[5].detail == "800 B bf16");

  const Table ranking = tables_of_kind(across_regimes(), "memory").at(0);
  CHECK(ranking.title.ends_with("by mean memory"));
  CHECK(column(ranking, "mean memory") ==
        "full:kv=int4 +=0.20x h2o 1/2 +=0.25x tova 40%=0.40x full +=1.00x ");
  CHECK(column(ranking, "peak memory") ==
        "full:kv=int4 +=0.30x h2o 1/2 +=0.50x tova 40%=1.10x full +=1.00x ");

  const std::vector<Table> tasks = tables_of_kind(across_regimes({"a", "b"}), "tasks");
  REQUIRE(tasks.size() == 2);
  CHECK(tasks[0].title == "All tasks, with peak memory in brackets (full is bf16)");
  CHECK(column(tasks[0], "full:kv").ends_with("=10.0 (0.30x) "));
  CHECK(contains(tasks[1].title, "with mean memory"));
  CHECK(column(tasks[1], "full:kv").ends_with("=10.0 (0.20x) "));
}

TEST_CASE("the CSV ranks by one measure, and says which its memory_ratio is") {
  const std::string csv = write_csv(std::vector{across_regimes().done()}, {});
  const std::vector<std::string> lines = split(csv, '\n');
  CHECK(contains(lines[0], ",reference,memory_measure,peak_ratio,mean_ratio"));
  CHECK(contains(lines[3], ",500,0.5,0.5,2,1,f16,"));
  CHECK(contains(lines[3], ",full,peak,0.5,0.25,"));
  CHECK(contains(lines[4], ",320,0.4,0.4,3,0,bf16,"));
  CHECK(contains(lines[4], ",full,mean,1.1,0.4,"));
}

TEST_CASE("a cell with other samples than full has paired multiples by both measures") {
  MadeUpRun made = across_regimes();
  std::erase_if(made.run.records, [](const SampleRecord& record) {
    return record.cell.policy == "h2o" && record.sample > 4;
  });
  const Table ranking = tables_of_kind(made, "memory").at(0);
  CHECK(contains(column(ranking, "peak memory"), "h2o 1/2 +=0.50x "));
  CHECK(contains(column(ranking, "mean memory"), "h2o 1/2 +=0.25x "));
}

TEST_CASE("memory keeps its multiples under a metric that full lacks") {
  MadeUpRun made = across_regimes();
  made.change("full", [](SampleRecord& record) { record.scores.erase(record.scores.begin()); });
  CHECK(column(tables_of_kind(made, "scores").at(0), "peak memory") ==
        "full=1.00x full:kv=int4=0.30x h2o=0.50x ");
  CHECK(contains(write_svg(std::vector{made.done()}, {}), "multiple of full&#39;s (bf16)"));
}

TEST_CASE("the memory plot has one measure, and names the type of full") {
  const std::string picture =
      write_svg(std::vector{across_regimes().done()}, {.plots = {"memory"}});
  const size_t peaks =
      picture.find(">peak memory with policy state, as a multiple of full&#39;s (bf16)<");
  REQUIRE(peaks != std::string::npos);
  CHECK(contains(picture, ">mean memory with policy state, as a multiple of full&#39;s (bf16)<"));
  // The frame is x 64..438 for 0..1, so int4's peak of 0.3 is at 176.2 and its mean at 138.8.
  const std::string streaming = picture.substr(peaks, picture.find("<title>", peaks) - peaks);
  CHECK(contains(streaming, "176.2"));
  CHECK(streaming.find("138.8") == std::string::npos);
}

TEST_CASE("an x is always a multiple of full's, and never a budget") {
  const std::vector<StoredRun> runs(2, across_regimes({"a", "b"}).done());
  const ReportOptions all{.tables = {"scores", "memory", "budgets", "generation", "tasks", "runs"}};
  for (const std::string& text : {write_markdown(runs, all), write_svg(runs, {})}) {
    CHECK(text.find(" 2x") == std::string::npos);
  }
  CHECK(contains(write_markdown(runs, all), "| h2o | 1/2 (100t) |"));
  CHECK(contains(write_csv(runs, {}), ",h2o,2x,"));
}

TEST_CASE("every table sets an outside method against its own full") {
  const MadeUpRun made = MadeUpRun::with_outside_method();
  const Table scores = tables_of_kind(made, "scores").at(0);
  CHECK(column(scores, "vs full") == "full= h2o=-10.0 full@theirs= ada=-50.0 ");
  CHECK(column(scores, "peak memory") == "full=1.00x h2o=0.20x full@theirs=1.00x ada=0.50x ");
  CHECK(scores.rows[3].heading == "streaming, against full@theirs");

  const Table budgets = tables_of_kind(made, "budgets").at(0);
  CHECK(contains(budgets.rows.at(0).heading, "; full scores 20.0 "));
  CHECK(contains(budgets.rows.at(1).heading, "; full@theirs scores 100.0 "));

  const std::vector<Table> rankings = tables_of_kind(made, "memory");
  REQUIRE(rankings.size() == 2);
  CHECK(column(rankings[1], "peak memory") == "ada 20% +=0.50x full@theirs +=1.00x ");

  const std::vector<StoredRun> runs = {made.done()};
  // ada's 200 bytes are half of a 16-bit full, and h2o's a fifth of one in f32.
  CHECK(contains(write_csv(runs, {}), ",200,0.5,0.5,1,1,f16,"));
  CHECK(contains(write_csv(runs, {}), ",200,0.2,0.4,1,1,f32,"));
  CHECK(contains(write_svg(runs, {.plots = {"budget"}}), ">full@theirs<"));
  CHECK(contains(write_html(runs, {}), "5 are worse than full@theirs."));
}

TEST_CASE("every kind of table carries the warnings of its cells") {
  MadeUpRun made;
  made.run.report.tasks = {probe_task("vt"), probe_task("cwe")};
  made.run.report.tasks[0].metrics.push_back({.name = kSameReply, .is_graded = true});
  for (const char* task : {"vt", "cwe"}) {
    for (const int length : {512, 1024}) {
      made.add({task, length, "full"}, first_right(4, 4))
          .add({task, length, "h2o", "0.5KiB", Regime::kStreaming}, first_right(3, 4));
    }
  }
  made.change("h2o", [](SampleRecord& record) {
    record.evicted = 0;
    record.hit_cap = record.sample == 3;
    record.finished = true;
    record.needle_survival = NeedleSurvival{};
  });
  const std::vector<StoredRun> runs(2, made.judged());
  for (const std::string& kind : table_kind_names()) {
    INFO(kind);
    CHECK(contains(write_markdown(runs, {.tables = {kind}}), "never took effect"));
  }
  const Table lengths = tables_of_kind(made, "effective-length").at(0);
  CHECK(lengths.rows.at(0).entries[1].marks.empty());
  CHECK(lengths.rows.at(1).entries[1].marks == "a,b(2)");
}

}  // namespace
}  // namespace kvstress::test
