// Verdicts that hold however often one looks, and for losses that are rare and large.
#include <doctest/doctest.h>

#include <fmt/ranges.h>

#include <cmath>
#include <cstdlib>

#include "common/json.h"
#include "common/rng.h"
#include "evaluator/statistics/betting.h"
#include "tests/evaluator/gate/judged.h"
#include "tests/support/simulations.h"

namespace kvstress::test {
namespace {

const MetricDescription kAnytimeAccuracy{.name = "acc", .is_anytime = true};

MetricDescription reply_divergence(bool is_anytime) {
  return {kKlDivergence, MetricKind::kRatio, false, true, is_anytime};
}

ScorePair lost_if(bool is_lost) { return {{is_lost ? 0.0 : 1.0}, {1}}; }

// The share of the runs in which the interval, looked at after each of `looks`, ever passes.
double false_passes(const MetricDescription& metric, double limit, const std::vector<int>& looks,
                    const std::function<ScorePair(Rng&)>& draw, int runs = 400) {
  int passes = 0;
  for (int run = 0; run < runs; ++run) {
    Rng rng(run);
    std::vector<ScorePair> pairs;
    passes += std::ranges::any_of(looks, [&](int look) {
      while (std::ssize(pairs) < look) pairs.push_back(draw(rng));
      return observed_drop(metric, pairs) < limit && cautious_drop(metric, pairs).high <= limit;
    });
  }
  return static_cast<double>(passes) / runs;
}

TEST_CASE("the betting interval ends where the winnings reach 40, by arithmetic") {
  const double high = BettingSample(std::vector<WeightedValue>(50), -1, 1).interval().high;
  const std::vector<std::pair<double, double>> gamblers = {
      {0.95, 0.35}, {0.7, 0.25},   {0.45, 0.15},   {0.25, 0.1},  {0.125, 0.06},
      {0.06, 0.04}, {0.03, 0.025}, {0.015, 0.015}, {0.007, 0.01}};
  double stakes = 0;
  double winnings = 0;
  for (const auto& [risk, stake] : gamblers) {
    stakes += stake;
    winnings += stake * std::pow(1 + risk * high / (1 - high), 50);
  }
  CHECK(stakes == doctest::Approx(1));
  CHECK(winnings == doctest::Approx(40));
}

TEST_CASE("a broken cell is decided in eight samples, and a flawless one in 93") {
  CHECK(cautious_drop(kAnytimeAccuracy, std::vector(8, lost_if(true))).low > 0.05);
  CHECK(fewest_samples_to_pass(kAnytimeAccuracy, 0.05) == 93);
  CHECK(cautious_drop(kAnytimeAccuracy, std::vector(93, lost_if(false))).high <= 0.05);
  CHECK(cautious_drop(kAnytimeAccuracy, std::vector(92, lost_if(false))).high > 0.05);
}

TEST_CASE("looking again and again breaks the fixed interval, and not the anytime one") {
  const std::vector<int> looks = {12, 16, 20, 24, 28, 32, 40, 50, 63, 78, 97, 122};
  const auto draw = [](Rng& rng) { return lost_if(rng.fraction() < 0.301); };
  CHECK(false_passes({.name = "acc"}, 0.3, looks, draw) > 0.04);
  CHECK(false_passes(kAnytimeAccuracy, 0.3, looks, draw) <= 0.025);
}

TEST_CASE("a divergence that comes from one lost answer in thirty is not passed unseen") {
  for (const bool is_anytime : {false, true}) {
    const MetricDescription metric = reply_divergence(is_anytime);
    const auto draw_for = [&](bool evicts) {
      return [&, evicts](Rng& rng) {
        const double nats = rng.fraction() < 1.0 / 30 ? 50 : 0.01 * rng.fraction();
        return pair_of(metric, {nats, 40}, {0, 40}, 0, evicts);
      };
    };
    const double limit = 50.0 / 30 / 40;
    const std::vector<int> looks = is_anytime ? std::vector{16, 24, 40, 63} : std::vector{40};
    CHECK(false_passes(metric, limit, looks, draw_for(true)) <= 0.025);
    CHECK(false_passes(metric, limit, looks, draw_for(false)) > 0.1);
  }
}

// With KVSTRESS_SIMULATIONS=N, this prints the rates of false passes.
TEST_CASE("real replies whose divergence is just above the limit pass at most 2.5% of the time") {
  Json cells = read_json_file(fixture("statistics/divergences.json"));
  // A cell that is mild on most samples, and loses the whole key on two.
  Json& mixed = cells["mixed"] = cells["uuid keydiff 85%"];
  for (const int sample : {0, 1}) mixed[sample] = cells.at("uuid snapkv 85%")[sample];
  std::vector<int> rounds = {16};
  while (rounds.back() < simulations() / 2)
    rounds.push_back(rounds.back() + std::max(4, rounds.back() / 8));
  for (const auto& item : cells.items()) {
    const Json& replies = item.value();
    const auto pair_at = [&](size_t index) {
      const auto tokens = replies[index][1].get<double>();
      return pair_of(reply_divergence(false), {replies[index][0].get<double>(), tokens},
                     {0, tokens}, 0, !item.key().ends_with("int8"));
    };
    std::vector<ScorePair> all;
    all.reserve(replies.size());
    while (all.size() < replies.size()) all.push_back(pair_at(all.size()));
    const double limit = observed_drop(reply_divergence(false), all);
    const auto rate = [&](bool is_anytime, const std::vector<int>& looks) {
      const auto draw = [&](Rng& rng) {
        return all[rng.between(0, static_cast<int>(all.size()) - 1)];
      };
      return false_passes(reply_divergence(is_anytime), limit, looks, draw,
                          simulations() > 200 || item.key() == "mixed" ? simulations() : 40);
    };
    const std::array rates = {rate(false, {16}), rate(false, {40}), rate(false, {150}),
                              rate(true, rounds)};
    INFO(item.key());
    CHECK(std::ranges::max(rates) <= 0.025);
    if (simulations() > 200)
      fmt::print("| {} | {:.2g} | {} |\n", item.key(), limit, fmt::join(rates, " | "));
  }
}

TEST_CASE("a quantiser's small divergence passes a limit that one wrong token would not exceed") {
  const MetricDescription metric = reply_divergence(false);
  const std::vector pairs(40, pair_of(metric, {0.004, 40}, {0, 40}, 0, false));
  // Gaffke's end for 40 equal values and one that is 5 nats further.
  const double high = 1e-4 + 5.0 / 40 * (1 - std::pow(0.025, 1.0 / 40));
  CHECK(cautious_drop(metric, pairs).high == doctest::Approx(high));
}

TEST_CASE("repeats in which nothing was compressed do not dilute the others") {
  MadeUpRun made;
  made.add(uuid_cell("full"), std::vector(200, 1.0))
      .add(uuid_cell("h2o"), std::vector(200, 0.9375));
  const RepeatedReply right{.scores = {{"exact_match", 1}}};
  made.change("full", [&](SampleRecord& record) { record.repeats.assign(16, right); });
  made.change("h2o", [&](SampleRecord& record) {
    record.repeats.assign(16, right);
    record.repeats[record.sample % 16].scores[0].value = 0;
  });
  CHECK(gate(made, R"({"max_drop": 0.2})").verdict == Verdict::kPass);
  made.change("h2o", [&](SampleRecord& record) {
    for (RepeatedReply& repeat : record.repeats) repeat.is_idle = repeat.scores[0].value == 1;
  });
  const GateResult result = gate(made, R"({"max_drop": 0.2})");
  CHECK(result.verdict == Verdict::kFail);
  CHECK(result.checks.at(0).measured.value().value == 1);
}

TEST_CASE("a difference in answer_logprob leaves out the same tokens on both sides") {
  MadeUpRun made;
  made.run.report.tasks[0].metrics = {{kAnswerLogprob, MetricKind::kRatio, true, true}};
  made.add(uuid_cell("full"), std::vector(20, -3.0)).add(uuid_cell("h2o"), std::vector(20, -2.5));
  made.change("h2o", [](SampleRecord& record) { record.answer_logprob_left_out = -2; });
  CHECK(made.done().report.cells.at(1).metrics.at(0).vs_full.value().difference.value == -1.5);
  const GateResult result = gate(made, R"({"max_drop": 1})");
  CHECK(result.verdict == Verdict::kFail);
  CHECK(result.checks.at(0).measured.value().value == 1.5);

  // A one-token answer that precedes the cut has the very bits of `full`.
  made.change("h2o", [](SampleRecord& record) {
    record.answer_logprob_left_out.reset();
    record.scores[0].value = -3;
  });
  check_cannot_pass(gate(made, R"({"max_drop": 100})"), "came before the cache was compressed");
}

}  // namespace
}  // namespace kvstress::test
