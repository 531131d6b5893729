#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/files.h"
#include "common/rng.h"
#include "evaluator/statistics/distributions.h"
#include "evaluator/statistics/estimates.h"
#include "records/json_field.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

const MetricDescription kAccuracy{"acc"};
const MetricDescription kPerplexity{"perplexity", MetricKind::kPerplexity, false};

void check_ends(const Interval& interval, double low, double high, double tolerance) {
  INFO("[", interval.low, ", ", interval.high, "] should be [", low, ", ", high, "]");
  CHECK(std::abs(interval.low - low) <= tolerance);
  CHECK(std::abs(interval.high - high) <= tolerance);
}

std::vector<ScorePair> flips(int n, int lost, int gained) {
  std::vector<ScorePair> pairs(n, {{1}, {1}});
  std::fill_n(pairs.begin(), lost, ScorePair{{0}, {1}});
  std::fill_n(pairs.begin() + lost, gained, ScorePair{{1}, {0}});
  return pairs;
}

std::vector<JsonField> scipy(std::string_view group) {
  const std::string text = read_text_file(fixture("statistics/scipy.json"));
  return JsonField::parse(text, "scipy.json")[group].items();
}

// Varsi's recurrence: the chance that a flat Dirichlet mean of `values` is at most t.
double plain_chance_below(const std::vector<double>& values, double t) {
  std::vector<double> above;
  for (const double value : values) {
    if (value >= t) above.push_back(value - t);
  }
  std::vector<double> chances(above.size() + 1);
  chances[0] = 1;
  for (const double value : values) {
    for (size_t k = 1; value < t && k <= above.size(); ++k) {
      const double x = t - value;
      chances[k] = (above[k - 1] * chances[k] + x * chances[k - 1]) / (above[k - 1] + x);
    }
  }
  return chances.back();
}

bool has_warning(const Cell& cell, WarningCode code, std::optional<int> samples = {}) {
  return std::any_of(cell.warnings.begin(), cell.warnings.end(), [&](const CellWarning& warning) {
    return warning.code == code && warning.samples == samples;
  });
}

TEST_CASE("intervals and tests give the worked values") {
  check_ends(clopper_pearson(17, 20), 0.6211, 0.9679, 5e-5);
  check_ends(clopper_pearson(0, 20), 0, 0.1684, 5e-5);
  check_ends(compare(kAccuracy, flips(20, 0, 0)).difference, -0.1684, 0.1684, 5e-5);
  check_ends(compare(kAccuracy, flips(200, 3, 2)).difference, -0.0358, 0.0246, 5e-5);
  check_ends(compare(kAccuracy, flips(100, 12, 2)).difference, -0.1852, -0.0194, 5e-5);
  check_ends(compare(kAccuracy, flips(50, 15, 1)).difference, -0.4331, -0.1167, 5e-5);
  CHECK(mcnemar_p(0, 0) == 1);
  CHECK(mcnemar_p(3, 2) == doctest::Approx(1));
  CHECK(std::abs(mcnemar_p(12, 2) - 0.01294) < 5e-6);
  CHECK(std::abs(mcnemar_p(15, 1) - 0.000519) < 5e-7);

  std::vector<WeightedValue> f1 = {{-0.5}, {-0.25}, {0.1}, {0.2}};
  f1.resize(10);
  check_ends(BoundedSample(f1, -1, 1).interval(), -0.3554, 0.2874, 5e-5);
}

TEST_CASE("the smallest n that passes is the worked one") {
  struct Row {
    double margin;
    std::array<int, 3> by_lost;
  };
  for (const Row& row : {Row{0.1, {36, 54, 70}}, {0.05, {72, 110, 142}}, {0.01, {368, 555, 720}}}) {
    CHECK(fewest_samples_to_pass(kAccuracy, row.margin) == row.by_lost[0]);
    CHECK(samples_to_decide(kAccuracy, flips(20, 0, 0), row.margin) == row.by_lost[0]);
    for (int lost = 0; lost < 3; ++lost) {
      CHECK(compare(kAccuracy, flips(row.by_lost[lost], lost, 0)).difference.low >= -row.margin);
      CHECK(compare(kAccuracy, flips(row.by_lost[lost] - 1, lost, 0)).difference.low < -row.margin);
    }
  }
}

