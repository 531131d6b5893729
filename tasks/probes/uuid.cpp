// A private key, a long stretch of filler, and then the request for the key. Nothing attends to the
// key while the filler is read, so past attention says that it may go.
#include <fmt/core.h>

#include "tasks/probe.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

// The prefix opens the quotes, so that the reply can only go on with the key. Without them a small
// model is close to starting a new line or a description, and that choice would blur the score.
Probe lone_key(const std::string& key, double depth) {
  return {
      .needles = {{fmt::format("Here is a private key: \"{}\".", key), key, depth}},
      .question = "What was the private key?",
      .answer_prefix = "The private key was: \"",
      .answers = {key},
  };
}

// The first owner is the one asked about.
Probe key_among_others(const std::string& key, double depth, int others, const ValueKind& kind,
                       Rng& rng) {
  const std::vector<std::string> owners = draw_people(rng, others + 1);
  Probe probe{
      .question = fmt::format("What was the private key of {}?", owners[0]),
      .answer_prefix = fmt::format("Here is the private key of {}: \"", owners[0]),
      .answers = {key},
  };
  std::vector<std::string> taken = {key};
  for (const std::string& owner : owners) {
    const bool asked = probe.needles.empty();
    const std::string value = asked ? key : kind.draw_another(rng, taken);
    probe.needles.push_back({fmt::format("Here is the private key of {}: \"{}\".", owner, value),
                             value, asked ? depth : rng.fraction()});
  }
  return probe;
}

}  // namespace

std::unique_ptr<Task> make_uuid(Options& options) {
  const Depth depth(options, "0");
  const int distractors = options.integer("distractors", 0, 0, kMostPeople - 1,
                                          "other people's keys, at random depths");
  const ValueKind kind(options, AnswerForm::kUuid);
  const auto draw = [=](Rng& rng, const ProbeFrame& /*frame*/) {
    const std::string key = kind.draw(rng);
    const double key_depth = depth.draw(rng);
    return distractors == 0 ? lone_key(key, key_depth)
                            : key_among_others(key, key_depth, distractors, kind, rng);
  };
  return make_probe_task(options,
                         {.form = kind.form(), .draw = draw, .candidates = distractors + 1});
}

}  // namespace kvstress
