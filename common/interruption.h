// Lets a host program, such as Python, stop long work from within.
#pragma once

#include <functional>

namespace kvstress {

// While it lives, check_interruption() on this thread calls `check` a few times a second. To stop
// the work, `check` throws.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<void()> check);
  ~InterruptionScope();
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;

 private:
  std::function<void()> outer_;
};

// For loops that may run for long, at places where an exception loses nothing that is finished.
void check_interruption();

}  // namespace kvstress