TEST_CASE("the samples that would decide do so, and fewer do not") {
  const int to_fail = samples_to_decide(kAccuracy, flips(50, 6, 1), 0.05).value();
  const int times = (to_fail + 49) / 50;
  CHECK(compare(kAccuracy, flips(50 * times, 6 * times, times)).difference.high < -0.05);
  const int fewer = times - 1;
  CHECK(compare(kAccuracy, flips(50 * fewer, 6 * fewer, fewer)).difference.high >= -0.05);
  CHECK(!samples_to_decide(kAccuracy, flips(100, 5, 0), 0.05));
  CHECK(!samples_to_decide(kAccuracy, flips(100, 0, 0), 0));
}

TEST_CASE("intervals and tests agree with SciPy") {
  for (const JsonField& row : scipy("proportions")) {
    const int n = row["n"].small_count();
    const int k = row["k"].small_count();
    check_ends(clopper_pearson(k, n), row["low"].number(), row["high"].number(), 1e-10);
    std::vector<WeightedValue> values(k, {1});
    values.resize(n);
    check_ends(BoundedSample(values, 0, 1).interval(), row["low"].number(), row["high"].number(),
               1e-8);
  }
  for (const JsonField& row : scipy("pairs")) {
    const PairedDifference paired = compare(
        kAccuracy,
        flips(row["n"].small_count(), row["lost"].small_count(), row["gained"].small_count()));
    check_ends(paired.difference, row["low"].number(), row["high"].number(), 1e-8);
    CHECK(std::abs(paired.mcnemar_p.value() / row["p"].number() - 1) < 1e-9);
  }
  for (const JsonField& row : scipy("students")) {
    const std::vector<double> full = row["full"].as<std::vector<double>>();
    std::vector<WeightedValue> scores;
    std::vector<ScorePair> pairs;
    double log_full = 0;
    for (const double value : row["cell"].as<std::vector<double>>()) {
      log_full -= full[scores.size()] / full.size();
      pairs.push_back({{value}, {full[scores.size()]}});
      scores.push_back({value});
    }
    const std::vector<double> logs = row["log_perplexity"].as<std::vector<double>>();
    check_ends(estimate(MetricKind::kPerplexity, scores), std::exp(logs[0]), std::exp(logs[1]),
               1e-5);
    const std::vector<double> ratio = row["log_ratio"].as<std::vector<double>>();
    check_ends(compare(kPerplexity, pairs).difference, std::exp(log_full) * std::expm1(ratio[0]),
               std::exp(log_full) * std::expm1(ratio[1]), 1e-5);
  }
}

TEST_CASE("Gaffke's interval equals Varsi's recurrence on any values") {
  Rng rng(1);
  for (int trial = 0; trial < 150; ++trial) {
    const int n = trial < 8 ? 700 : rng.between(1, trial % 2 == 0 ? 4 : 80);
    const double spread = rng.pick(std::array{1.0, 0.1, 1e-3});
    const double levels = rng.pick(std::array{1.0, 4.0, 1e9});
    std::vector<double> values(n);
    std::vector<WeightedValue> weighted;
    for (double& value : values) {
      // A few large values among many small ones are the hard case.
      const double scale = rng.below(n) == 0 ? 1 : spread;
      value = scale * std::round((2 * rng.fraction() - 1) * levels) / levels;
      weighted.push_back({value});
    }
    const Interval interval = BoundedSample(weighted, -1, 1).interval();
    INFO("trial ", trial);
    values.push_back(-1);
    if (interval.low > -1) CHECK(std::abs(plain_chance_below(values, interval.low) - kTail) < 1e-7);
    values.back() = 1;
    if (interval.high < 1) {
      CHECK(std::abs(plain_chance_below(values, interval.high) - (1 - kTail)) < 1e-7);
    }
  }
}

