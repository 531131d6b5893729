#include <map>

#include "common/rng.h"
#include "evaluator/statistics/estimates.h"
#include "records/json_field.h"
#include "tests/evaluator/gate/judged.h"

namespace kvstress::test {
namespace {

TEST_CASE("the gate gives the worked verdicts") {
  CHECK(gate(MadeUpRun::with_flips(200, 3, 2)).verdict == Verdict::kPass);
  CHECK(gate(MadeUpRun::with_flips(100, 12, 2)).verdict == Verdict::kUndecided);
  CHECK(gate(MadeUpRun::with_flips(72, 0, 0)).verdict == Verdict::kPass);
  CHECK(gate(MadeUpRun::with_flips(71, 0, 0)).verdict == Verdict::kUndecided);

  const GateResult few = gate(MadeUpRun::with_flips(20, 0, 0));
  CHECK(few.lacks_only_samples());
  CHECK(contains(few.checks[0].reason, "about 72 samples"));

  const GateResult failed = gate(MadeUpRun::with_flips(50, 15, 1));
  CHECK(failed.verdict == Verdict::kFail);
  CHECK(contains(failed.checks[0].reason, "0.2800 [0.1167, 0.4331] (n = 50), above"));
  CHECK(contains(gate_text(failed), "10, 11 and 3 more; gained on sample 15"));
  CHECK(contains(gate_text(failed), "FAIL: runs/a against full (1 failed)"));
}

TEST_CASE("one failing cell fails the gate, and one undecided cell keeps it from passing") {
  MadeUpRun made = MadeUpRun::with_flips(100, 0, 0);
  CHECK(gate(made.add(uuid_cell("tova"), first_right(95, 100))).verdict == Verdict::kUndecided);
  CHECK(gate(made.add(uuid_cell("full:kv=int4"), first_right(5, 100))).verdict == Verdict::kFail);
}

TEST_CASE("the observed drop may equal the limit but not exceed it") {
  const std::string_view rules = R"({"max_drop": 0.15, "observed": true})";
  CHECK(gate(MadeUpRun::with_flips(20, 3, 0), rules).verdict == Verdict::kPass);
  CHECK(gate(MadeUpRun::with_flips(20, 4, 0), rules).verdict == Verdict::kFail);
  MadeUpRun fractions;
  fractions.add(uuid_cell("full"), {1, 1}).add(uuid_cell("h2o"), {0.85, 0.85});
  CHECK(gate(fractions, rules).verdict == Verdict::kPass);
}

// How often the gate passes a cell that loses and gains samples with these chances.
double pass_rate(int n, double max_drop, double loss, double gain) {
  constexpr int kTrials = 4000;
  Rng rng = Rng(4).derive(n);
  std::map<std::pair<int, int>, int> outcomes;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::pair<int, int> flips;
    for (int i = 0; i < n; ++i) {
      const double draw = rng.fraction();
      flips.first += draw < loss;
      flips.second += draw >= 1 - gain;
    }
    ++outcomes[flips];
  }
  MadeUpRun made = MadeUpRun::with_flips(n, 0, 0);
  int passes = 0;
  for (const auto& [flips, times] : outcomes) {
    for (int i = 0; i < n; ++i) {
      made.run.records[i].scores[0].value = i >= n - flips.second ? 0 : 1;
      made.run.records[n + i].scores[0].value = i < flips.first ? 0 : 1;
    }
    const GateRules rules{.defaults = {.max_drop = max_drop}};
    if (judge(made.done(), nullptr, rules).verdict == Verdict::kPass) passes += times;
  }
  return static_cast<double>(passes) / kTrials;
}

TEST_CASE("a true drop just above the limit passes at most 2.5% of the time") {
  struct Case {
    int n;
    double max_drop;
    double gain;
  };
  for (const Case& c : {Case{20, 0.05, 0.1},
                        {20, 0.2, 0},
                        {20, 0.2, 0.1},
                        {100, 0.05, 0},
                        {100, 0.05, 0.05},
                        {100, 0.2, 0},
                        {1000, 0.05, 0},
                        {1000, 0.05, 0.003}}) {
    const double rate = pass_rate(c.n, c.max_drop, c.max_drop + 0.0001 + c.gain, c.gain);
    INFO("n ", c.n, ", limit ", c.max_drop, ", gains ", c.gain);
    CHECK(rate <= 0.025);
  }
  // It is not safe merely by never passing.
  CHECK(std::abs(pass_rate(100, 0.05, 0.05, 0.05) - 0.25) < 0.03);
  CHECK(pass_rate(1000, 0.05, 0.02, 0) > 0.99);
}

TEST_CASE("so does a drop in partial scores") {
  Rng rng(5);
  for (const int n : {20, 100, 1000}) {
    int passes = 0;
    for (int trial = 0; trial < 400; ++trial) {
      // A tenth of the samples lose 0.25, 0.5 or 0.75, so the true drop is 0.05.
      std::vector<ScorePair> pairs(n, {{1}, {1}});
      for (ScorePair& pair : pairs) {
        if (rng.fraction() < 0.1) pair.score.value = 0.25 * rng.between(1, 3);
      }
      passes += compare({"f1"}, pairs).difference.low >= -0.0499;
    }
    CHECK(passes <= 10);
  }
}

TEST_CASE("the gate never passes on nothing") {
  MadeUpRun made = MadeUpRun::with_flips(100, 0, 0);
  const MadeUpRun baseline = made;
  REQUIRE(gate(made).verdict == Verdict::kPass);
  REQUIRE(gate(made, kFivePoints, &baseline).verdict == Verdict::kPass);
  const auto check_both = [&](std::string_view why) {
    check_cannot_pass(gate(made), why);
    check_cannot_pass(gate(made, kFivePoints, &baseline), why);
    check_cannot_pass(gate(made, R"({"max_drop": 0.05, "observed": true})"), why);
  };

  SUBCASE("an unfinished run") {
    made.run.report.finished = false;
    check_both("is not finished");
    check_cannot_pass(gate(baseline, kFivePoints, &made), "the baseline runs/a is not finished");
  }
  SUBCASE("a shard") {
    made.run.report.shard = Shard{0, 2};
    check_both("only one shard");
  }
  SUBCASE("a budget that never took effect") {
    made.change("h2o", [](SampleRecord& record) { record.evicted = 0; });
    check_both("never took effect");
    check_cannot_pass(gate(made, R"({"floor": 0.5})"), "never took effect");
  }
  SUBCASE("a metric that one sample lacks") {
    made.run.records.back().scores.clear();
    check_both("for sample 99");
  }
  SUBCASE("a metric that one task lacks") {
    made.run.report.tasks.push_back({.name = "piqa", .metrics = {{"acc"}}});
    check_cannot_pass(gate(made, R"({"max_drop": 0.05, "metric": "acc"})"), "no metric acc");
  }
  SUBCASE("other prompts") {
    for (const char* policy : {"full", "h2o"}) {
      made.change(policy, [](SampleRecord& record) {
        if (record.sample == 41) record.prompt_sha256 = "other";
      });
    }
    check_cannot_pass(gate(made, kFivePoints, &baseline), "sample 41 has another prompt");
  }
  SUBCASE("no cell in common, whatever else passes") {
    for (SampleRecord& record : made.run.records) record.cell.length = 1024;
    check_cannot_pass(gate(made, R"({"max_drop": 0.05, "floor": 0.5})", &baseline), "in common");
  }
  SUBCASE("other right answers") {
    for (SampleRecord& record : made.run.records) record.expected = {"54321"};
    check_cannot_pass(gate(made, kFivePoints, &baseline), "another right answer");
  }
  SUBCASE("only full in common") {
    made.change("h2o", [](SampleRecord& record) { record.cell.budget = "4x"; });
    check_cannot_pass(gate(made, kFivePoints, &baseline), "no compressed cell in common");
    MadeUpRun plain;
    plain.add(uuid_cell("full"), first_right(100, 100));
    check_cannot_pass(gate(plain, kFivePoints, &baseline), "no compressed cell in common");
  }
  SUBCASE("no compressed cell, no reference or no record") {
    const std::vector<double> right = first_right(100, 100);
    check_cannot_pass(gate(MadeUpRun().add(uuid_cell("full"), right)), "no compressed cell");
    check_cannot_pass(gate(MadeUpRun().add(uuid_cell("h2o"), right)), "there is no");
    check_cannot_pass(gate(MadeUpRun()), "no compressed cell");
    check_cannot_pass(gate(made, R"({"max_drop": 0.05, "skip": true})"), "no compressed cell");
    check_cannot_pass(gate(made, "{}"), "no limit applies");
  }
}

TEST_CASE("a weak full blocks a pass but excuses no failure") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(40, 100)).add(uuid_cell("h2o"), first_right(40, 100));
  check_cannot_pass(gate(made), "too weak");
  check_cannot_pass(gate(made, kFivePoints, &made), "too weak");
  CHECK(gate(made, R"({"max_drop": 0.05, "min_reference": 0.4})").verdict == Verdict::kPass);
  check_cannot_pass(gate(made, R"({"max_drop": 0.4, "min_reference": 0})"), "no room");
  MadeUpRun benchmark = made;
  benchmark.run.report.tasks[0].is_probe = false;
  CHECK(gate(benchmark).verdict == Verdict::kPass);
  CHECK(gate(made.add(uuid_cell("tova"), first_right(0, 100))).verdict == Verdict::kFail);
}

