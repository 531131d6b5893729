#include <algorithm>

#include "common/rng.h"
#include "common/text.h"
#include "records/json_field.h"
#include "reports/escape.h"
#include "reports/formats.h"
#include "reports/plots/chart.h"
#include "reports/reply_marks.h"
#include "reports/tables/sections.h"
#include "reports/views.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

std::string show(const std::vector<StoredRun>& runs, std::string_view format,
                 const ReportOptions& options = {}) {
  return find_report_format(format).write(runs, options);
}

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

void check_fits_terminal(const std::string& text) {
  for (const std::string& line : split(text, '\n')) {
    INFO(line);
    CHECK(display_width(line) <= 100);
    CHECK(!line.ends_with(' '));
  }
}

MadeUpRun with_benchmark() {
  MadeUpRun made = MadeUpRun::with_flips(50, 15, 1);
  made.run.report.tasks.push_back(
      {.name = "piqa", .metrics = {{"acc"}, {"acc_norm"}}, .fewshot = 5});
  made.add({"piqa", std::nullopt, "full"}, first_right(17, 20));
  made.add({"piqa", std::nullopt, "h2o", "20%", Regime::kStreaming}, first_right(17, 20));
  return made;
}

TEST_CASE("the terminal's table") {
  MadeUpRun made = MadeUpRun::with_flips(50, 15, 1);
  made.change("h2o",
              [](SampleRecord& record) { record.hit_cap = record.sample < 3; });  // They are lost.
  made.run.report.not_applicable = {{uuid_cell("kvzip"), "it cuts only once"}};
  const StoredRun run{.report = made.done().report};
  const std::string text = terminal_text(table_sections({&run, 1}, {}));
  INFO(text);
  CHECK(text.starts_with(R"(org/model
seed: 0

uuid at 512 tokens: exact_match (%)
---------------------------------------------------------------------------------------------
policy   budget        n   score [95% CI]      vs full [95% CI]       peak memory f32   notes
---------------------------------------------------------------------------------------------
full                  50   98.0 [89.4, 99.9]                          1.00x 1000 B

streaming
h2o      20% (100t)   50   70.0 [55.4, 82.1]   -28.0 [-43.3, -11.7]   0.20x 200 B       a(3)
kvzip    20%                n/a                                                         b
---------------------------------------------------------------------------------------------
a(N): on N samples, the cap on new tokens cut the reply, and more could change its score
b: not applicable: it cuts only once
)"));
}

TEST_CASE("the terminal's table fits 100 columns whatever it holds") {
  Rng rng(1);
  const auto name = [&] {
    std::string text = "a";
    for (int i = rng.between(0, 60); i > 0; --i) {
      text += rng.pick(std::array{"x", "key=1", ":", " ", "\u4e2d", "\n"});
    }
    return text;
  };
  for (int trial = 0; trial < 20; ++trial) {
    MadeUpRun made;
    made.run.report.model_name = name();
    made.run.report.tasks = {probe_task(name() + "1"), probe_task(name() + "2")};
    for (int policy = 0; policy < 5; ++policy) {
      CellKey key = policy == 0 ? uuid_cell("full") : uuid_cell(name() + std::to_string(policy));
      for (const TaskDescription& task : made.run.report.tasks) {
        key.task = task.name;
        made.add(key, first_right(rng.between(0, 4), 4));
      }
      made.change(key.policy, [&](SampleRecord& record) { record.warnings = {name()}; });
    }
    check_fits_terminal(show({made.judged(), made.done()}, "table"));
  }
}

TEST_CASE("every format has the score, its interval, its n, the memory and every warning") {
  MadeUpRun made = with_benchmark();
  made.run.report.finished = false;
  made.run.report.tasks[1].items = 20;
  made.run.report.tasks[1].official_items = 1838;
  made.change("h2o", [](SampleRecord& record) { record.evicted = 0; });
  const std::vector<StoredRun> runs = {made.done()};
  for (const ReportFormat& format : all_report_formats()) {
    INFO(format.name);
    const std::string text = format.write(runs, {});
    CHECK(contains(text, "never took effect"));
    CHECK(contains(text, "not finished"));
    CHECK(contains(text, "partial split"));
  }
  CHECK(contains(
      show(runs, "markdown"),
      R"(| h2o | 20% (100t) | 50 | 70.0 \[55.4, 82.1\] | -28.0 \[-43.3, -11.7\] | 0.20x)"));
  CHECK(contains(show(runs, "latex"), R"(50 & 70.0 & {\scriptsize {[}55.4, 82.1]} & $-$28.0 & )"
                                      R"({\scriptsize {[}$-$43.3, $-$11.7]} & 0.20$\times$)"));
  CHECK(contains(show(runs, "html"), "70.0</button></td><td class=\"detail\"><small>[55.4, 82.1]"));
  CHECK(contains(show(runs, "csv"),
                 "runs/a,org/model,uuid,512,h2o,20%,streaming,contains,50,0.7,0.55"));
  CHECK(contains(show(runs, "svg"), "org/model; n = 50; 95% intervals"));
}

TEST_CASE("probes stand beside standard tasks, and runs beside each other") {
  const StoredRun first = with_benchmark().done();
  const std::string tasks = show({first}, "markdown");
  CHECK(contains(tasks, "| task | full | h2o 20%<br>streaming |"));
  CHECK(contains(tasks,
                 R"(n = 50 | 98.0 (1.00x)<br>\[89.4, 99.9\] | 70.0 (0.20x)<br>\[55.4, 82.1\] |)"));
  CHECK(contains(tasks,
                 R"(| piqa, 5-shot<br>acc (%), n = 20 | 85.0 (1.00x)<br>\[62.1, 96.8\] | 85.0)"));

  StoredRun second = MadeUpRun::with_flips(20, 3, 0).done();
  second.name = "runs/b";
  CHECK(contains(show({first, second}, "markdown"),
                 "| policy | runs/a<br>n = 50 | runs/b<br>n = 20 |"));
  second.report.model_name = "other";
  const std::string models = show({first, second}, "markdown");
  CHECK(contains(models, "| policy | org/model<br>n = 50 | other<br>n = 20 |"));
  CHECK(contains(models,
                 R"(streaming | 70.0 (0.20x)<br>\[55.4, 82.1\] | 85.0 (0.20x)<br>\[62.1, 96.8\])"));
}

TEST_CASE("cells are ranked by their bytes, and the frontier is marked") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(9, 10));
  const auto add = [&](const std::string& policy, int right, int64_t peak, int64_t state) {
    made.add(uuid_cell(policy), first_right(right, 10)).change(policy, [&](SampleRecord& record) {
      record.cache->peak_bytes = peak;
      record.cache->policy_bytes = state;
    });
  };
  add("knorm", 1, 100, 0);
  add("h2o", 2, 100, 0);
  add("tova", 2, 100, 0);
  add("scissorhands", 8, 100, 300);
  add("needle-oracle:recent=1", 10, 50, 0);
  add("full:kv=int4", 8, 180, 0);
  made.change("full:kv=int4", [](SampleRecord& record) { record.cache->number_type = "int4"; });
  const std::vector<StoredRun> runs = {made.done()};

  const std::string text = show(runs, "table", {.by_memory = true});
  check_fits_terminal(text);
  size_t at = 0;
  for (const char* next : {"h2o 20% +", "0.10x 100 B f32", "tova 20% +", "knorm 20%  ",
                           "full:kv=int4 +", "0.18x 180 B int4", "scissorhands 20%  ", "0.40x",
                           "full +", "1.00x", "not ranked", "recent=1 20%  ", "an upper bound"}) {
    at = text.find(next, at);
    INFO(next, " in\n", text);
    REQUIRE(at != std::string::npos);
  }
  CHECK(occurrences(text, "never took effect") == 0);
  CHECK(contains(show(runs, "csv"), ",180,0.2,0.4,4,1,int4,"));
  CHECK(contains(split(show(runs, "csv", {.by_memory = true}), '\n')[1], ",h2o,"));
}

