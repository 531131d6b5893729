// What a run's samples show, beyond each cell's own figures. The evaluator works this out from the
// records whenever a run is shown, so it is never stored, and reports only put it into words.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "records/cell.h"

namespace kvstress {

// The gate's fail and pass, and its two kinds of undecided.
enum class Standing { kLoses, kSafe, kNeedsSamples, kUnknown };

// Why more samples would not decide a cell.
enum class Doubt { kWeakFull, kUntested, kNoFull, kTooClose, kOther };

// A compressed cell against its `full`.
struct CellVerdict {
  CellKey cell;
  Standing standing = Standing::kUnknown;
  Doubt doubt = Doubt::kOther;  // Of kUnknown.
  std::string reason;           // In the gate's words.
  std::string metric;
  double limit = 0;    // As --max-drop takes it.
  std::string margin;  // The same for people: "5 points".
  std::optional<Interval> drop;
  int more_samples = 0;             // Of kNeedsSamples: about how many would decide.
  std::optional<int> worst_sample;  // One on which it scores less than `full`.
};

// With the policy's state.
struct ShownMemory {
  double bytes = 0;
  std::optional<double> ratio;  // To the same measure of its reference.
};

// One policy, budget and regime, over the tasks of a scoreboard.
struct MethodScore {
  CellKey method;  // It has a task only if the board has just one.
  std::string reference;
  int samples = 0;
  double value = 0;
  // None without the records, and for an average whose cells stopped early.
  std::optional<Interval> interval;
  std::optional<Interval> vs_full;
  std::optional<ShownMemory> peak;  // Both are means over the tasks.
  std::optional<ShownMemory> mean;

  bool is_reference() const { return method.policy == reference; }
};

// The methods of one budget, with any others that take no more memory. Numbers are places in
// Scoreboard::methods.
struct BestAtSize {
  std::optional<Regime> regime;
  std::optional<std::string> budget;  // None where only number types compete.
  double bytes = 0;
  size_t best = 0;  // By its observed score.
  std::vector<size_t> rivals;
  std::vector<size_t> not_told_from;  // The rivals that it is not shown to beat, by size.
};

struct WeightedTask {
  std::string name;
  double weight = 1;  // A board's add up to 1.
};

// Every method's score on one task, or its average over several.
struct Scoreboard {
  std::string name;  // Of an average: "Summarization".
  std::vector<WeightedTask> tasks;
  std::optional<int> length;
  std::string metric;                // Of the first task.
  std::vector<MethodScore> methods;  // Those that have all of the tasks, in the order of cells.
  std::vector<BestAtSize> best;

  const MethodScore* find(const CellKey& method) const;
  // Whether it is shown to beat all that compete with it, smaller budgets aside.
  bool is_shown_best(const CellKey& method) const;
};

// Tasks that are averaged: those of a benchmark, or else all the run's probes or other tasks.
struct SuiteScores {
  std::string benchmark;   // "RULER", "LongBench", or empty.
  std::string variant;     // As in TaskTraits.
  int official_tasks = 0;  // Of the benchmark.
  bool is_whole = false;   // It has each of those once. Only then is its mean the benchmark's.
  bool is_subset = false;  // Of a benchmark's fixed items, it has only some.
  Scoreboard mean;
  std::vector<Scoreboard> parts;  // Its tasks, or the categories of a whole LongBench.
};

struct Conclusions {
  bool is_judged = false;
  std::optional<std::string> obstacle;  // Why no cell has a verdict.
  std::vector<CellVerdict> verdicts;    // In the order of the cells.
  std::vector<Scoreboard> tasks;        // One for each task and length.
  std::vector<SuiteScores> suites;
  std::string next;  // "To see why h2o 20% loses". Empty if there is no command.
  std::string command;

  // Null for a reference.
  const CellVerdict* find(const CellKey& cell) const;
};

}  // namespace kvstress