TEST_CASE("with no sample flipped, the interval has its closed form at any n") {
  for (const int n : {1, 2, 10, 368, 5000, 200'000}) {
    const double end = 1 - std::pow(kTail, 1.0 / n);
    check_ends(compare(kAccuracy, flips(n, 0, 0)).difference, -end, end, 1e-9);
  }
}

TEST_CASE("the paired interval excludes 0 exactly when McNemar's p is below 0.05") {
  for (int lost = 0; lost <= 14; ++lost) {
    for (int gained = 0; gained <= lost; ++gained) {
      const PairedDifference paired = compare(kAccuracy, flips(40, lost, gained));
      CHECK((paired.difference.high < 0) == (paired.mcnemar_p.value() < 0.05));
    }
  }
}

TEST_CASE("weighted metrics are ratios of sums") {
  const std::vector<WeightedValue> pages = {{-30, 10}, {-500, 100}, {-70, 40}};
  CHECK(estimate(MetricKind::kPerplexity, pages).value == doctest::Approx(std::exp(4)));
  CHECK(estimate(MetricKind::kBitsPerByte, pages).value == doctest::Approx(4 / std::numbers::ln2));
  const std::vector<WeightedValue> shares = {{1, 30}, {0.2, 10}};
  const Interval agreement = estimate(MetricKind::kBoundedMean, shares);
  CHECK(agreement.value == doctest::Approx(0.8));
  CHECK((0 < agreement.low && agreement.low < 0.8 && 0.8 < agreement.high && agreement.high < 1));
  CHECK(estimate(MetricKind::kRatio, std::vector<WeightedValue>{{0.1, 5}, {9, 5}}).low == 0);
  CHECK(std::isinf(estimate(MetricKind::kPerplexity, std::span(pages).first(1)).high));

  const std::vector<ScorePair> worse = {{{-40, 10}, {-30, 10}}, {{-20, 10}, {-20, 10}}};
  const PairedDifference paired = compare(kPerplexity, worse);
  CHECK(paired.difference.value == doctest::Approx(std::exp(3) - std::exp(2.5)));
  CHECK((paired.lost == 1 && paired.gained == 0 && !paired.mcnemar_p));
}

TEST_CASE("the interval of a ratio of sums covers about 95%") {
  Rng rng(2);
  int covered = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<WeightedValue> pages(40);
    for (WeightedValue& page : pages) {
      page.weight = rng.between(10, 200);
      page.value = -page.weight * (2 + 2 * rng.fraction());
    }
    const Interval interval = estimate(MetricKind::kPerplexity, pages);
    covered += interval.low <= std::exp(3) && std::exp(3) <= interval.high;
  }
  CHECK((covered > 1860 && covered < 1940));
}

TEST_CASE("a cell has its scores, its difference from full and its memory") {
  MadeUpRun made = MadeUpRun::with_flips(50, 15, 1);
  made.add({"uuid", 512, "h2o", "20%", Regime::kBeforeQuestion}, first_right(1, 4));
  made.change("h2o", [](SampleRecord& record) {
    record.cache->policy_bytes = record.sample == 3 ? 100 : 50;
    record.cache->mean_policy_bytes = 45;
    record.budget_entries = 100 + record.sample;
  });
  const std::vector<Cell> cells = made.done().report.cells;
  REQUIRE(cells.size() == 3);
  CHECK(!cells[0].metrics[0].vs_full);
  const CellMetric& metric = cells[1].metrics[0];
  CHECK(metric.score.value == 0.7);
  CHECK(metric.standard_error.value() == doctest::Approx(std::sqrt(0.7 * 0.3 / 49)));
  CHECK((metric.vs_full->lost == 15 && metric.vs_full->gained == 1));
  CHECK(metric.vs_full->difference.value == -0.28);
  CHECK(cells[1].cache->shown_bytes == 300);
  CHECK(cells[1].cache->ratio_to_full == 0.3);
  CHECK(cells[1].median_budget_entries == 124.5);
  CHECK(cells[1].evicted == 400);
  CHECK(cells[2].metrics[0].vs_full->n == 4);
  CHECK(cells[2].cache->shown_bytes == 225);
  CHECK(cells[2].cache->ratio_to_full == 0.25);
}

TEST_CASE("cells do not depend on the order of the records") {
  Rng rng(3);
  MadeUpRun made;
  for (const CellKey& key : {uuid_cell("tova", "64t"), uuid_cell("h2o", "10x"), uuid_cell("full"),
                             uuid_cell("h2o", "50%"), uuid_cell("full:kv=int4")}) {
    made.add(key, first_right(0, 30));
  }
  for (SampleRecord& record : made.run.records) {
    record.scores[0].value = rng.fraction();
    record.depth = rng.fraction();
    record.cache->mean_bytes = 100 * rng.fraction();
  }
  const std::vector<Cell> cells = made.done().report.cells;
  std::string order;
  for (const Cell& cell : cells) order += cell.key.policy + cell.key.budget.value_or("") + " ";
  CHECK(order == "full full:kv=int4 h2o50% h2o10x tova64t ");
  for (int trial = 0; trial < 5; ++trial) {
    rng.shuffle(made.run.records);
    CHECK(made.done().report.cells == cells);
  }
}

