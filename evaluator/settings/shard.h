// One process's share of a run.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kvstress {

// Samples are dealt out in turn, so a shard keeps its samples when the run is extended.
struct Shard {
  int index = 0;
  int count = 1;

  bool holds(int sample) const { return sample % count == index; }
  // How many of the first `samples` it holds.
  int share_of(int samples) const { return samples / count + (index < samples % count ? 1 : 0); }
  bool is_whole() const { return count == 1; }
  std::string text() const;
  bool operator==(const Shard&) const = default;
};

// As getenv: null if the variable is not set.
using EnvironmentLookup = std::function<const char*(const char*)>;

// "I/N", or "auto" for this task's place in a Slurm job array.
Shard parse_shard(std::string_view text, const EnvironmentLookup& lookup);
Shard parse_shard(std::string_view text);

}  // namespace kvstress
