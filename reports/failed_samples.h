// Which samples of a cell are worth reading, and in what order.
#pragma once

#include <map>
#include <vector>

#include "records/run.h"

namespace kvstress {

// The gravest first.
enum class FailureGroup {
  kLost,    // It is worse than the reference's.
  kWrong,   // It is short of the best score, but no worse than the reference's, if there is one.
  kParted,  // It scores as well, with another reply. Only graded metrics record that.
};

struct FailedSample {
  const SampleRecord* own = nullptr;
  const SampleRecord* reference = nullptr;  // Null in the reference's own cell, or if it lacks one.
  FailureGroup group = FailureGroup::kWrong;
  double value = 0;  // Of the main metric.
  std::optional<double> value_of_reference;
};

// The worst first. They point into the run's records.
std::map<CellKey, std::vector<FailedSample>> failed_samples(const StoredRun& run);

// The first repeat in which the cell loses most against `full`, and otherwise its worst.
int telling_repeat(const SampleRecord& record, const SampleRecord* full, const std::string& metric);

}  // namespace kvstress
