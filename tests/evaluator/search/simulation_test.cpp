// The search on curves whose truth is known. With KVSTRESS_SIMULATIONS=N, each curve is searched N
// times and a table of the results is printed.
#include <cstdlib>

#include "evaluator/statistics/estimates.h"
#include "tests/evaluator/search/simulated_model.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

constexpr int kRungs = 16;
constexpr double kLimit = 0.05;
constexpr double kJustPast = 0.0505;
constexpr double kBroken = 0.6;

// `level` up to rung `safe` - 1, and `beyond` after it.
std::vector<double> step(int safe, double beyond = kBroken, double level = 0) {
  std::vector<double> drops(kRungs, beyond);
  std::fill_n(drops.begin(), safe, level);
  return drops;
}

std::vector<double> with(std::vector<double> drops, int first, int count, double drop) {
  std::fill_n(drops.begin() + first, count, drop);
  return drops;
}

// A logistic curve that crosses the limit just before rung `safe`.
std::vector<double> slope(int safe, double steepness) {
  std::vector<double> drops(kRungs);
  for (int rung = 0; rung < kRungs; ++rung) {
    drops[rung] = kBroken / (1 + (kBroken / kJustPast - 1) * std::exp(steepness * (safe - rung)));
  }
  return drops;
}

struct Trial {
  SimulatedCurve curve;
  double least_exact;  // The share of searches that must name the very last safe rung.
  int runs = 30;
  double most_cost = 0.5;  // Higher where many safe rungs each need most of their samples.
};

// A rung just past the limit is where false claims arise, so those curves get more runs.
std::vector<Trial> trials() {
  return {
      {{"Cliff after rung 2", step(2)}, 1},
      {{"Cliff after rung 8", step(8)}, 1},
      {{"Cliff after rung 14", step(14)}, 1},
      {{"All safe", step(16)}, 1},
      {{"None safe", step(0)}, 1},
      {{"Cliff after 8, 1% flip each way", step(8), 0.9, 0.01}, 0.85},
      {{"Cliff after 8, 2% flip each way, unrelated", step(8), 0.8, 0.02, false}, 0.4},
      {{"Cliff after 14, 2% flip each way", step(14), 0.8, 0.02}, 0.7, 30, 0.8},
      {{"Drop of 0.01, cliff after 8", step(8, kBroken, 0.01)}, 0.8},
      {{"Steep slope", slope(8, 1.5)}, 0.75, 100},
      {{"Gentle slope", slope(8, 0.5)}, 0},
      {{"Deep dip at rung 5", with(step(12), 4, 1, 0.3)}, 1},
      {{"Dip of 0.08 at rung 5", with(step(12), 4, 1, 0.08)}, 0.9},
      {{"Dip just past the limit at rung 5", with(step(12), 4, 1, kJustPast)}, 0.9, 300},
      {{"The same, 2% flip each way", with(step(12), 4, 1, kJustPast), 0.8, 0.02}, 0.7, 200},
      {{"The same, graded scores", with(step(12, 0.4), 4, 1, kJustPast), 0.95, 0, true, true}, 0.9},
      {{"Safe island at rungs 9 to 11", with(step(4), 8, 3, 0)}, 1},
      {{"Only the mildest is just past", with(step(16), 0, 1, kJustPast)}, 0.9, 300},
      {{"Just past from rung 7 on, unrelated", step(6, kJustPast), 0.95, 0, false}, 0.9, 100},
      {{"All just past", step(0, kJustPast)}, 0.9, 100},
      {{"Full scores 0.6, cliff after 8", step(8, 0.5), 0.6}, 0.9},
      {{"Full scores 0.3: too weak", step(8, 0.25), 0.3}, 1},
  };
}

struct Rates {
  double false_claims = 0;
  double exact = 0;
  double grid_exact = 0;
  double rungs_short = 0;
  double cost = 0;
};

// The rungs that the gate passes without a gap, on a full grid.
size_t grid_answer(const SimulatedModel& model) {
  const Ladder& ladder = model.ladder();
  for (size_t rung = 0; rung < ladder.cells.size(); ++rung) {
    std::vector<ScorePair> pairs(ladder.half());
    for (int i = 0; i < ladder.half(); ++i) {
      pairs[i] = {{model.score(rung + 1, i)}, {model.score(0, i)}};
    }
    if (!shows_drop_within(ladder.metric, pairs, kLimit, kTail)) return rung;
  }
  return ladder.cells.size();
}

Rates simulate(const SimulatedCurve& curve, int runs, bool with_grid) {
  const int samples = static_cast<int>(default_search_samples({"acc"}, kLimit));
  SimulatedModel model(curve, samples);
  // As a user reads "safe up to": a claim is false if any rung that it covers is past the limit.
  const auto is_unsafe = [](double drop) { return drop > kLimit; };
  const bool is_weak = curve.full < 0.5;
  const size_t truth = is_weak ? 0
                               : std::find_if(curve.drops.begin(), curve.drops.end(), is_unsafe) -
                                     curve.drops.begin();
  Rates rates;
  for (int run = 0; run < runs; ++run) {
    model.restart(run);
    const Boundaries found = find_boundaries({&model.ladder(), 1}, {.max_drop = kLimit}, model);
    REQUIRE(found.evaluations == model.evaluations());
    REQUIRE(found.grid_evaluations == (kRungs + 1) * samples / 2);
    const size_t claimed = found.each[0].safe_up_to ? *found.each[0].safe_up_to + 1 : 0;
    rates.false_claims += claimed > truth;
    rates.exact += claimed == truth;
    rates.rungs_short += static_cast<double>(truth - std::min(claimed, truth));
    rates.cost += static_cast<double>(found.evaluations) / found.grid_evaluations;
    if (with_grid) rates.grid_exact += is_weak || grid_answer(model) == truth;
  }
  return {rates.false_claims / runs, rates.exact / runs, rates.grid_exact / runs,
          rates.rungs_short / runs, rates.cost / runs};
}

}  // namespace

TEST_CASE("search: on simulated curves it is seldom wrong, mostly exact, and cheaper than a grid") {
  const char* asked = std::getenv("KVSTRESS_SIMULATIONS");
  const std::vector<Trial> all = trials();
  double mean_cost = 0;
  for (const Trial& trial : all) {
    const auto& [curve, least_exact, runs, most_cost] = trial;
    INFO(trial.curve.name);
    const Rates rates =
        simulate(curve, asked != nullptr ? std::stoi(asked) : runs, asked != nullptr);
    CHECK(rates.false_claims <= 0.05);
    CHECK(rates.exact >= least_exact);
    CHECK(rates.rungs_short < 2.5);
    CHECK(rates.cost < most_cost);
    mean_cost += rates.cost / static_cast<double>(all.size());
    if (asked == nullptr) continue;
    fmt::print("| {} | {:.1f}% | {:.0f}% | {:.0f}% | {:.2f} | {:.0f}% |\n", curve.name,
               100 * rates.false_claims, 100 * rates.exact, 100 * rates.grid_exact,
               rates.rungs_short, 100 * rates.cost);
  }
  CHECK(mean_cost < 0.4);
  if (asked != nullptr) fmt::print("Mean share of a grid's evaluations: {:.3f}\n", mean_cost);
}

}  // namespace kvstress::test
