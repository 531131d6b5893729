#include <map>

#include "evaluator/tools/search/boundary.h"
#include "tests/evaluator/search/simulated_model.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// Records whose scores a function gives.
class ScriptedModel final : public RecordSource {
 public:
  using Script = std::function<double(const CellKey&, int sample)>;
  explicit ScriptedModel(Script script) : script_(std::move(script)) {}

  void evaluate(std::span<const SampleRange> ranges) override {
    for (const auto& [cell, first, end] : ranges) {
      for (int sample = first; sample < end; ++sample) {
        records[cell][sample] = {.cell = cell,
                                 .sample = sample,
                                 .prompt_sha256 = std::to_string(sample % prompts),
                                 .expected = {std::to_string(sample % answers)},
                                 .output = "",
                                 .scores = {{"m", script_(cell, sample)}},
                                 .evicted = evicted};
      }
    }
  }
  const SampleRecord& record(const CellKey& cell, int sample) const override {
    return records.at(cell).at(sample);
  }

  std::map<CellKey, std::map<int, SampleRecord>> records;
  int evicted = 1;
  int prompts = 1'000'000;
  int answers = 1'000'000;

 private:
  Script script_;
};

Ladder budgets(int samples, const MetricDescription& metric = {"m"}) {
  Ladder ladder{{.name = "t", .is_probe = true, .metrics = {metric}}, metric, {}, samples};
  for (const char* budget : {"2x", "3x", "4x", "5x", "6x"}) {
    ladder.cells.push_back({"t", 512, "p", budget, Regime::kStreaming});
  }
  return ladder;
}

Boundary search(const Ladder& ladder, RecordSource& source, double max_drop = 0.1) {
  return find_boundaries({&ladder, 1}, {.max_drop = max_drop}, source).each[0];
}

}  // namespace

TEST_CASE("search: the fewest samples are exactly enough") {
  // 0.9^36 < 0.025 < 0.9^35.
  CHECK(fewest_search_samples({"m"}, 0.1) == 2 * 36);
  CHECK(default_search_samples({"m"}, 0.1) == 8 * 36);
  ScriptedModel model([](const CellKey&, int) { return 1; });
  for (const int samples : {0, 1, 71}) CHECK(search(budgets(samples), model).lacks_samples);
  CHECK(model.records.empty());
  CHECK(search(budgets(72), model).safe_up_to == 4);
}

TEST_CASE("search: a schedule has at most four looks, and ends with the screening samples") {
  for (const int samples : {72, 73, 93, 96, 288, 1001, 1'000'000}) {
    const ScreenSchedule schedule(budgets(samples), 0.1);
    CHECK(schedule.looks.size() <= 4);
    CHECK(schedule.looks.front() >= 36);
    CHECK(schedule.looks.back() == samples / 2);
    CHECK(schedule.pauses.back() == samples / 2);
  }
}

TEST_CASE("search: screening's test is the gate's interval") {
  Rng rng(3);
  for (int trial = 0; trial < 200; ++trial) {
    const MetricDescription metric{
        "m", trial % 4 == 0 ? MetricKind::kRatio : MetricKind::kBoundedMean, trial % 3 != 0};
    std::vector<ScorePair> pairs(rng.between(2, 60));
    for (ScorePair& pair : pairs) pair = {{rng.between(0, 2) / 2.0}, {rng.between(0, 2) / 2.0}};
    const double limit = 0.5 * rng.fraction();
    CHECK(shows_drop_within(metric, pairs, limit, kTail) ==
          (cautious_drop(metric, pairs).high <= limit));
  }
}

