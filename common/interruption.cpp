#include "common/interruption.h"

#include <chrono>
#include <utility>

namespace kvstress {
namespace {

// A check may have to wait for the host's own threads.
constexpr std::chrono::milliseconds kCheckEvery{100};

thread_local std::function<void()> current_check;
thread_local std::chrono::steady_clock::time_point next_check;

}  // namespace

InterruptionScope::InterruptionScope(std::function<void()> check)
    : outer_(std::exchange(current_check, std::move(check))) {}

InterruptionScope::~InterruptionScope() { current_check = std::move(outer_); }

void check_interruption() {
  if (!current_check || std::chrono::steady_clock::now() < next_check) return;
  // A copy, as the check may itself open a scope.
  const std::function<void()> check = current_check;
  check();
  next_check = std::chrono::steady_clock::now() + kCheckEvery;
}

}  // namespace kvstress