TEST_CASE("the legend explains only the columns that are shown, and each once") {
  const std::vector<StoredRun> runs = {with_benchmark().done()};
  for (const char* format : {"markdown", "html"}) {
    INFO(format);
    CHECK(occurrences(show(runs, format), "Memory is the cache") == 1);
    CHECK(occurrences(show(runs, format), "Beside a budget") == 1);
    const std::string ranked = show(runs, format, {.tables = {"memory"}});
    CHECK(occurrences(ranked, "Memory is the cache") == 1);
    CHECK(occurrences(ranked, "Beside a budget") == 0);
    const std::string budgets = show(runs, format, {.tables = {"budgets"}});
    CHECK(occurrences(budgets, "paired by sample") == 1);
    CHECK(occurrences(budgets, "Memory is the cache") == 0);
  }
}

TEST_CASE("metrics and tasks can be chosen") {
  std::vector<StoredRun> runs = {with_benchmark().done()};
  CHECK(contains(show(runs, "table"), "5-shot: acc_norm"));
  CHECK(occurrences(show(runs, "table"), "tokens: contains") == 0);
  CHECK(contains(show(runs, "table", {.metrics = {"all"}}), "tokens: contains"));
  const std::vector<std::string> unknown = {"uu"};
  CHECK(contains(error_of([&] { check_metric_names(runs, unknown); }), "acc, acc_norm, contains"));
  conclude(runs[0], {}, [](const CellKey& key) { return key.task == "piqa"; });
  CHECK(occurrences(show(runs, "html"), "uuid") == 0);
  CHECK(contains(error_of([] { find_report_format("pdf"); }), "table, markdown, csv"));
}