TEST_CASE("search: the answer rests on samples that screening never saw") {
  // 6x and 5x are lossless on the first half alone.
  ScriptedModel model([](const CellKey& cell, int i) { return i < 100 || cell.budget < "5x"; });
  const Boundary found = search(budgets(200), model);
  CHECK(found.rungs[4].screening == Screening::kCleared);
  CHECK(found.rungs[4].confirmation->verdict == Verdict::kFail);
  CHECK(found.rungs[4].confirmation->lost.size() == 100);
  CHECK(found.safe_up_to == 2);
  CHECK(found.rungs[2].confirmation->n == 100);
  CHECK(!found.rungs[1].confirmation);

  ScriptedModel worse([](const CellKey& cell, int i) { return i < 100 || cell.budget < "4x"; });
  CHECK(!search(budgets(200), worse).safe_up_to);
}

TEST_CASE("search: samples go to the boundary, and budgets are asked for together") {
  SimulatedModel model({"slope", {0, 0, 0.03, 0.6, 0.6, 0}}, 576);
  const Boundary found = search(model.ladder(), model, 0.05);
  CHECK(found.rungs[0].samples == 94);
  CHECK(found.rungs[2].samples > 94);
  CHECK(found.rungs[3].samples <= 36);
  CHECK(found.rungs[5].screening == Screening::kOpen);
  CHECK(model.calls()[0].size() == 2 * 6);
}

TEST_CASE("search: a budget that evicts nothing is no answer") {
  ScriptedModel model([](const CellKey&, int) { return 1; });
  model.evicted = 0;
  const Boundary found = search(budgets(100), model);
  CHECK(!found.safe_up_to);
  CHECK(contains(found.rungs[4].confirmation->reason, "never took effect"));
  CHECK(!found.rungs[3].confirmation);
}

TEST_CASE("search: a model that guesses is safe at no budget") {
  Ladder ladder = budgets(288);
  ladder.task.is_probe = false;
  const auto with_accuracy = [&](int right_of_four) {
    ScriptedModel model([=](const CellKey&, int sample) { return sample % 4 < right_of_four; });
    model.answers = 4;
    return search(ladder, model);
  };
  CHECK(!with_accuracy(1).safe_up_to);
  CHECK(contains(with_accuracy(1).rungs[0].obstacle, "0.2500 that guessing scores"));
  CHECK(with_accuracy(2).safe_up_to == 4);
}

TEST_CASE("search: a repeated prompt counts once") {
  ScriptedModel model([](const CellKey&, int) { return 1; });
  model.prompts = 3;
  const Boundary found = search(budgets(288), model);
  CHECK(!found.safe_up_to);
  CHECK(contains(found.rungs[0].obstacle, "repeats an earlier one"));
  // Enough to screen with, but none is left to be fresh.
  ScriptedModel few([](const CellKey&, int) { return 1; });
  few.prompts = 45;
  CHECK(!search(budgets(90), few).safe_up_to);
}

TEST_CASE("search: lengths are climbed in turn, and end where full itself fails") {
  Ladder ladder = budgets(200);
  for (int i = 0; i < 5; ++i) ladder.cells[i] = {"t", 512 << i, "p", "64t", Regime::kStreaming};
  ScriptedModel model([](const CellKey& cell, int) { return cell.length != 2048; });
  const Boundary found = search(ladder, model);
  CHECK(found.safe_up_to == 1);
  CHECK(found.rungs[2].screening == Screening::kObstructed);
  CHECK(found.rungs[2].samples < 20);
  CHECK(!model.records.contains(ladder.cells[3]));
}

TEST_CASE("search: where lower is better, the drop is the rise") {
  const MetricDescription divergence{"m", MetricKind::kRatio, false};
  ScriptedModel model([](const CellKey& cell, int sample) {
    return cell.budget ? 0.03 * (std::stoi(*cell.budget) - 1) + 0.001 * (sample % 3) : 0;
  });
  const Boundary found = search(budgets(64, divergence), model);
  CHECK(found.safe_up_to == 2);
  CHECK(observed_drop(divergence, found.rungs[3].pairs) == doctest::Approx(0.121).epsilon(0.001));
}

}  // namespace kvstress::test
