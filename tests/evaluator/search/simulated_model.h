// Records drawn from a curve whose true drops are known.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/rng.h"
#include "evaluator/tools/search/boundary.h"

namespace kvstress::test {

struct SimulatedCurve {
  std::string name;
  std::vector<double> drops;  // By rung.
  double full = 0.95;
  double gains = 0;     // The share of samples that each rung gains. It loses as many more.
  bool nested = true;   // Whether a sample that is hard for one rung is hard for all.
  bool graded = false;  // Scores are fractions: a sample loses half its score, twice as often.
};

// A rung is the cell whose budget is its index in entries, plus one.
class SimulatedModel final : public RecordSource {
 public:
  SimulatedModel(SimulatedCurve curve, int samples) : curve_(std::move(curve)) {
    ladder_ = {{.name = "task", .is_probe = true, .metrics = {{"acc"}}}, {"acc"}, {}, samples};
    for (size_t rung = 0; rung < curve_.drops.size(); ++rung) {
      ladder_.cells.push_back({"task", 512, "p", fmt::format("{}t", rung + 1), Regime::kStreaming});
    }
    for (size_t column = 0; column <= curve_.drops.size(); ++column) {
      const CellKey cell = column == 0 ? ladder_.cells[0].full() : ladder_.cells[column - 1];
      std::vector<SampleRecord>& records = records_.emplace_back();
      for (int sample = 0; sample < samples; ++sample) {
        records.push_back({.cell = cell,
                           .sample = sample,
                           .prompt_sha256 = std::to_string(sample),
                           .output = "",
                           .scores = {{"acc"}},
                           .evicted = column});
      }
    }
    restart(0);
  }

  const Ladder& ladder() const { return ladder_; }
  int64_t evaluations() const { return evaluations_; }
  const std::vector<std::vector<SampleRange>>& calls() const { return calls_; }

  void restart(uint64_t seed) {
    rng_ = Rng(seed).derive(curve_.name);
    known_.assign(records_.size() * ladder_.samples, 0);
    evaluations_ = 0;
    calls_.clear();
  }

  // Column 0 is `full`.
  double score(size_t column, int sample) const {
    const Rng own = rng_.derive(sample);
    const bool is_right = Rng(own).fraction() < curve_.full;
    if (column == 0) return is_right ? 1 : 0;
    const double luck = own.derive(curve_.nested ? 0 : column).fraction();
    if (!is_right) return luck * (1 - curve_.full) < curve_.gains ? 1 : 0;
    const double loss = curve_.graded ? 0.5 : 1;
    return luck * curve_.full * loss < curve_.drops[column - 1] + curve_.gains ? 1 - loss : 1;
  }

  void evaluate(std::span<const SampleRange> ranges) override {
    calls_.emplace_back(ranges.begin(), ranges.end());
    for (const SampleRange& range : ranges) {
      const size_t column = column_of(range.cell);
      char* known = &known_[column * ladder_.samples];
      for (int sample = range.first; sample < range.end; ++sample) {
        if (known[sample] != 0) continue;
        known[sample] = 1;
        ++evaluations_;
        records_[column].at(sample).scores[0].value = score(column, sample);
      }
    }
  }

  const SampleRecord& record(const CellKey& cell, int sample) const override {
    const size_t column = column_of(cell);
    if (known_[column * ladder_.samples + sample] == 0) throw std::logic_error("not evaluated");
    return records_[column][sample];
  }

 private:
  static size_t column_of(const CellKey& cell) {
    return cell.budget ? std::stoul(*cell.budget) : 0;
  }

  SimulatedCurve curve_;
  Ladder ladder_;
  Rng rng_{0};
  std::vector<std::vector<SampleRecord>> records_;
  std::vector<char> known_;
  int64_t evaluations_ = 0;
  std::vector<std::vector<SampleRange>> calls_;
};

}  // namespace kvstress::test