TEST_CASE("the lm-eval file names each cell as a task") {
  const JsonField file = JsonField::parse(show({with_benchmark().done()}, "lm-eval"), "output");
  CHECK(file["results"]["piqa"]["acc,none"].number() == 0.85);
  CHECK(file["results"]["piqa"]["acc_stderr,none"].number() == doctest::Approx(0.08191780));
  CHECK(file["results"]["uuid__512__h2o__20%__streaming"]["exact_match,none"].number() == 0.7);
  CHECK(file["n-shot"]["piqa__h2o__20%__streaming"].count() == 5);
  CHECK(file["n-samples"]["piqa"]["effective"].count() == 20);
  CHECK(file["model_name_sanitized"].text() == "org__model");
}

TEST_CASE("the heat map takes depths from task specs or from records") {
  MadeUpRun specs;
  specs.run.report.tasks = {probe_task("uuid:depth=0.25"), probe_task("uuid:depth=1")};
  specs.add({"uuid:depth=0.25", 512, "full"}, first_right(17, 20));
  specs.add({"uuid:depth=1", 1024, "full"}, first_right(0, 20));
  const std::string map = show({specs.done()}, "svg", {.plots = {"depth"}});
  CHECK(occurrences(map, "<title>uuid: full</title>") == 1);
  for (const char* label : {">25%<", ">100%<", ">1024<", ">85.0<", ">[0.0, 16.8]<", ">n = 20<"}) {
    CHECK(contains(map, label));
  }

  MadeUpRun drawn;
  drawn.add(uuid_cell("full"), first_right(3, 4));
  CHECK(contains(error_of([&] { show({drawn.done()}, "svg"); }), "nothing to plot"));
  drawn.change("full", [](SampleRecord& record) { record.depth = record.sample < 2 ? 0.1 : 1; });
  const std::string bins = show({drawn.done()}, "svg");
  for (const char* label : {">0-20%<", ">80-100%<", ">100.0<", ">50.0<", ">n = 2<"}) {
    CHECK(contains(bins, label));
  }
}

TEST_CASE("a curve's points lie where its numbers say") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(4, 4));
  made.add(uuid_cell("h2o", "2x"), first_right(1, 4))
      .add(uuid_cell("h2o", "100%"), first_right(3, 4));
  // The frame is x 64..438 for 0..100%, and 220 high from y 54.5.
  CHECK(contains(show({made.done()}, "svg", {.plots = {"budget"}}), "251.0,219.6 438.0,109.6"));
}

TEST_CASE("a plot makes room for long labels on its y axis") {
  const auto left_of_curve = [](double low) {
    const std::vector<double> values = {low, 2 * low};
    Chart chart;
    chart.x = linear_axis("x", values);
    chart.y = linear_axis("y", values);
    chart.series.emplace_back().points = {exact_point(low, low), exact_point(2 * low, low)};
    const std::string picture = draw_chart(chart).elements;
    return std::stod(picture.substr(picture.rfind("points=\"") + 8));
  };
  CHECK(left_of_curve(1) == 64);
  // "0.00012" has three characters more than fit.
  CHECK(left_of_curve(0.0001) >= 64 + 3 * 6);
}

TEST_CASE("plots survive unbounded and overflowing perplexities") {
  MadeUpRun made;
  made.run.report.tasks[0].metrics = {{"perplexity", MetricKind::kPerplexity, false},
                                      {"perplexity@0-63", MetricKind::kPerplexity, false}};
  made.add(uuid_cell("full"), {-3}).add(uuid_cell("h2o"), {-900}).add(uuid_cell("tova"), {-9, -1});
  const std::string picture = show({made.done()}, "svg");
  CHECK(contains(picture, "position in the sequence"));
  CHECK(occurrences(picture, "nan") == 0);
  CHECK(occurrences(picture, "inf") == 0);
}

