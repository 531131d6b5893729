// How much of a sample's needles the cache held, and a cell's failures sorted by that.
#pragma once

#include <optional>

namespace kvstress {

// Shares of cache entries, over all layers and KV heads. Each needle is measured at the reply that
// asks for it, after any cut.
struct NeedleSurvival {
  double answer = 1;            // Of the answers' own tokens, when the reply starts.
  double weakest_answer = 1;    // The same, of the needle that has the least.
  double statement = 1;         // Of the whole sentences that hold the answers.
  double statement_at_end = 1;  // The same, when the reply ends.

  bool operator==(const NeedleSurvival&) const = default;
};

// What became of a sample's needles. It says what the cache held, and not why a reply was wrong.
enum class NeedleFate { kEvicted, kPartlyEvicted, kKept };

constexpr NeedleFate fate_of(const NeedleSurvival& survival) {
  if (survival.weakest_answer < 0.5) return NeedleFate::kEvicted;
  return survival.statement_at_end == 1 ? NeedleFate::kKept : NeedleFate::kPartlyEvicted;
}

// Means of NeedleSurvival::answer over the samples that have it.
struct CellSurvival {
  int n = 0;
  double mean = 0;
  std::optional<double> when_right;
  std::optional<double> when_lost;  // Over the samples on which `full` scores more.

  bool operator==(const CellSurvival&) const = default;
};

// The samples whose main metric is below 1. Each is counted once.
struct CellFailures {
  int also_uncompressed = 0;  // `full` scores no more.
  // `full` scores more, by NeedleFate.
  int evicted = 0;
  int partly_evicted = 0;
  int kept = 0;
  int unknown = 0;  // There is no record of `full`, or no measured survival.

  int total() const { return also_uncompressed + evicted + partly_evicted + kept + unknown; }

  bool operator==(const CellFailures&) const = default;
};

}  // namespace kvstress
