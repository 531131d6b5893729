// Averages over suites, and the table and the figure that show them.
#include "evaluator/statistics/suites.h"
#include <fmt/core.h>

#include "common/json.h"
#include "common/rng.h"
#include "common/text.h"
#include "evaluator/tools/predictions.h"
#include "evaluator/tools/show.h"
#include "reports/plots/plots.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

CellKey on_task(const std::string& task, const std::string& policy, const char* budget = "20%") {
  CellKey key = uuid_cell(policy, budget);
  key.task = task;
  return key;
}

MadeUpRun with_tasks(const std::vector<std::string>& tasks) {
  MadeUpRun made;
  made.run.report.tasks = list_of(tasks, probe_task);
  return made;
}

TEST_CASE("averages equal those of LongBench's and RULER's own scripts") {
  const Json golden = read_json_file(fixture("benchmarks/averages.json"));
  std::map<std::string, std::string> files;
  for (int id = 0; const Json& one : golden["cases"]) {
    const std::string name = std::to_string(id++);
    const Json probe = {
        {"id", name},      {"task", one["task"]},     {"context", name},
        {"question", "?"}, {"answer", one["answer"]}, {"all_classes", golden["classes"]}};
    files["probes"] += dump_json(probe) + "\n";
    for (const char* side : {"full", "mine"})
      files[side] += dump_json({{"id", name}, {"prediction", one[side]}}) + "\n";
  }
  const TempDir dir;
  const auto file = [&](const std::string& name) {
    return dir.write(name + ".jsonl", files[name]);
  };
  const std::string out = dir.path() / "run";
  score_predictions(file("probes"),
                    std::vector<PredictionSet>{{"full", file("full")}, {"mine", file("mine")}}, out,
                    [](std::string_view) {});

  const std::vector<StoredRun> runs = open_runs({&out, 1}, {});
  REQUIRE(runs[0].conclusions.suites.size() == 2);
  for (const SuiteScores& suite : runs[0].conclusions.suites) {
    CHECK(suite.is_whole);
    const Json& expected = golden["expected"][suite.benchmark];
    // The scripts round each task to two decimals.
    const auto is_near = [](double share, double percent) {
      return std::abs(100 * share - percent) <= 0.005;
    };
    for (const char* side : {"full", "mine"}) {
      INFO(suite.benchmark, " ", side);
      CHECK(is_near(suite.mean.find({.policy = side})->value, expected[side]["mean"]));
      REQUIRE(suite.parts.size() == expected[side]["parts"].size());
      for (size_t i = 0; i < suite.parts.size(); ++i)
        CHECK(is_near(suite.parts[i].find({.policy = side})->value, expected[side]["parts"][i]));
    }
    const MethodScore& mine = *suite.mean.find({.policy = "mine"});
    CHECK(mine.vs_full.value().value == doctest::Approx(mine.value - suite.mean.methods[0].value));
  }
  const std::string table = write_markdown(runs, {.tables = {"suite"}});
  CHECK(contains(table, "### LongBench average"));
  CHECK(contains(table, "### RULER average"));

  const std::string part =
      write_markdown(open_runs({&out, 1}, {}, {.tasks = {"qasper", "lcc", "ruler-niah"}}), {});
  CHECK(contains(part, "Mean of 2 of LongBench"));
  CHECK(contains(part, "Mean of 8 of RULER"));
  CHECK(part.find("Avg") == std::string::npos);
  CHECK(part.find("RULER average") == std::string::npos);
}

TEST_CASE("a method that lacks a task has no mean") {
  MadeUpRun made = with_tasks({"vt", "cwe"});
  for (const char* task : {"vt", "cwe"}) made.add(on_task(task, "full"), first_right(5, 10));
  made.add(on_task("vt", "h2o"), first_right(10, 10));
  const Table table = suite_tables(made.judged()).at(0);
  CHECK(table.rows.at(0).entries.at(4).text == "50.0");
  CHECK(table.rows.at(1).entries.at(4).text == "-");
}

TEST_CASE("the interval of an average holds, over tasks that differ in size and in loss") {
  const std::vector<std::string> tasks = {"vt", "cwe", "fwe"};
  constexpr std::array kSizes = {4, 12, 30};
  constexpr std::array kLost = {0.5, 0.1, 0.0};
  constexpr int kTrials = 100;
  Rng rng(7);
  int misses = 0;
  double widths = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    MadeUpRun made = with_tasks(tasks);
    for (size_t task = 0; task < tasks.size(); ++task) {
      made.run.report.tasks[task].metrics.resize(1);
      std::vector<double> scores(kSizes.at(task));
      for (double& score : scores) score = rng.fraction() >= kLost.at(task);
      made.add(on_task(tasks[task], "full"), std::vector(scores.size(), 1.0))
          .add(on_task(tasks[task], "h2o"), scores);
    }
    const StoredRun run = made.done();
    const Interval found =
        score_suites(run.report, Scorekeeper(run, true)).at(0).mean.methods.at(1).vs_full.value();
    misses += found.low > -0.2 || found.high < -0.2;
    widths += found.high - found.low;
  }
  CHECK(misses <= kTrials / 20);
  CHECK(widths / kTrials < 0.7);
}