TEST_CASE("an interval is left out only if it has neither end") {
  CHECK(show_interval({1, -kInfinity, kInfinity}, MetricKind::kRatio, Sign::kAlways).empty());
  CHECK(show_interval({1, 0.5, kInfinity}, MetricKind::kRatio) == "[0.5000, inf]");
}

TEST_CASE("hostile names and outputs stay text") {
  const std::string hostile = "=cmd()</script><b>%_&|\\input{x}\"\x1b\n\xff\u202e";
  MadeUpRun made;
  made.run.name = made.run.report.model_name = hostile;
  made.run.report.settings = {{hostile, hostile}};
  made.run.report.warnings = {{hostile}};
  made.run.report.tasks = {{.name = hostile, .is_probe = true, .metrics = {{hostile}}}};
  made.add({hostile, 512, "full"}, {1, 0}).add({hostile, 512, hostile, "20%"}, {0, 0});
  made.run.report.not_applicable = {{{hostile, 512, hostile + "2"}, hostile}};
  made.change(hostile, [&](SampleRecord& record) {
    record.output = record.cache->number_type = hostile;
    record.expected = record.warnings = {hostile + "!"};
    record.depth = record.sample;
  });
  const std::vector<StoredRun> runs = {made.judged()};
  for (const ReportFormat& format : all_report_formats()) {
    INFO(format.name);
    const std::string text = format.write(runs, {});
    CHECK(!find_invalid_utf8(text));
    CHECK(occurrences(text, "\x1b") == 0);
    CHECK(contains(text, "=cmd()"));
  }
  CHECK(occurrences(show(runs, "html"), "</script>") == 2);
  CHECK(occurrences(show(runs, "svg"), "<b>") == 0);
  CHECK(occurrences(show(runs, "markdown"), "<b>") == 0);
  CHECK(occurrences(show(runs, "markdown"), "&amp;\\|") ==
        occurrences(show(runs, "markdown"), "&amp;"));
  CHECK(occurrences(show(runs, "latex"), "\\input") == 0);
  CHECK(contains(show(runs, "latex"), R"(\%\_\&\textbar{}\textbackslash{}input\{x\})"));
  const std::string csv = show(runs, "csv");
  CHECK(occurrences(csv, "\n") == 4);
  CHECK(occurrences(csv, "\n\"'=cmd()") == 3);
  CHECK(occurrences(csv, ",\"=cmd") == 0);
  CHECK(escape_csv(" @x") == "' @x");
  CHECK(escape_csv("a,\"b") == "\"a,\"\"b\"");
  CHECK(escape_latex("[\u00e9\u4e2d--") == "{[}\u00e9{[}U+4E2D]-{}-");
}

TEST_CASE("wrong characters are marked") {
  const auto marked = [](std::string_view reply, const std::vector<std::string>& answers) {
    constexpr std::array kBrackets = {"..", "()", "[]", "{}"};
    std::string text;
    for (const MarkedText& piece : mark_reply(reply, answers)) {
      const char* brackets = kBrackets.at(static_cast<size_t>(piece.mark));
      text += piece.mark == Mark::kNone ? piece.text : brackets[0] + piece.text + brackets[1];
    }
    return text;
  };
  CHECK(marked("It is 12945.", {"12345"}) == "It is (12)[9](45).");
  CHECK(marked("12349, yes", {"12345"}) == "(1234)[9], yes");
  CHECK(marked("abdef", {"abcdef"}) == "(ab){c}(def)");
  CHECK(marked("abcXdef", {"zzzzzz", "abcdef"}) == "(abc)[X](def)");
  CHECK(marked("\u4e2d\u6587\u5b57", {"\u4e2d\u6586\u5b57"}) == "(\u4e2d)[\u6587](\u5b57)");
  CHECK(marked("no idea", {"12345"}) == "[no idea]");

  Rng rng(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::string reply(rng.between(0, 12), 'a');
    std::string answer(rng.between(0, 6), 'a');
    for (char& c : reply) c = rng.pick(std::string_view("abc"));
    for (char& c : answer) c = rng.pick(std::string_view("abc"));
    std::string shown;
    for (const MarkedText& piece : mark_reply(reply, {&answer, 1})) {
      if (piece.mark != Mark::kMissing) shown += piece.text;
    }
    REQUIRE(shown == reply);
  }
}

}  // namespace
}  // namespace kvstress::test