TEST_CASE("against a baseline each cell meets its twin") {
  MadeUpRun baseline = MadeUpRun::with_flips(100, 40, 0);
  baseline.add(uuid_cell("knorm"), first_right(3, 100));
  MadeUpRun made = baseline;
  made.add(uuid_cell("tova"), first_right(0, 100));
  const GateResult same = gate(made, kFivePoints, &baseline);
  CHECK(same.verdict == Verdict::kPass);
  CHECK(same.count(Verdict::kPass) == 2);
  CHECK(same.count(Verdict::kUninformative) == 1);
  CHECK(same.count(Verdict::kSkipped) == 1);

  made.change("h2o", [](SampleRecord& record) { record.scores[0].value = record.sample >= 60; });
  const GateResult worse = gate(made, kFivePoints, &baseline);
  CHECK(worse.verdict == Verdict::kFail);
  CHECK((worse.checks[0].lost.size() == 20 && worse.checks[0].lost[0] == 40));
  CHECK(contains(worse.checks[0].reason, "went from 0.6000 to 0.4000"));

  CHECK(!contains(gate_markdown(same), "Refresh"));
  made.change("h2o", [](SampleRecord& record) { record.scores[0].value = 1; });
  CHECK(contains(gate_markdown(gate(made, kFivePoints, &baseline)), "**Refresh the baseline:**"));
  // A gain from nothing is the one that the baseline protects least.
  made = baseline;
  made.change("knorm", [](SampleRecord& record) { record.scores[0].value = 1; });
  const GateResult mended = gate(made, kFivePoints, &baseline);
  CHECK(contains(gate_markdown(mended), "**Refresh the baseline:**"));
  CHECK(contains(gate_text(mended), "went from 0.0300 to 1.0000"));
  // Exactly the limit, but for the rounding of 0.65 - 0.6.
  made = baseline;
  made.change("h2o", [](SampleRecord& record) { record.scores[0].value = record.sample >= 35; });
  CHECK(!gate(made, kFivePoints, &baseline).checks.at(1).outgrew_baseline);

  MadeUpRun hopeless;
  hopeless.add(uuid_cell("full"), first_right(0, 100)).add(uuid_cell("h2o"), first_right(0, 100));
  check_cannot_pass(gate(hopeless, kFivePoints, &hopeless), "leaves no room");
}

