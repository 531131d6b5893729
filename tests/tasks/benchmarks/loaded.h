// A benchmark's task, prepared on the fixtures' data. Nothing is downloaded.
#pragma once

#include "common/text.h"
#include "tests/tasks/prepared.h"

namespace kvstress::test {

struct Loaded : Prepared {
  explicit Loaded(std::string_view spec, const TaskSetup& setup = {})
      : Prepared(spec, on_fixtures(spec, setup)) {}

  std::string warnings() const { return join(samples->warnings(), "\n"); }

 private:
  static TaskSetup on_fixtures(std::string_view spec, TaskSetup setup) {
    if (!setup.length && make_task(spec)->has_length()) setup.length = 2000;
    if (!setup.data_dir) setup.data_dir = fixture("benchmarks/data");
    return setup;
  }
};

inline std::string load_error(std::string_view spec, const TaskSetup& setup = {}) {
  return error_of([&] { const Loaded loaded(spec, setup); });
}

inline std::vector<double> values_of(const std::vector<Score>& scores) {
  std::vector<double> values;
  values.reserve(scores.size());
  for (const Score& score : scores) values.push_back(score.value);
  return values;
}

}  // namespace kvstress::test
