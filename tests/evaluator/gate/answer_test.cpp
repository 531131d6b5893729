// The answer that a report opens with.
#include "reports/answer.h"

#include <fmt/core.h>

#include "common/rng.h"
#include "common/text.h"
#include "evaluator/gate/gate.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// With each run of white space as one space.
std::string answer_in(const StoredRun& run) {
  const std::string text = write_terminal({&run, 1}, {});
  std::string flowing;
  for (const char c : text.substr(text.find("The answer for"))) {
    if (c != ' ' && c != '\n') flowing += c;
    if ((c == ' ' || c == '\n') && !flowing.ends_with(' ')) flowing += ' ';
  }
  return flowing;
}

void set_peak(MadeUpRun& made, const std::string& policy, int64_t bytes) {
  made.change(policy, [&](SampleRecord& record) { record.cache->peak_bytes = bytes; });
}

TEST_CASE("the answer says what is safe, what is not, and what needs more samples") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(100, 100))
      .add(uuid_cell("tova"), first_right(100, 100))
      .add(uuid_cell("snapkv"), first_right(98, 100))
      .add(uuid_cell("h2o"), first_right(50, 100));
  const StoredRun run = made.judged();
  const std::string answer = answer_in(run);
  // 1 - 0.025^(1/100) is 3.6%.
  CHECK(contains(answer, "at most 5 points (1 of 3 cells): - tova 20%: 0.0 [-3.6, +3.6]"));
  CHECK(contains(answer, "more than 5 points (1 of 3 cells): - h2o 20%: -50.0 ["));
  CHECK(contains(answer, "within the margin so far (1 of 3 cells): - snapkv 20%: -2.0 ["));
  CHECK(contains(answer, "none is shown best; tova (100.0) is not shown to beat snapkv"));
  CHECK(write_markdown({&run, 1}, {}).starts_with("## The answer for org/model"));
  CHECK(contains(write_html({&run, 1}, {}), "<span class=\"key loses\">Not safe</span>"));

  const int more = run.conclusions.find(uuid_cell("snapkv"))->more_samples;
  const int n = (100 + more + 49) / 50 * 50;
  CHECK(MadeUpRun::with_flips(n, n / 50, 0).judged().conclusions.verdicts.at(0).standing ==
        Standing::kSafe);
  CHECK(contains(answer_in(made.judged({.max_drop = 0.7})), "at most 70 points (3 of 3 cells)"));
}

TEST_CASE("the smallest safe cell is named, with its engine's flags") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(100, 100));
  set_peak(made, "full", 9000);
  const auto add = [&](const std::string& policy, int right, int64_t bytes) {
    set_peak(made.add(uuid_cell(policy), first_right(right, 100)), policy, bytes);
  };
  add("snapkv", 100, 3000);
  CHECK(answer_in(made.judged()).find("memory of these") == std::string::npos);
  add("tova", 100, 2000);
  add("h2o", 50, 1000);
  add("needle-oracle", 100, 500);
  made.change("tova", [](SampleRecord& record) {
    record.cache->engine = "llama.cpp";
    record.cache->engine_flags = "-ctk q5_0";
  });
  CHECK(contains(answer_in(made.judged()),
                 "upper bounds aside: tova 20%, which in llama.cpp is -ctk q5_0"));
}

TEST_CASE("a cell that stopped before the longest prompt is not thereby the smallest") {
  MadeUpRun made;
  for (MetricDescription& metric : made.run.report.tasks[0].metrics) metric.is_anytime = true;
  const auto add = [&](const std::string& policy, int samples, int64_t bytes) {
    made.add(uuid_cell(policy), first_right(samples, samples));
    made.change(policy, [&](SampleRecord& record) {
      record.cache->peak_bytes = record.sample < 100 ? bytes : 10 * bytes;
      record.cache->mean_bytes = 0.9 * static_cast<double>(record.cache->peak_bytes);
    });
  };
  add("full", 120, 9000);
  add("tova", 120, 2000);
  add("snapkv", 100, 3000);
  made.manifest.config.until_decided = true;
  made.manifest.config.max_drop = 0.05;
  CHECK(contains(answer_in(made.judged()), "the least peak memory of these: tova 20%"));

  // A number type's own ratio is of the mean.
  add("full:kv=int8", 100, 4500);
  StoredRun run = made.judged();
  CHECK(run.report.find_cell(uuid_cell("full:kv=int8"))->cache->other_ratio_to_full == 0.5);
  CHECK(contains(answer_in(run), "(3 of 3 cells): - the least peak memory of these: tova 20%"));
  CHECK(run.conclusions.tasks.at(0).best.at(0).rivals.size() == 1);
  CHECK(run.conclusions.tasks.at(0).best.at(0).bytes == 20000);
  // As earlier releases stored it.
  for (Cell& cell : run.report.cells) cell.cache->other_ratio_to_full.reset();
  conclude(run, {});
  CHECK(answer_in(run).find("memory of these") == std::string::npos);
  CHECK(run.conclusions.tasks.at(0).best.at(0).rivals.size() == 1);
}

