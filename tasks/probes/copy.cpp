// A run of random words, filler, and then the run's first words to go on from. A policy that keeps
// a span with holes in it gets the start right, and the model invents the rest.
#include <algorithm>

#include "common/text.h"
#include "tasks/probe.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

constexpr int kGivenWords = 3;
constexpr int kMostWords = 256;

std::vector<std::string> words_of(std::string_view text) {
  std::string spaced = ascii_lower(text);
  const auto is_separator = [](char c) { return (c & 0x80) == 0 && !is_ascii_letter_or_digit(c); };
  std::replace_if(spaced.begin(), spaced.end(), is_separator, ' ');
  std::vector<std::string> words = split(spaced, ' ');
  std::erase(words, "");
  return words;
}

std::vector<Score> score_copy(const SampleText& text, const Response& response) {
  const std::vector<std::string> wanted = words_of(text.answers[0]);
  const std::vector<std::string> given = words_of(response.text);
  const auto error = std::mismatch(wanted.begin(), wanted.end(), given.begin(), given.end()).first;
  const double share = static_cast<double>(error - wanted.begin()) /
                       static_cast<double>(std::max<size_t>(1, wanted.size()));
  return {{"exact_match", share == 1 ? 1.0 : 0.0},
          {"contains", share_contained(response.text, text.answers)},
          {"copied", share}};
}

}  // namespace

std::unique_ptr<Task> make_copy(Options& options) {
  const Depth depth(options, "0");
  const int count = options.integer("words", 64, 2 * kGivenWords, kMostWords,
                                    "the length of the run, of which the reply is given 3");
  const auto draw = [=](Rng& rng, const ProbeFrame& /*frame*/) {
    std::vector<std::string> words = common_words();
    rng.shuffle(words);
    const std::span<const std::string> run = std::span(words).first(count);
    const std::string prefix = "Here is the secret phrase: \"" + join(run.first(kGivenWords), " ");
    const std::string rest = join(run.subspan(kGivenWords), " ");
    return Probe{.needles = {{prefix + " " + rest + "\".", rest, depth.draw(rng)}},
                 .question = "Repeat the secret phrase exactly.",
                 .answer_prefix = prefix,
                 .answers = {rest}};
  };
  ProbeDesign design{.draw = draw, .score = score_copy};
  design.metrics.push_back({"copied"});
  return make_probe_task(options, std::move(design));
}

}  // namespace kvstress
