// Keys that differ from the asked one by a few letters, each with a value of its own. A policy that
// merges or thins out similar entries loses the letters that tell them apart.
#include <array>
#include <numeric>

#include "common/lists.h"
#include "tasks/probes/code_records.h"

namespace kvstress {
namespace {

constexpr int kKeyLetters = 6;
constexpr int kMostKeys = 128;  // One edit gives 150 other keys.

std::string edited(std::string key, int edits, Rng& rng) {
  constexpr int kAlphabet = 26;
  std::array<int, kKeyLetters> places;
  std::iota(places.begin(), places.end(), 0);
  rng.shuffle(places);
  for (const int place : std::span(places).first(edits)) {
    const int letter = (key[place] - 'A' + rng.between(1, kAlphabet - 1)) % kAlphabet;
    key[place] = static_cast<char>('A' + letter);
  }
  return key;
}

}  // namespace

std::unique_ptr<Task> make_lookalike(Options& options) {
  const Depth depth(options, "random");
  const int count = options.integer("keys", 8, 2, kMostKeys, "how many, with the one asked for");
  const int edits = options.integer("edits", 1, 1, kKeyLetters,
                                    "in how many of its 6 letters each other key differs");
  const ValueKind kind(options);
  const auto draw = [=](Rng& rng, const ProbeFrame& frame) {
    Rng spelling = rng.derive("keys");
    std::vector<std::string> keys = {draw_letters(spelling, kKeyLetters)};
    while (std::ssize(keys) < count) {
      add_new(keys, edited(keys[0], frame.own_control ? kKeyLetters : edits, spelling));
    }
    return draw_code_records(keys, kind, depth, rng);
  };
  return make_probe_task(options, {.form = kind.form(),
                                   .draw = draw,
                                   .candidates = count,
                                   .own_control = "unrelated",
                                   .own_control_help = "changes every letter of the other keys"});
}

}  // namespace kvstress