TEST_CASE("a single cut that is the smallest on average is not said to lower the peak") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(100, 100));
  for (const char* policy : {"snapkv", "tova"})
    made.add({"uuid", 512, policy, "20%", Regime::kBeforeQuestion}, first_right(100, 100));
  made.change("tova", [](SampleRecord& record) { record.cache->mean_bytes = 100; });
  CHECK(contains(answer_in(made.judged()), "mean memory of these: tova 20%, whose cut does not"));
}

TEST_CASE("every standing is the gate's verdict") {
  Rng rng(5);
  std::map<Standing, int> seen;
  for (int trial = 0; trial < 60; ++trial) {
    const int n = rng.between(5, 120);
    MadeUpRun made = MadeUpRun::with_flips(n, rng.pick(std::array{0, 0, 1, n / 3}),
                                           rng.pick(std::array{0, 0, 0, n * 6 / 10}));
    const int idle = rng.pick(std::array{0, 0, n / 2, n});
    made.change("h2o", [&](SampleRecord& record) { record.evicted = record.sample < n - idle; });
    const StoredRun run = made.judged();
    const Verdict verdict = judge(run, nullptr, {.defaults = {.max_drop = 0.05}}).verdict;
    const Standing standing = run.conclusions.verdicts.at(0).standing;
    CHECK((standing == Standing::kSafe) == (verdict == Verdict::kPass));
    CHECK((standing == Standing::kLoses) == (verdict == Verdict::kFail));
    ++seen[standing];
  }
  CHECK(seen.size() == 4);
}

TEST_CASE("the answer calls nothing safe without evidence, and says why") {
  const auto check_unknown = [](const StoredRun& run, std::string_view why) {
    const std::string answer = answer_in(run);
    CHECK(contains(answer, why));
    CHECK(answer.find("Safe,") == std::string::npos);
  };
  MadeUpRun idle = MadeUpRun::with_flips(100, 0, 0);
  idle.change("h2o", [](SampleRecord& record) { record.evicted = 0; });
  check_unknown(idle.judged(), "h2o 20%: its budget never took effect");

  MadeUpRun weak;
  weak.add(uuid_cell("full"), first_right(3, 100)).add(uuid_cell("h2o"), first_right(3, 100));
  check_unknown(weak.judged(), "too near to guessing, to show a loss on uuid (3.0)");

  check_unknown(MadeUpRun().add(uuid_cell("h2o"), first_right(100, 100)).judged(),
                "no `full` of its own");

  MadeUpRun part = MadeUpRun::with_flips(100, 0, 0);
  part.run.report.shard = Shard{0, 2};
  check_unknown(part.judged(), "kvstress merge runs/a");
  part.run.report.finished = false;
  check_unknown(part.judged(), "kvstress run --config runs/a --out runs/a");

  StoredRun edited = MadeUpRun::with_flips(100, 50, 0).done();
  edited.report.cells[1].metrics[0].score.value = 1;
  conclude(edited);
  check_unknown(edited, "report.json does not follow from samples.jsonl");
  edited.records.clear();
  conclude(edited);
  check_unknown(edited, "needs the run's samples.jsonl");
}

TEST_CASE("a perplexity is judged by a share of full's") {
  MadeUpRun made;
  made.run.report.tasks = {
      {.name = "perplexity", .metrics = {{"perplexity", MetricKind::kPerplexity, false}}}};
  made.add({"perplexity", 512, "full"}, std::vector(20, -3.0));
  // e^0.04 is 1.041, and e^0.06 is 1.062.
  made.add({"perplexity", 512, "tova", "20%", Regime::kStreaming}, std::vector(20, -3.04));
  made.add({"perplexity", 512, "h2o", "20%", Regime::kStreaming}, std::vector(20, -3.06));
  const std::string answer = answer_in(made.judged());
  CHECK(contains(answer, "at most 5% in perplexity (1 of 2 cells): - tova"));
  CHECK(contains(answer, "more than 5% in perplexity (1 of 2 cells): - h2o"));
}

