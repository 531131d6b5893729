#include <cmath>

#include "common/rng.h"
#include "evaluator/statistics/units.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// Sample i has the prompt of item i % items.
Cell cell_over(MadeUpRun made, int items) {
  for (SampleRecord& record : made.run.records) {
    record.prompt_sha256 = std::to_string(record.sample % items);
    record.depth = 0.5;
  }
  return made.done().report.cells.at(1);
}

TEST_CASE("one item repeated 80 times has the intervals of one sample, and the score and n of 80") {
  const Cell cell = cell_over(MadeUpRun::with_flips(80, 0, 0), 1);
  const CellMetric& metric = cell.metrics.at(0);
  CHECK((cell.n == 80 && metric.n == 80 && metric.vs_full->n == 80));
  CHECK(metric.score.value == 1);
  // With one value, the mean is uniform between it and the end of the range.
  CHECK(metric.score.low == doctest::Approx(0.025));
  CHECK(metric.vs_full->difference.low == doctest::Approx(-0.975));
  CHECK(cell.by_depth.at(0).score.low == doctest::Approx(0.025));
  CHECK(!metric.standard_error);
  CHECK(cell.warnings.at(0).code == WarningCode::kRepeatedPrompts);
  CHECK(cell.warnings[0].samples == 79);

  const Cell distinct = cell_over(MadeUpRun::with_flips(80, 0, 0), 80);
  CHECK(distinct.metrics[0].score.low == doctest::Approx(std::pow(0.025, 1.0 / 80)));
  CHECK(distinct.warnings.empty());
}

TEST_CASE("a data set that is run four times over says what it says once") {
  Rng rng(1);
  for (const MetricKind kind : {MetricKind::kBoundedMean, MetricKind::kRatio}) {
    std::vector<double> full(12);
    std::vector<double> own(12);
    for (double& score : full) score = rng.between(0, 3) > 0;
    for (double& score : own) score = rng.between(0, 3) > 1;
    const auto cell_of = [&](int rounds) {
      MadeUpRun made;
      made.run.report.tasks[0].metrics = {{"score", kind}};
      std::vector<double> all_full;
      std::vector<double> all_own;
      for (int round = 0; round < rounds; ++round) {
        all_full.insert(all_full.end(), full.begin(), full.end());
        all_own.insert(all_own.end(), own.begin(), own.end());
      }
      made.add(uuid_cell("full"), all_full).add(uuid_cell("h2o"), all_own);
      made.change("h2o",
                  [](SampleRecord& record) { record.output_ids.resize(1 + record.sample % 3); });
      return cell_over(made, 12);
    };
    const Cell once = cell_of(1);
    const Cell often = cell_of(4);
    const CellMetric& a = once.metrics[0];
    const CellMetric& b = often.metrics[0];
    CHECK(b.score.low == doctest::Approx(a.score.low));
    CHECK(b.score.high == doctest::Approx(a.score.high));
    CHECK(b.standard_error.value_or(-1) == doctest::Approx(a.standard_error.value_or(-1)));
    CHECK(b.vs_full->difference.low == doctest::Approx(a.vs_full->difference.low));
    CHECK(b.vs_full->difference.high == doctest::Approx(a.vs_full->difference.high));
    CHECK(b.vs_full->mcnemar_p == a.vs_full->mcnemar_p);
    CHECK(b.vs_full->lost == 4 * a.vs_full->lost);
    CHECK(often.generation->vs_full->length_ratio_low.value() ==
          doctest::Approx(once.generation->vs_full->length_ratio_low.value()));
  }
}

TEST_CASE("repeats never change a value's bits, and without them no interval's change") {
  Rng rng(2);
  for (int trial = 0; trial < 40; ++trial) {
    const MetricDescription metric{"score", static_cast<MetricKind>(trial % 4)};
    std::vector<WeightedValue> scores;
    std::vector<ScorePair> pairs;
    std::vector<PromptId> distinct;
    std::vector<PromptId> repeated;
    for (int sample = 0; sample < 8; ++sample) {
      const double weight = rng.between(1, 3);
      scores.push_back({rng.fraction(), weight});
      pairs.push_back({scores.back(), {rng.fraction(), weight}});
      distinct.push_back(sample);
      repeated.push_back(rng.between(0, 4));
    }
    CHECK(estimate(metric, scores, distinct) == estimate(metric.kind, scores));
    CHECK(compare(metric, pairs, distinct) == compare(metric, pairs));
    CHECK(estimate(metric, scores, repeated).value == estimate(metric.kind, scores).value);
    CHECK(compare(metric, pairs, repeated).difference.value ==
          compare(metric, pairs).difference.value);
  }
}

}  // namespace
}  // namespace kvstress::test
