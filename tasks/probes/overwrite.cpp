// One key is set several times, and its last value is asked for. Old entries have had longer to
// gather attention, so a policy that sums it gives an answer that is plausible and stale.
#include <fmt/core.h>

#include "common/text.h"
#include "tasks/probe.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

// Every update has the same words, so that only their order tells which holds.
std::string update(bool asks, std::string_view value) {
  return asks ? fmt::format("The door code is now \"{}\".", value)
              : fmt::format("door_code = \"{}\";", value);
}

bool is_stale(AnswerForm form, const SampleText& text, std::string_view reply) {
  const std::vector<std::string> given = find_candidates(reply, form, text.answers[0]);
  if (given.empty() || given[0] == ascii_lower(text.answers[0])) return false;
  return text.context.find(update(true, given[0])) != std::string::npos ||
         text.context.find(update(false, given[0])) != std::string::npos;
}

}  // namespace

std::unique_ptr<Task> make_overwrite(Options& options) {
  const Depth depth(options, "0.5");
  const int updates = options.integer("updates", 4, 2, 256,
                                      "how often the key is set, evenly from the start to depth");
  const ValueKind kind(options);
  const auto draw = [=](Rng& rng, const ProbeFrame& frame) {
    std::vector<std::string> values;
    const std::string last = kind.draw_another(rng, values);
    const double last_depth = depth.draw(rng);
    Probe probe{
        .instruction = "The door code changes in the text below. Only the last one is valid.",
        .question = "What is the door code now?",
        .answer_prefix = frame.asks ? "The door code is now \"" : "assert door_code == \"",
        .answers = {last},
    };
    for (int older = 0; older < updates - 1 && !frame.own_control; ++older) {
      const std::string value = kind.draw_another(rng, values);
      probe.needles.push_back(
          {update(frame.asks, value), value, last_depth * older / (updates - 1)});
    }
    probe.needles.push_back({update(frame.asks, last), last, last_depth});
    return probe;
  };
  ProbeDesign design{.draw = draw,
                     .candidates = updates,
                     .own_control = "last",
                     .own_control_help = "keeps only the last update"};
  design.metrics.push_back({.name = "stale", .higher_is_better = false});
  design.score = [=](const SampleText& text, const Response& response) {
    std::vector<Score> scores = score_recall(kind.form(), text.answers, response.text);
    scores.push_back({"stale", is_stale(kind.form(), text, response.text) ? 1.0 : 0.0});
    return scores;
  };
  return make_probe_task(options, std::move(design));
}

}  // namespace kvstress