TEST_CASE("cells warn of what makes their numbers mean less") {
  MadeUpRun made;
  made.add(uuid_cell("full"), first_right(8, 10)).add(uuid_cell("h2o"), first_right(2, 10));
  CHECK(made.done().report.cells[1].warnings.empty());

  made.change("h2o", [](SampleRecord& record) {
    // Samples 0 and 1 are right, and 5 had given its wrong answer.
    record.hit_cap = record.sample < 6;
    record.settled = record.sample == 5;
    record.protection_fills_budget = record.sample < 4;
    record.evicted = record.sample < 2 ? 0 : 5;
    if (record.sample == 0) record.warnings = {"cut to the window"};
  });
  made.run.records[0].scores[0].value = 0;
  made.run.report.tasks[0].items = 10;
  made.run.report.tasks[0].official_items = 99;
  const Cell cell = made.done().report.cells[1];
  CHECK(has_warning(cell, WarningCode::kHitCap, 3));
  CHECK(has_warning(cell, WarningCode::kOnlyProtected, 4));
  CHECK(cell.protected_share == 0.4);
  CHECK(has_warning(cell, WarningCode::kSomeNotEvicted, 2));
  CHECK(has_warning(cell, WarningCode::kSample, 1));
  CHECK(has_warning(cell, WarningCode::kWeakFull));
  CHECK(has_warning(cell, WarningCode::kPartialSplit));

  made.change("h2o", [](SampleRecord& record) { record.evicted = 0; });
  CHECK(has_warning(made.done().report.cells[1], WarningCode::kNothingEvicted));
  made.change("h2o", [](SampleRecord& record) { record.evicted.reset(); });
  CHECK(!has_warning(made.done().report.cells[1], WarningCode::kNothingEvicted));
  CHECK(has_warning(MadeUpRun().add(uuid_cell("h2o"), {1}).done().report.cells[0],
                    WarningCode::kNoFull));
}

TEST_CASE("multiple choice is warned of unless full is shown to beat guessing") {
  // Half of the items have 2 choices and half 4, so guessing scores 37.5%.
  const auto is_warned = [](int right, size_t fewest_choices) {
    MadeUpRun made;
    made.run.report.tasks[0].is_probe = false;
    made.add(uuid_cell("full"), first_right(right, 100)).add(uuid_cell("h2o"), first_right(0, 100));
    for (SampleRecord& record : made.run.records) {
      record.loglikelihoods.assign(record.sample % 2 == 0 ? fewest_choices : 4, -1);
    }
    return has_warning(made.done().report.cells[1], WarningCode::kFullAtChance);
  };
  // By SciPy's binomtest, the intervals of 47 and 48 in 100 start at 36.9% and 37.9%.
  CHECK(is_warned(47, 2));
  CHECK_FALSE(is_warned(48, 2));
  CHECK_FALSE(is_warned(20, 1));
}

TEST_CASE("a probe without its needle is expected to score nothing") {
  for (const std::string task : {"uuid:control=absent", "uuid:control=none"}) {
    MadeUpRun made;
    made.run.report.tasks = {probe_task(task)};
    const Cell cell = made.add({task, 512, "full"}, {0, 0}).done().report.cells[0];
    CHECK(has_warning(cell, WarningCode::kWeakFull) == task.ends_with("none"));
  }
}

TEST_CASE("records that cannot be summarised are refused") {
  const auto error_after = [](void (*spoil)(SampleRecord&)) {
    return error_of([&] { MadeUpRun::with_flips(3, 0, 0).change("h2o", spoil).done(); });
  };
  CHECK(contains(error_after([](auto& r) { r.sample = 1; }), "sample 1: recorded twice"));
  CHECK(contains(error_after([](auto& r) { r.scores[0].value = 85; }), "85 is out of range"));
  CHECK(contains(error_after([](auto& r) { r.scores[0].value = NAN; }), "out of range"));
  CHECK(contains(error_after([](auto& r) { r.scores[0].metric = "f1"; }), "no metric \"f1\""));
  CHECK(contains(error_after([](auto& r) { r.cell.task = "x"; }), "does not describe"));
  CHECK(contains(error_after([](auto& r) { r.prompt_sha256 = "0"; }), "not that of `full`"));
}

}  // namespace
}  // namespace kvstress::test