TEST_CASE("a method that is safe on some tasks is not called safe on all") {
  MadeUpRun made;
  made.run.report.tasks = {probe_task("uuid"), probe_task("passkey"), probe_task("decoy")};
  for (const std::string task : {"uuid", "passkey", "decoy"}) {
    made.add({task, 512, "full"}, first_right(80, 80))
        .add({task, 512, "tova", "20%", Regime::kStreaming}, first_right(80, 80))
        .add({task, 512, "h2o", "20%", Regime::kStreaming},
             first_right(task == "uuid" ? 0 : 80, 80));
  }
  const std::string answer = answer_in(made.judged());
  CHECK(contains(answer, "at 20%: tova on all 3 tasks; h2o on passkey and decoy"));
  CHECK(contains(answer, "h2o 20% on uuid: -100.0"));
  CHECK(contains(answer, "- on the mean of 3 tasks at 512 tokens, at 20%: h2o"));
  CHECK(answer.find("Not safe") == answer.rfind("Not safe"));
}

TEST_CASE("the best cell within a size is named, with those that it is not shown to beat") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(40, 40));
  const auto add = [&](const std::string& policy, const std::string& budget, int right,
                       int64_t bytes) {
    set_peak(made.add(uuid_cell(policy, budget), first_right(right, 40)), policy, bytes);
  };
  set_peak(made, "full", 9000);
  add("h2o", "1KiB", 10, 1000);
  add("tova", "1KiB", 30, 1024);
  add("snapkv", "1KiB", 28, 900);
  add("keydiff", "1KiB", 39, 1500);  // It does not keep to its budget.
  add("needle-oracle", "1KiB", 40, 1000);
  add("window", "2KiB", 0, 2000);
  const StoredRun run = made.judged();
  CHECK(run.report.find_cell(uuid_cell("keydiff", "1KiB"))->has_warning(WarningCode::kOverBudget));
  const std::string answer = answer_in(run);
  CHECK(contains(answer, "at 1KiB: none is shown best; tova (75.0) is not shown to beat snapkv -"));
  CHECK(contains(answer,
                 "at 2KiB: keydiff 1KiB (97.5), with 0.17x of full's peak memory, is shown to beat "
                 "all 4 others"));
}

TEST_CASE("rivals are named only where that says something") {
  const auto answer_of = [](int n, int tova, int h2o, int knorm) {
    return answer_in(MadeUpRun()
                         .add(uuid_cell("full"), first_right(n, n))
                         .add(uuid_cell("tova"), first_right(tova, n))
                         .add(uuid_cell("h2o"), first_right(h2o, n))
                         .add(uuid_cell("knorm"), first_right(knorm, n))
                         .judged());
  };
  CHECK(contains(answer_of(40, 40, 1, 0), "is shown to beat h2o and knorm"));
  CHECK(contains(answer_of(40, 0, 0, 0), "at 20%: none is shown best; all 3 score 0.0"));
  CHECK_FALSE(contains(answer_of(1, 1, 0, 0), "Best at each size"));
}

TEST_CASE("one share of the entries in two cache types is two sizes") {
  MadeUpRun made = MadeUpRun::with_flips(40, 0, 0);
  for (const auto& [policy, right] : {std::pair("tova:kv=int4", 20), {"knorm:kv=int4", 0}}) {
    made.add(uuid_cell(policy), first_right(right, 40)).change(policy, [](SampleRecord& record) {
      record.cache = {50, 50, 0, 0, "int4"};
    });
  }
  const StoredRun run = made.judged();
  CHECK_FALSE(run.conclusions.tasks.at(0).is_shown_best(uuid_cell("h2o")));
  CHECK(contains(answer_in(run),
                 "at 20% in int4: tova:kv=int4 (50.0), with 0.05x of full's peak memory, is shown "
                 "to beat knorm:kv=int4"));
}

