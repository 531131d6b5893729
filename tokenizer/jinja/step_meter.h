// Bounds the time and memory of a rendering. Work is counted where it is done, down to comparing
// two values, so that no way of combining filters and loops can escape the count.
#pragma once

#include <cstddef>

namespace kvstress::jinja {

constexpr size_t kMaxSteps = 10'000'000;
// Copying or searching this many bytes is a step, as is one expression.
constexpr size_t kBytesPerStep = 64;
constexpr size_t kMaxHeldBytes = size_t{96} << 20;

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
  friend class HeldBytes;

  StepMeter* outer_;
  size_t max_steps_;
  size_t spent_bytes_ = 0;
  size_t held_bytes_ = 0;
};

// Memory that counts against this thread's meter until its owner ends, which must be before the
// meter does. Steps alone would let a template keep all that it has the time to copy.
class HeldBytes {
 public:
  HeldBytes() = default;
  explicit HeldBytes(size_t bytes) { add(bytes); }
  ~HeldBytes();
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;

  // Throws past the limit. Without a meter it is free, so the messages do not count.
  void add(size_t bytes);
  void add_text(size_t bytes) { add(2 * bytes); }  // Each byte has its origin.

 private:
  size_t bytes_ = 0;
};

}  // namespace kvstress::jinja
