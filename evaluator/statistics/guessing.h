// What a model scores on a set of samples without reading them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "records/run.h"

namespace kvstress {

class Guessing {
 public:
  void add(const SampleRecord& record);
  // The better of choosing at random and always giving the commonest answer. None where the samples
  // offer no choices and share no answers, or all have the same one.
  std::optional<double> score() const;

 private:
  int samples_ = 0;
  std::map<size_t, int> samples_by_choices_;
  std::map<uint64_t, int> samples_by_answer_;
};

}  // namespace kvstress