TEST_CASE("where lower is better, a rise is the drop") {
  MadeUpRun made;
  made.run.report.tasks = {{.name = "uuid", .metrics = {{"ppl", MetricKind::kPerplexity, false}}}};
  const auto around = [](double mean) {
    std::vector<double> logprobs(20);
    for (int i = 0; i < 20; ++i) logprobs[i] = mean * (0.95 + 0.005 * i);
    return logprobs;
  };
  made.add(uuid_cell("full"), around(-3));
  MadeUpRun better = made;
  CHECK(gate(better.add(uuid_cell("h2o"), around(-2.5))).verdict == Verdict::kPass);
  made.add(uuid_cell("h2o"), around(-3.5));
  CHECK(gate(made, R"({"max_drop": 10})").verdict == Verdict::kFail);
  CHECK(gate(made, R"({"max_drop": 15})").verdict == Verdict::kPass);
  CHECK(gate(made, R"({"ceiling": 10})").verdict == Verdict::kFail);
  CHECK(gate(made, R"({"ceiling": 50})").verdict == Verdict::kPass);
}

TEST_CASE("rules choose cells, and the later one wins") {
  MadeUpRun made = MadeUpRun::with_flips(100, 0, 0);
  made.add(uuid_cell("tova:recent=4", "10%"), first_right(80, 100));
  const auto verdict = [&](const std::string& rules) {
    return gate(made, R"({"max_drop": 0.05, "rules": [)" + rules + "]}").verdict;
  };
  const std::string lenient = R"({"policy": "tova*", "length": 512, "max_drop": 0.4})";
  CHECK(verdict("") == Verdict::kFail);
  CHECK(verdict(lenient) == Verdict::kPass);
  CHECK(verdict(R"({"Budget": ["10x", "10%"], "Max-Drop": "0.4"})") == Verdict::kPass);
  CHECK(verdict(R"({"policy": "*recent*", "skip": true})") == Verdict::kPass);
  CHECK(verdict(lenient + R"(, {"regime": "streaming", "max_drop": 0.1})") == Verdict::kFail);
  CHECK(verdict(lenient + R"(, {"floor": 0.7})") == Verdict::kPass);
  CHECK(verdict(lenient + R"(, {"floor": 0.8})") == Verdict::kUndecided);
  CHECK(verdict(lenient + R"(, {"floor": 0.8, "observed": true})") == Verdict::kPass);
  CHECK(verdict(lenient + R"(, {"floor": 0.81, "observed": true})") == Verdict::kFail);
  CHECK(verdict(lenient + R"(, {"floor": 0.9})") == Verdict::kFail);
  CHECK(verdict(lenient + R"(, {"max_peak_bytes": "1 KiB"})") == Verdict::kPass);
  CHECK(verdict(lenient + R"(, {"max_peak_bytes": 999})") == Verdict::kFail);
  CHECK(verdict(lenient + R"(, {"max_mean_bytes": 999})") == Verdict::kPass);
  CHECK(verdict(lenient + R"(, {"policy": "h2o", "max_memory_ratio": 0.2})") == Verdict::kPass);
  made.change("h2o", [](SampleRecord& record) { record.cache->policy_bytes = 1; });
  CHECK(verdict(lenient + R"(, {"policy": "h2o", "max_memory_ratio": 0.2})") == Verdict::kFail);
  made.change("h2o", [](SampleRecord& record) { record.cache.reset(); });
  CHECK(verdict(lenient + R"(, {"max_peak_bytes": "1GiB"})") == Verdict::kUndecided);
}