TEST_CASE("forms of one task share their needles, and so narrow no interval") {
  const auto width_over = [](const std::vector<std::string>& tasks) {
    MadeUpRun made = with_tasks(tasks);
    for (const std::string& task : tasks)
      made.add(on_task(task, "full"), first_right(20, 20))
          .add(on_task(task, "h2o"), first_right(20, 20));
    return made.judged().conclusions.suites.at(0).mean.methods.at(1).vs_full.value().high;
  };
  CHECK(width_over({"uuid:depth=0", "uuid:depth=1"}) ==
        doctest::Approx(1 - std::pow(0.025, 1. / 20)));
  CHECK(width_over({"uuid", "passkey"}) == doctest::Approx(1 - std::pow(0.025, 1. / 40)));
}

// On vt, `mine` is far ahead at both budgets. On cwe it is one sample ahead.
MadeUpRun contest(int rivals) {
  MadeUpRun made = with_tasks({"vt", "cwe"});
  for (const std::string task : {"vt", "cwe"}) {
    made.add(on_task(task, "full"), first_right(30, 30));
    for (const char* budget : {"50%", "20%"}) {
      made.add(on_task(task, "mine", budget), first_right(28, 30));
      for (int rival = 0; rival < rivals; ++rival) {
        made.add(on_task(task, fmt::format("rival-{}", rival), budget),
                 first_right(task == "vt" ? rival : 27, 30));
      }
    }
  }
  for (SampleRecord& record : made.run.records) {
    if (record.cell.budget == "50%") record.cache->peak_bytes = 500;
  }
  return made;
}

TEST_CASE("a paper's table is bold only where the samples show a winner") {
  StoredRun run = contest(2).done();
  run.relabel({.policies = {{"mine", "Ours & co"}}});
  conclude(run);
  const std::vector<PaperFile> files = paper_files({&run, 1}, {});
  REQUIRE(names_in(files) == std::vector<std::string>{"table.tex", "figure.svg", "figure.csv"});
  for (const char* memory : {"0.50", "0.20"}) {
    CHECK(contains(
        files[0].content,
        fmt::format(
            R"(Ours \& co & {}$\times$ & \textbf{{93.3}} & 93.3 & \textbf{{93.3}} & $-$6.7)",
            memory)));
  }
  CHECK(contains(files[0].content, R"(rival-1 & 0.20$\times$ & 3.3 & 90.0 & 46.7 & $-$53.3)"));
  CHECK(contains(files[1].content, R"(width="320")"));
  CHECK(contains(files[2].content, ",mine,Ours & co,20%,streaming,peak,0.2,200,60,0.93333"));

  run.report.finished = false;
  conclude(run);
  const std::string untested = paper_files({&run, 1}, {})[0].content;
  CHECK(untested.find("textbf") == std::string::npos);
  CHECK(contains(files[0].content, "they show no winner"));
  CHECK(untested.find("they show no winner") == std::string::npos);
  CHECK(contains(untested, "No test for a winner"));
}

TEST_CASE("a run with an average is not told to stop early, and one that did says so") {
  MadeUpRun made = contest(1);
  const std::string command = made.judged().conclusions.command;
  CHECK(contains(command, "--samples"));
  CHECK(command.find("--until-decided") == std::string::npos);
  CHECK(contains(MadeUpRun::with_flips(10, 0, 0).judged().conclusions.command, "--until-decided"));

  const auto files = [&] { return paper_files(std::vector{made.judged()}, {}); };
  CHECK(files().at(1).content.find("stopped") == std::string::npos);
  for (TaskDescription& task : made.run.report.tasks) task.metrics[0].is_anytime = true;
  CHECK(contains(files().at(1).content, "stopped"));
  CHECK(files().at(0).content.find("they show no winner") == std::string::npos);
}

TEST_CASE("an average of main metrics gives way to the metric that was asked for") {
  CHECK(contest(1).judged({.metrics = {"exact_match"}}).conclusions.suites.size() == 1);
  const ReportOptions options{.metrics = {"contains"}};
  const StoredRun run = contest(1).judged(options);
  CHECK(write_terminal({&run, 1}, options).find("RULER's 13") == std::string::npos);
  const std::vector<PaperFile> files = paper_files({&run, 1}, options);
  CHECK(contains(files.at(0).content, "contains"));
  for (const PaperFile& file : files) CHECK(file.content.find("13 tasks") == std::string::npos);
}

TEST_CASE("many series get a panel each, unless one is the reader's own") {
  const auto elements_in = [](const StoredRun& run) {
    const std::string picture = lead_figures({&run, 1}, {}).at(0).elements;
    for (int rival = 0; rival < 10; ++rival)
      CHECK(contains(picture, fmt::format(">rival-{}<", rival)));
    return split(picture, '\n').size();
  };
  StoredRun run = contest(10).done();
  conclude(run);
  const size_t in_panels = elements_in(run);
  run.relabel({.policies = {{"mine", "Ours"}}});
  conclude(run);
  CHECK(2 * elements_in(run) < in_panels);
  CHECK(contains(lead_figures({&run, 1}, {})[0].elements, "font-weight=\"bold\">Ours<"));
}

TEST_CASE("a paragraph of wide letters stays within its width") {
  Canvas canvas;
  // Helvetica's W is 0.944 em wide, so no more than 21 fit.
  canvas.paragraph({0, 0}, 200, std::string(100, 'W'), {.size = 10});
  CHECK(canvas.finish("", {}).elements.find(std::string(22, 'W')) == std::string::npos);
}

}  // namespace
}  // namespace kvstress::test
