// Bounds the time and memory of a rendering. Work is counted where it is done, down to comparing
// two values, so that no way of combining filters and loops can escape the count.
#pragma once

#include <cstddef>

namespace kvstress::jinja {

constexpr size_t kMaxSteps = 10'000'000;
// Copying or searching this many bytes is a step, as is one expression.
constexpr size_t kBytesPerStep = 64;

// While it lives, it counts this thread's work. Without one, work is free.
class StepMeter {
 public:
  explicit StepMeter(size_t max_steps);
  ~StepMeter();
  StepMeter(const StepMeter&) = delete;
  StepMeter& operator=(const StepMeter&) = delete;

  // These throw past the limit.
  static void spend_bytes(size_t bytes);
  static void spend_steps(size_t steps) { spend_bytes(steps * kBytesPerStep); }
  // For what is done a character at a time.
  static void spend_characters(size_t count) { spend_bytes(count * kBytesPerStep / 4); }

 private:
  StepMeter* outer_;
  size_t max_steps_;
  size_t spent_bytes_ = 0;
};

}  // namespace kvstress::jinja
