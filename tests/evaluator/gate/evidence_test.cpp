// What a pass has to show. Each guard has a twin, in which a sound run still passes.
#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "common/rng.h"
#include "tests/evaluator/gate/judged.h"

namespace kvstress::test {
namespace {

constexpr std::string_view kObserved = R"({"max_drop": 0.05, "observed": true})";

MadeUpRun lossless(int samples = 120) { return MadeUpRun::with_flips(samples, 0, 0); }

template <typename Change>
void change_all(MadeUpRun& made, Change change) {
  for (SampleRecord& record : made.run.records) change(record);
}

std::string with_rule(const std::string& rule) {
  return R"({"max_drop": 0.05, "rules": [)" + rule + "]}";
}

TEST_CASE("evidence: all of the baseline's cells and samples are judged") {
  MadeUpRun wider = lossless();
  wider.add(uuid_cell("tova"), first_right(120, 120));
  check_cannot_pass(gate(lossless(), kFivePoints, &wider), "the run lacks this cell");
  check_passes(gate(lossless(), with_rule(R"({"policy": "tova", "skip": true})"), &wider));

  const MadeUpRun baseline = lossless(100);
  check_passes(gate(wider, kFivePoints, &baseline));
  check_cannot_pass(gate(lossless(1), kObserved, &baseline), "lacks 99 of the 100 samples");
  const MadeUpRun one = lossless(1);
  check_cannot_pass(gate(baseline, kObserved, &one), "the baseline lacks 99 of the 100 samples");
  check_cannot_pass(gate(lossless(99), kFivePoints, &baseline), "lacks 1 of the 100 samples");
  CHECK(gate(MadeUpRun::with_flips(80, 40, 0), kFivePoints, &baseline).verdict == Verdict::kFail);
}

TEST_CASE("evidence: cells pair by what they mean, and rules choose them so") {
  MadeUpRun baseline = lossless();
  baseline.add(uuid_cell("tova:sinks=1:recent=2", "12.5%"), first_right(120, 120));
  MadeUpRun made = lossless();
  made.add(uuid_cell("tova:recent=2:sinks=1", "8x"), first_right(120, 120));
  made.change("h2o", [](SampleRecord& record) { record.cell.budget = "5x"; });
  const GateResult same = gate(made, kFivePoints, &baseline);
  check_passes(same);
  CHECK(same.count(Verdict::kPass) == 3);

  made.change("h2o", [](SampleRecord& record) { record.scores[0].value = record.sample % 2; });
  CHECK(gate(made, kFivePoints, &baseline).verdict == Verdict::kFail);
  check_passes(gate(made, with_rule(R"({"budget": "20%", "length": "0.5k", "skip": true})")));

  // A run's defaults are part of what its cells mean.
  baseline = lossless();
  made = lossless();
  made.change("h2o", [](SampleRecord& record) { record.cell.policy = "h2o:sinks=3"; });
  check_cannot_pass(gate(made, kFivePoints, &baseline), "the run lacks this cell");
  baseline.manifest.config.grids[0].policies = {"h2o"};
  baseline.manifest.config.policy_defaults = {"h2o:sinks=3"};
  check_passes(gate(made, kFivePoints, &baseline));
  check_passes(gate(lossless(), kFivePoints, &baseline));
}

TEST_CASE("evidence: a policy or a task that is applicable nowhere has not been judged") {
  MadeUpRun made = lossless();
  CellKey cell = uuid_cell("h2o");
  cell.regime = Regime::kAfterQuestion;
  made.run.report.not_applicable = {{cell, "no such regime"}};
  check_passes(gate(made));

  made.run.report.not_applicable.push_back({uuid_cell("kvzip"), "it cannot stream"});
  check_cannot_pass(gate(made), "kvzip was never tested");
  check_passes(gate(made, with_rule(R"({"policy": "kvzip", "skip": true})")));

  cell.task = "perplexity";
  made.run.report.not_applicable = {{cell, "it has no question"}};
  check_cannot_pass(gate(made), "perplexity was never tested");
}

TEST_CASE("evidence: every name in a rule's list chooses a cell") {
  MadeUpRun made = lossless();
  made.add(uuid_cell("tova"), first_right(120, 120));
  const auto error = [&](const std::string& rule) {
    return error_of([&] { gate(made, with_rule(rule)); });
  };
  CHECK(contains(error(R"({"policy": ["h2o", "tvoa"], "floor": 0.9})"),
                 R"(rules[0]: no cell has the policy "tvoa")"));
  CHECK(contains(error(R"({"length": [512, 521]})"), R"(no cell has the length "521")"));
  CHECK(contains(error(R"({"budget": "20%, 20"})"), R"(rules[0]: budget "20" has no unit)"));
  check_passes(gate(made, with_rule(R"({"policy": ["h2o", "tova"], "floor": 0.9})")));
}

TEST_CASE("evidence: `full` alone makes no pass") {
  const MadeUpRun made = lossless();
  const std::string skip = with_rule(R"({"policy": "h2o", "skip": true})");
  check_cannot_pass(gate(made, skip, &made), "no compressed cell");
  check_cannot_pass(gate(made, R"({"rules": [{"policy": "full", "floor": 0.5}]})"),
                    "no limit applies to any compressed cell");
  const MadeUpRun broken = MadeUpRun::with_flips(120, 120, 0);
  check_cannot_pass(gate(broken, kFivePoints, &broken), "has room to drop");

  // Unless the two runs differ in their cache.
  MadeUpRun plain;
  plain.add(uuid_cell("full"), first_right(120, 120));
  check_cannot_pass(gate(plain, kFivePoints, &plain), "the same uncompressed cache");
  MadeUpRun narrow = plain;
  narrow.change("full", [](SampleRecord& record) { record.cache->number_type = "int8"; });
  check_passes(gate(narrow, kFivePoints, &plain));
}

TEST_CASE("evidence: only samples that compression could have changed count") {
  using Idling = void (*)(SampleRecord&);
  for (const auto& [make_idle, why] : std::vector<std::pair<Idling, std::string>>{
           {[](SampleRecord& record) { record.evicted = 0; }, "nothing was evicted"},
           {[](SampleRecord& record) { record.quantised = 0; }, "nothing was quantised"},
           {[](SampleRecord& record) { record.answered_before_compression = true; },
            "the answer came before"}}) {
    const auto with_idle = [make = make_idle](MadeUpRun made, int from) {
      return made.change("h2o", [&](SampleRecord& record) {
        if (record.sample >= from) make(record);
      });
    };
    const MadeUpRun one = with_idle(lossless(), 1);
    for (const std::string_view rules : {kFivePoints, kObserved, {R"({"floor": 0.9})"}}) {
      check_cannot_pass(gate(one, rules), "1 of 120 (on 119, " + why);
    }
    check_cannot_pass(gate(one, kFivePoints, &one), why);

    const GateResult enough = gate(with_idle(lossless(), 72));
    check_passes(enough);
    CHECK(enough.checks[0].n == 72);
    CHECK(gate(with_idle(lossless(), 71)).lacks_only_samples());
    // Idle samples used to dilute a loss of a quarter to one of 2.5%.
    CHECK(gate(with_idle(MadeUpRun::with_flips(1000, 25, 0), 100)).verdict == Verdict::kFail);
  }
}

TEST_CASE("evidence: a sample that does not count can still fail a cell") {
  MadeUpRun made = MadeUpRun::with_flips(200, 60, 0);
  made.change("h2o", [](SampleRecord& one) { one.answered_before_compression = one.sample < 60; });
  CHECK(gate(made).verdict == Verdict::kFail);
}

// A run of the perplexity task, whose cell has `full`'s predictions in the first slice.
MadeUpRun with_divergences(const std::vector<double>& divergences) {
  MadeUpRun made;
  made.run.report.tasks = {{.name = "uuid",
                            .metrics = {{"kl", MetricKind::kRatio, false},
                                        {"kl@0-63", MetricKind::kRatio, false},
                                        {"kl@64-127", MetricKind::kRatio, false},
                                        {"agreement@64-127"}}}};
  made.add(uuid_cell("full"), std::vector<double>(divergences.size(), 0));
  made.add(uuid_cell("h2o"), divergences);
  change_all(made, [](SampleRecord& record) {
    record.output.reset();
    record.scores[1].value = 0;
    record.scores[3].value = 1;
  });
  return made;
}

TEST_CASE("evidence: a slice that ends before the first eviction tests nothing") {
  const MadeUpRun made = with_divergences(std::vector<double>(80, 0.01));
  const auto on = [&](const std::string& metric, const std::string& limit = "max_drop") {
    return gate(made, fmt::format(R"({{"{}": 0.05, "metric": "{}"}})", limit, metric));
  };
  check_cannot_pass(on("kl@0-63"), "came before the cache was compressed");
  check_cannot_pass(on("kl@0-63", "ceiling"), "came before the cache was compressed");
  check_passes(on("kl@64-127"));
  check_passes(on("agreement@64-127"));
}

TEST_CASE("evidence: an unbounded metric needs 16 samples") {
  for (const std::string_view rules : {kFivePoints, {R"({"ceiling": 0.05})"}}) {
    CHECK(gate(with_divergences({0.001, 0.002}), rules).lacks_only_samples());
    CHECK(gate(with_divergences(std::vector<double>(15, 0.001)), rules).lacks_only_samples());
    check_passes(gate(with_divergences(std::vector<double>(16, 0.001)), rules));
  }
  CHECK(contains(gate(with_divergences({0.001, 0.002})).checks[0].reason, "about 16 samples"));
  check_passes(gate(with_divergences({0.001, 0.002}), kObserved));
  CHECK(gate(with_divergences({0.5, 0.51, 0.52})).verdict == Verdict::kFail);
}

TEST_CASE(
    "evidence: a long-tailed divergence just above the limit passes at most 2.5% of the time") {
  constexpr int kTrials = 400;
  const MetricDescription divergence{"kl", MetricKind::kRatio, false};
  Rng rng(6);
  for (const double sigma : {0.5, 1.0, 2.0}) {
    for (const int n : {5, 16, 40}) {
      const double mean = std::exp(sigma * sigma / 2);
      int false_passes = 0;
      int sound_passes = 0;
      for (int trial = 0; trial < kTrials; ++trial) {
        std::vector<ScorePair> pairs(n);
        for (ScorePair& pair : pairs) {
          const double radius = std::sqrt(-2 * std::log1p(-rng.fraction()));
          pair.score.value =
              std::exp(sigma * radius * std::cos(2 * std::numbers::pi * rng.fraction()));
        }
        const double high = cautious_drop(divergence, pairs).high;
        false_passes += high < mean;
        sound_passes += high < 10 * mean;
      }
      INFO("sigma ", sigma, ", n ", n);
      CHECK(false_passes <= 0.025 * kTrials);
      if (n == 40 && sigma <= 1) CHECK(sound_passes >= 0.85 * kTrials);
    }
  }
}

MadeUpRun answered_outside(bool by_servers) {
  MadeUpRun made = lossless();
  change_all(made, [&](SampleRecord& record) {
    record = {.cell = {"uuid", 512, record.cell.policy},
              .sample = record.sample,
              .prompt_sha256 = record.prompt_sha256,
              .output = record.output,
              .scores = record.scores,
              .from_server = by_servers};
  });
  return made;
}

TEST_CASE("evidence: two servers have to differ in a token or a log-probability") {
  MadeUpRun made = answered_outside(true);
  check_cannot_pass(gate(made), "never differed");
  SUBCASE("in a token") {
    made.run.records.back().output = " 12345";
    check_passes(gate(made));
  }
  SUBCASE("in log-probabilities") {
    made.change("full", [](SampleRecord& record) { record.reply_logprob = -0.25; });
    check_cannot_pass(gate(made), "never differed");
    made.change("h2o", [](SampleRecord& record) { record.reply_logprob = -0.25; });
    check_cannot_pass(gate(made), "never differed");
    made.change("h2o", [](SampleRecord& record) { record.reply_logprob = -0.2500001; });
    check_cannot_pass(gate(made), "never differed");
    made.run.records.back().reply_logprob = -0.26;
    check_cannot_pass(gate(made), "1 of 120");
    made.change("h2o", [](SampleRecord& record) { record.reply_logprob = -0.26; });
    check_passes(gate(made));
    check_passes(gate(made, kFivePoints, &made));
  }
  SUBCASE("one at a time") {
    made.run.records.resize(120);
    check_cannot_pass(gate(made, kFivePoints, &made), "never differed");
    MadeUpRun other = made;
    other.run.records.back().output = " 12345";
    check_passes(gate(other, kFivePoints, &made));
  }
}

TEST_CASE("evidence: so do another program's predictions, unless they declare fewer bytes") {
  MadeUpRun made = answered_outside(false);
  check_cannot_pass(gate(made), "nothing shows that a cache was compressed");
  change_all(made, [](SampleRecord& record) { record.cache = CacheUse{.peak_bytes = 900}; });
  check_cannot_pass(gate(made), "nothing shows that a cache was compressed");
  made.change("h2o", [](SampleRecord& record) { record.cache->peak_bytes = 450; });
  check_passes(gate(made));
}

TEST_CASE("evidence: `full` has to do better than guessing") {
  const auto quiz = [](int right, int choices, int with_first_answer) {
    MadeUpRun made;
    made.run.report.tasks[0].is_probe = false;
    made.add(uuid_cell("full"), first_right(right, 200));
    made.add(uuid_cell("h2o"), first_right(right, 200));
    change_all(made, [&](SampleRecord& record) {
      record.loglikelihoods.assign(choices, -1);
      record.expected = {std::to_string(record.sample < with_first_answer ? 0 : record.sample)};
    });
    return made;
  };
  // Clopper-Pearson's lower ends, from SciPy: 0.2467 for 62 of 200, and 0.2513 for 63.
  const MadeUpRun guessing = quiz(62, 4, 0);
  check_cannot_pass(gate(guessing), "0.2500 that guessing scores");
  check_cannot_pass(gate(guessing, kObserved), "guessing");
  check_cannot_pass(gate(guessing, kFivePoints, &guessing), "guessing");
  check_passes(gate(quiz(63, 4, 0)));
  // A model that always gives the commonest answer, in a reply or as a choice.
  check_cannot_pass(gate(quiz(140, 0, 140)), "0.7000 that guessing scores");
  check_cannot_pass(gate(quiz(140, 2, 140)), "0.7000 that guessing scores");
  check_passes(gate(quiz(170, 2, 140)));

  // A twin that may be at chance, and may not, excuses no drop.
  const auto with_hard_cell = [&](int right) {
    MadeUpRun made = quiz(190, 2, 0);
    made.add(uuid_cell("tova"), first_right(right, 200));
    return made.change("tova", [](SampleRecord& record) {
      record.loglikelihoods = {-1, -1};
      record.expected = {std::to_string(record.sample)};
    });
  };
  const MadeUpRun doubtful = with_hard_cell(113);
  CHECK(gate(with_hard_cell(100), kFivePoints, &doubtful).verdict == Verdict::kUndecided);
  const MadeUpRun hopeless = with_hard_cell(104);
  CHECK(gate(hopeless, kFivePoints, &hopeless).count(Verdict::kUninformative) == 1);
  // Nor does one that is, since garbled answers score less than guesses.
  CHECK(gate(with_hard_cell(90), kFivePoints, &hopeless).verdict == Verdict::kUndecided);
}

TEST_CASE("evidence: so it has on a probe whose context offers few values") {
  const auto probe = [](const std::string& spec, int right) {
    MadeUpRun made;
    made.run.report.tasks = {probe_task(spec)};
    made.add({spec, 512, "full"}, first_right(right, 100));
    return made.add({spec, 512, "h2o", "20%", Regime::kStreaming}, first_right(right, 100));
  };
  for (const char* spec : {"latent:people=2", "late_query:keys=2", "lookalike:keys=2",
                           "overwrite:updates=2", "multi_turn:keys=2:turns=2"}) {
    check_cannot_pass(gate(probe(spec, 58)), "0.5000 that guessing scores");
    check_passes(gate(probe(spec, 70)));
  }
  check_passes(gate(probe("late_query", 58)));
}

TEST_CASE("evidence: a repeated prompt counts once") {
  const auto with_prompts = [](int prompts) {
    MadeUpRun made = lossless(80);
    change_all(made, [&](SampleRecord& record) {
      record.prompt_sha256 = std::to_string(record.sample % prompts);
    });
    return made;
  };
  for (const std::string_view rules : {kFivePoints, kObserved, {R"({"floor": 0.9})"}}) {
    check_cannot_pass(gate(with_prompts(1), rules), "1 of 80 (on 79, the prompt repeats");
  }
  check_passes(gate(with_prompts(72)));
  CHECK(gate(with_prompts(71)).verdict == Verdict::kUndecided);
}

TEST_CASE("evidence: the baseline is of the same model") {
  MadeUpRun made = lossless();
  made.manifest.model.weights_sha256 = "aaaa";
  made.manifest.model.config_sha256 = "cccc";
  MadeUpRun baseline = made;
  baseline.run.report.model_name = "a/copy";
  check_passes(gate(made, kFivePoints, &baseline));
  baseline.manifest.model.weights_sha256.clear();
  check_cannot_pass(gate(made, kFivePoints, &baseline), "another model: a/copy");

  // Predictions are of the model that their probes name.
  baseline.manifest = {.config = RunConfig{.grids = {}}, .origins = made.manifest.origins};
  baseline.manifest.model.probes_model = "org/model";
  check_passes(gate(made, kFivePoints, &baseline));
  baseline.manifest.model.probes_model = "org/larger";
  check_cannot_pass(gate(made, kFivePoints, &baseline), "another model: org/larger");

  baseline = made;
  baseline.manifest.model.weights_sha256 = "bbbb";
  check_cannot_pass(gate(made, kFivePoints, &baseline), "other weights");
  baseline = made;
  baseline.manifest.model.config_sha256 = "dddd";
  check_cannot_pass(gate(made, kFivePoints, &baseline), "config.json");
}

TEST_CASE("evidence: a server whose noise is known must differ by more than that") {
  MadeUpRun made = answered_outside(true);
  Rng rng(3);
  // Noise that is often none, so that the samples on which the cell has some are no fair choice.
  const auto with_noise = [&](const char* policy, double size) {
    made.change(policy, [&](SampleRecord& record) {
      record.reply_shift = rng.below(3) == 0 ? size * (0.5 + rng.fraction()) : 0;
      record.reply_logprob = -1 - *record.reply_shift;
    });
  };
  for (int trial = 0; trial < 10; ++trial) {
    with_noise("full", 0.02);
    with_noise("h2o", 0.02);
    check_cannot_pass(gate(made, R"({"max_drop": 0.2})"), "nothing shows that its server");
  }
  made.change("h2o", [](SampleRecord& record) { record.reply_shift = 0.04; });
  check_passes(gate(made));
}

TEST_CASE("evidence: two servers answer as the same model, or as the user named them") {
  MadeUpRun made = answered_outside(true);
  made.run.records.back().output = " 12345";
  made.manifest.config.endpoints = {{"full", "http://a/v1"}, {"h2o", "http://b/v1"}};
  change_all(made, [](SampleRecord& record) { record.answered_as = "small.gguf"; });
  check_passes(gate(made));
  MadeUpRun baseline = made;

  made.run.records.back().answered_as = "large.gguf";
  check_cannot_pass(gate(made), "on sample 119 its server answered as");
  made.change("h2o", [](SampleRecord& record) { record.answered_as = "small-fp8"; });
  check_cannot_pass(gate(made), "small-fp8");
  check_cannot_pass(gate(made, kFivePoints, &baseline), "small-fp8");
  made.manifest.config.endpoints[0].model = "small.gguf";
  made.manifest.config.endpoints[1].model = "small-fp8";
  check_passes(gate(made));
  made.manifest.config.endpoints[1].api = ServerApi::kChat;
  check_cannot_pass(gate(made), "may come from the requests");
}

TEST_CASE("evidence: report.json follows from samples.jsonl") {
  const StoredRun sound = lossless().done();
  const GateRules rules{.defaults = {.max_drop = 0.05}};
  check_passes(judge(sound, &sound, rules));
  StoredRun run = sound;
  Cell& cell = run.report.cells[1];
  std::string why = "does not follow from samples.jsonl";
  SUBCASE("a score") { cell.metrics[1].score.value = 0.5; }
  SUBCASE("an interval") { cell.metrics[0].vs_full->difference.low = 0; }
  SUBCASE("memory") { cell.cache->ratio_to_full = 0.1; }
  SUBCASE("a record") { run.records.back().scores[0].value = 0; }
  SUBCASE("samples that both files lack") {
    std::erase_if(run.records, [](const SampleRecord& record) { return record.sample == 7; });
    run.report.cells = summarise(run.report.tasks, run.records);
    why = "lacks sample 7 of the 120";
  }
  SUBCASE("a cell that both files lack") {
    run.records.resize(120);
    run.report.cells.pop_back();
    why = "lacks sample 0 of the 120 of uuid 512 h2o";
  }
  check_cannot_pass(judge(run, nullptr, rules), why);
  check_cannot_pass(judge(sound, &run, rules), why);
}

TEST_CASE("rounding is no regression, but a little more is") {
  constexpr std::string_view kNoDrop = R"({"max_drop": 0, "observed": true})";
  const MadeUpRun baseline = with_divergences({0.2, 0.3});
  const auto verdict = [&](double factor, const char* simd) {
    MadeUpRun made = with_divergences({0.2 * factor, 0.3 * factor});
    made.manifest.origins[0].simd = simd;
    return gate(made, kNoDrop, &baseline).verdict;
  };
  CHECK(verdict(1 + 1e-6, "AVX2") == Verdict::kPass);
  CHECK(verdict(1.002, "AVX2") == Verdict::kFail);
  CHECK(verdict(1.002, "NEON") == Verdict::kPass);
  CHECK(verdict(1.06, "NEON") == Verdict::kFail);

  const MadeUpRun right = lossless(100);
  const auto with_lost = [&](int lost, const char* simd) {
    MadeUpRun made = MadeUpRun::with_flips(100, lost, 0);
    made.manifest.origins[0].simd = simd;
    return gate(made, kNoDrop, &right).verdict;
  };
  CHECK(with_lost(1, "AVX2") == Verdict::kFail);
  CHECK(with_lost(2, "NEON") == Verdict::kUndecided);
  CHECK(with_lost(3, "NEON") == Verdict::kFail);
}

}  // namespace
}  // namespace kvstress::test
