// A person is tied to a thing, and the question names only its class, after NoLiMa (Modarressi et
// al. 2025, arXiv:2502.05167). A policy that keeps what matches the question's words finds nothing.
#include <fmt/core.h>

#include "common/text.h"
#include "tasks/probe.h"
#include "tasks/probe_parts.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

// The last two words of the first run of capitalised words, so "Surely Ann Lee" gives "Ann Lee".
std::string first_name_in(std::string_view reply) {
  std::vector<std::string> run;
  for (size_t at = 0; at < reply.size();) {
    size_t end = at;
    while (end < reply.size() && is_ascii_letter(reply[end])) ++end;
    if (is_ascii_upper(reply[at])) {
      run.emplace_back(reply.substr(at, end - at));
    } else if (reply[at] != ' ') {
      if (run.size() >= 2) break;
      run.clear();
    }
    at = std::max(end, at + 1);
  }
  return run.size() < 2 ? "" : join(std::span(run).last(2), " ");
}

std::vector<Score> score_name(const SampleText& text, const Response& response) {
  const bool is_right = ascii_lower(first_name_in(response.text)) == ascii_lower(text.answers[0]);
  return {{"exact_match", is_right ? 1.0 : 0.0},
          {"contains", share_contained(response.text, text.answers)}};
}

}  // namespace

std::unique_ptr<Task> make_latent(Options& options) {
  const Depth depth(options, "random");
  const int count = options.integer("people", 4, 2, kCallings.size(), "each of another calling");
  const bool literal = options.flag("literal", false, "the control: ask in the needle's words");
  const auto draw = [=](Rng& rng, const ProbeFrame& /*frame*/) {
    const std::vector<std::string> people = draw_people(rng, count);
    auto callings = kCallings;
    rng.shuffle(callings);
    const Calling& asked = callings[0];
    const std::string wanted =
        literal ? fmt::format("the person who {}", asked.deed) : fmt::format("the {}", asked.title);
    Probe probe{.question = fmt::format("What is the name of {}?", wanted),
                .answer_prefix = fmt::format("The name of {} is \"", wanted),
                .answers = {people[0]},
                .banned = {std::string(asked.title), std::string(asked.thing)}};
    for (int person = 0; person < count; ++person) {
      probe.needles.push_back(
          {fmt::format("Someone who {} is \"{}\".", callings[person].deed, people[person]),
           people[person], person == 0 ? depth.draw(rng) : rng.fraction()});
    }
    return probe;
  };
  return make_probe_task(options, {.draw = draw, .candidates = count, .score = score_name});
}

}  // namespace kvstress
