// How much of a run is done, and how long the rest will take.
#pragma once

#include <algorithm>
#include <optional>

namespace kvstress {

// Work is counted in estimated seconds, and the clock then corrects the estimate.
class Pace {
 public:
  // Without `is_calibrated`, the estimates only compare one piece of work with another.
  Pace(double total_work, bool is_calibrated)
      : total_(total_work), seconds_per_work_(is_calibrated ? std::optional(1.0) : std::nullopt) {}

  void finish(double work, double elapsed_seconds) {
    done_ += work;
    finished_at_ = elapsed_seconds;
    if (done_ > 0) seconds_per_work_ = elapsed_seconds / done_;
  }

  double fraction() const { return total_ > 0 ? std::min(done_ / total_, 1.0) : 0; }

  // It keeps falling while a batch is under way. Nothing if there is no estimate, or it is overdue.
  std::optional<double> seconds_left(double elapsed_seconds) const {
    if (!seconds_per_work_) return std::nullopt;
    const double left = (total_ - done_) * *seconds_per_work_ - (elapsed_seconds - finished_at_);
    return left > 0 ? std::optional(left) : std::nullopt;
  }

 private:
  double total_;
  std::optional<double> seconds_per_work_;
  double done_ = 0;
  double finished_at_ = 0;
};

}  // namespace kvstress
