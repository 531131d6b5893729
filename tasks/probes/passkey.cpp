// One number hidden in noise, and asked for at the end: the simplest test of recall.
#include <fmt/core.h>

#include "tasks/probe.h"
#include "tasks/probe_values.h"

namespace kvstress {

std::unique_ptr<Task> make_passkey(Options& options) {
  const Depth depth(options, "random");
  const int digits = options.integer("digits", 5, 1, 64, "the length of the number");
  const int repeats = options.integer("repeats", 1, 1, 64, "how often in a row it is stated");
  const auto draw = [=](Rng& rng, const ProbeFrame& /*frame*/) {
    const double key_depth = depth.draw(rng);
    const std::string key = draw_number(rng, digits);
    const Needle needle{fmt::format("The pass key is the number {}.", key), key, key_depth};
    return Probe{
        .instruction = "A pass key is hidden in the text below. Find it and remember it.",
        .needles = std::vector(repeats, needle),
        .question = "What is the pass key?",
        // Without "the number", a small model often goes on to describe an object.
        .answer_prefix = "The pass key is the number",
        .answers = {key},
    };
  };
  return make_probe_task(
      options, {.form = AnswerForm::kWholeNumber, .haystack = Haystack::kNoise, .draw = draw});
}

}  // namespace kvstress