TEST_CASE("an unbounded metric has no winner on fewer samples than the gate asks for") {
  const auto judged = [](int n) {
    MadeUpRun made;
    made.run.report.tasks = {
        {.name = "perplexity", .metrics = {{"perplexity", MetricKind::kPerplexity, false}}}};
    made.add({"perplexity", 512, "full"}, std::vector(n, -3.0));
    for (const auto& [policy, loss] : {std::pair("tova", 3.2), {"h2o", 4.0}}) {
      std::vector<double> scores(n, -loss);
      scores[0] *= 1.001;
      made.add({"perplexity", 512, policy, "20%", Regime::kStreaming}, scores);
    }
    return made.judged();
  };
  CHECK_FALSE(judged(15).conclusions.tasks.at(0).is_shown_best(uuid_cell("tova")));
  CHECK(judged(40).conclusions.tasks.at(0).is_shown_best(uuid_cell("tova")));
  CHECK(contains(answer_in(judged(15)), "These intervals are the gate's"));
  CHECK(answer_in(MadeUpRun::with_flips(40, 20, 0).judged()).find("the gate's") ==
        std::string::npos);
}

TEST_CASE("a cell without a regime has the memory that its table shows") {
  MadeUpRun made = MadeUpRun::with_flips(40, 0, 0);
  made.add(uuid_cell("full:kv=int4"), first_right(0, 40));
  made.change("full:kv=int4", [](SampleRecord& record) { record.cache = {300, 90, 0, 0, "int4"}; });
  CHECK(contains(answer_in(made.judged()), "at 0.30x of its peak memory"));
}

TEST_CASE("the cap is warned of where a score that is shown could have changed") {
  MadeUpRun made = MadeUpRun::with_flips(10, 3, 0);
  for (SampleRecord& record : made.run.records) record.hit_cap = record.settled = true;
  CHECK_FALSE(made.judged().report.cells[1].has_warning(WarningCode::kHitCap));
  const StoredRun run = made.judged({.metrics = {"contains"}});
  CHECK_FALSE(run.report.cells[0].has_warning(WarningCode::kHitCap));
  REQUIRE(run.report.cells[1].has_warning(WarningCode::kHitCap));
  CHECK(run.report.cells[1].warnings.back().samples == 3);

  const auto gate_says = [&](const std::string& metric) {
    const GateRules rules{.defaults = Limits{.metric = metric, .max_drop = 0.05}};
    return gate_json(judge(made.done(), nullptr, rules));
  };
  CHECK(contains(gate_says("contains"), "3 of 10 samples: the cap on new tokens"));
  CHECK(gate_says("exact_match").find("the cap on new tokens") == std::string::npos);
}

TEST_CASE("cells that were not chosen are not said to be missing") {
  StoredRun run = MadeUpRun::with_flips(10, 0, 0).done();
  conclude(run, {}, [](const CellKey& key) { return key.is_full(); });
  CHECK(contains(answer_in(run), "no compressed cell of this run is among those chosen"));
  CHECK(run.conclusions.command.empty());
}

TEST_CASE("a lead that would do against one rival does not do against ten") {
  // With 7 samples lost and none gained, the chance under equal scores is 1/128.
  const auto is_best_among = [](int rivals) {
    MadeUpRun made;
    made.add(uuid_cell("full"), first_right(40, 40)).add(uuid_cell("tova"), first_right(40, 40));
    for (int rival = 0; rival < rivals; ++rival)
      made.add(uuid_cell(fmt::format("h2o:sinks={}", rival)), first_right(33, 40));
    return made.judged().conclusions.tasks.at(0).is_shown_best(uuid_cell("tova"));
  };
  CHECK(is_best_among(1));
  CHECK_FALSE(is_best_among(10));
}

TEST_CASE("a command names its cell in the whole run, and quotes what a shell would read") {
  MadeUpRun made = MadeUpRun::with_flips(20, 20, 0);
  made.add(uuid_cell("py:file=my file.py"), first_right(0, 20)).run.name = "it's";
  StoredRun run = made.done();
  CHECK(explain_command(run, uuid_cell("py:file=my file.py"), 3, "kvstress") ==
        R"(kvstress explain 'it'\''s' --policy 'py:file=my file.py' --sample 3)");
  conclude(run, {}, [](const CellKey& key) { return key.policy == "h2o"; });
  CHECK(contains(explain_command(run, uuid_cell("h2o"), 0, "kvstress"), "--policy h2o"));
}

}  // namespace
}  // namespace kvstress::test
