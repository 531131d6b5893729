// Random numbers that are the same with every compiler and standard library.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace kvstress {

// SplitMix64 (Steele, Lea and Flood 2014). Stored runs depend on its exact output.
class Rng {
 public:
  explicit Rng(uint64_t seed) : state_(seed) {}

  // An independent stream for a coordinate, such as a sample's index or a task's name.
  Rng derive(uint64_t coordinate) const { return Rng(Rng(Rng(state_).next() ^ coordinate).next()); }
  Rng derive(std::string_view name) const {
    Rng stream = derive(name.size());
    for (const char c : name) stream = stream.derive(static_cast<unsigned char>(c));
    return stream;
  }

  uint64_t next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  // Uniform in [0, count).
  uint64_t below(uint64_t count) {
    const uint64_t biased_below = -count % count;
    uint64_t draw = next();
    while (draw < biased_below) draw = next();
    return draw % count;
  }
  // Uniform in [low, high].
  int between(int low, int high) { return low + static_cast<int>(below(high - low + 1)); }
  // Uniform in [0, 1).
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  template <typename List>
  const auto& pick(const List& items) {
    return items[below(items.size())];
  }

  template <typename List>
  void shuffle(List& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace kvstress