TEST_CASE("rules that cannot be meant are refused") {
  const MadeUpRun made = MadeUpRun::with_flips(5, 0, 0);
  const auto error = [&](std::string_view rules) { return error_of([&] { gate(made, rules); }); };
  CHECK(contains(error(R"({"rules": [{"flor": 1}]})"), "gate.json: rules[0].flor is not a known"));
  CHECK(contains(error(R"({"rules": [{"policy": "h20"}]})"), "rules[0] chooses no cell"));
  CHECK(contains(error(R"({"max_drop": 5})"), "write 0.05 for 5%"));
  CHECK(contains(error(R"({"floor": 80})"), "lies in 0..1"));
  CHECK(contains(error(R"({"max_drop": -1})"), "should not be negative"));
  CHECK(contains(error(R"({"max_drop": 0.1, "MAX_DROP": 0.2})"), "given twice"));
  CHECK(contains(error(R"({"max_peak_bytes": "4 pages"})"), "a size with a unit"));
  CHECK(contains(error(R"({"max_drop": 0, "metric": "f1"})"), "are: contains, exact_match"));
  CHECK(contains(error("[]"), "should be an object"));
  CHECK(contains(error(R"({"floor": null})"), "floor should be a number, not null"));
}

TEST_CASE("the gate's comment opens what needs attention, folds the rest, and fits GitHub") {
  MadeUpRun made = MadeUpRun::with_flips(100, 30, 0);
  GateResult result = gate(made.add(uuid_cell("tova"), first_right(100, 100)));
  const std::string comment = gate_markdown(result);
  CHECK(comment.starts_with("### kvstress gate FAIL\n\n**1 of 2 checks failed**"));
  CHECK(comment.find("h2o") < comment.find("<details><summary>Passed (1)"));
  CHECK(comment.find("<details>") < comment.find("tova"));
  CHECK(contains(gate_markdown(gate(MadeUpRun::with_flips(10, 0, 0))), "Too few samples"));

  const std::string long_text(200, '<');
  result.obstacles.assign(1000, long_text);
  result.warnings.assign(1000, long_text);
  for (int i = 0; i < 5000; ++i)
    result.checks.push_back({.verdict = static_cast<Verdict>(i % 5), .reason = long_text});
  CHECK(gate_markdown(result).size() < 65'000);
  CHECK(contains(gate_markdown(result), "more, which the gate's other formats list"));
}

TEST_CASE("every output of the gate has the verdict, and keeps names as text") {
  MadeUpRun made = MadeUpRun::with_flips(50, 15, 1);
  GateResult result = gate(made.add(uuid_cell("tova"), first_right(50, 50)));
  result.checks.at(1).cell.policy = "</testcase>|\"\x1b\xff";

  const JsonField json = JsonField::parse(gate_json(result), "output");
  CHECK(json["verdict"].text() == "fail");
  CHECK(json["checks"].items()[0]["gained"].as<std::vector<int>>() == std::vector{15});
  const std::string xml = gate_junit(result);
  CHECK(contains(xml, R"(tests="2" failures="1" errors="1" skipped="0")"));
  CHECK(contains(xml, "&#60;/testcase&#62;|&#34;\\x1b\uFFFD"));
  CHECK(contains(gate_markdown(result), "&lt;/testcase&gt;\\|\"\\\\x1b\uFFFD"));
  CHECK(gate_text(result).find('\x1b') == std::string::npos);

  made.run.report.finished = false;
  CHECK(contains(gate_junit(gate(made)), R"(tests="1" failures="0" errors="1")"));
}

}  // namespace
}  // namespace kvstress::test
