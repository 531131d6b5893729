// A run of random words, filler, and then the run's first words to go on from. A policy that keeps
// a span with holes in it gets the start right, and the model invents the rest.
#include <algorithm>

#include "common/text.h"
#include "tasks/probe.h"

namespace kvstress {
namespace {

constexpr int kGivenWords = 3;
constexpr int kMostWords = 256;
constexpr std::string_view kWords =
    "air animal answer arm army aunt baby bag ball bank bath bear bed beer bird blood board body "
    "bone book box boy brain bread brother burn butter cake camp cap car card cat chain chance "
    "cheese chicken child church city class climb cloud coal coat coffee corn corner cotton cow "
    "cream crowd cup dance day desk dinner dirt doctor dog dream dress drink drive dust earth edge "
    "egg eye face fact farm father fear film finger fire fish flag floor flower food foot frame "
    "friend fruit game gas gift girl glass goat gold grass group guest hair hall hand hat head "
    "heart heat hill hole home honey hope hotel hour house ice idea ink iron job joke judge juice "
    "jump king kitchen knee knife lady land laugh law leaf leg letter light lip lock luck lunch "
    "machine map market meal meat metal milk mind money month mother mouth mud music nail neck "
    "needle nest net news night noise nose nurse nut office oil page pain paint paper park party "
    "path peace pen pepper picture pig pipe plant plate police pool potato power price prince "
    "queen radio rain rice ring road rock roof room root rope rose rule salt sand school sea seat "
    "seed shadow sheep ship shirt shoe shop sign silk sister skin sky sleep smile smoke snake snow "
    "soap sock song soup space speed sport spring square star steam steel stick storm street sugar "
    "summer sun tail tea teacher tent thread throat thumb ticket tongue tool tooth town toy tree "
    "truck uncle village voice wall war watch water wave week wife wind wine wing winter wire "
    "woman wood wool world yard year";

std::vector<std::string> words_of(std::string_view text) {
  std::string spaced = ascii_lower(text);
  const auto is_separator = [](char c) {
    return (c & 0x80) == 0 && (c < 'a' || c > 'z') && (c < '0' || c > '9');
  };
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
    std::vector<std::string> words = split(kWords, ' ');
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
