// A rule in the system message, filler, and a small request that has nothing to do with either.
// Nothing attends to a rule until the reply (arXiv:2510.00231). The checks are strict, as IFEval's
// are: nothing is stripped from a reply but white space. Unlike IFEval's, they fail noise.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/text.h"
#include "common/unicode.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/probe.h"

namespace kvstress {
namespace {

constexpr int kCap = 64;
constexpr int kExamples = 3;

struct Errand {
  std::string_view things;
  std::string_view reply;
  std::string_view kind;   // Its spellings.
  std::string_view names;  // Of the things that a reply is likely to give, in the singular.
};
constexpr std::array<Errand, 10> kErrands = {{
    {"three fruits", "Apples and pears and plums are fruits.", "fruit",
     "apple apricot avocado banana berry blackberry blueberry cantaloupe cherry coconut cranberry "
     "date durian fig grape grapefruit guava kiwi lemon lime lychee mango melon nectarine orange "
     "papaya peach pear persimmon pineapple plum pomegranate raspberry strawberry tangerine tomato "
     "watermelon"},
    {"three colours", "Red and green and blue are colours.", "colour color",
     "amber azure beige black blue brown cerulean cobalt coral crimson cyan emerald gold gray "
     "green grey indigo lavender magenta maroon navy ochre orange pink purple red sapphire scarlet "
     "silver teal turquoise violet white yellow"},
    {"three metals", "Iron and copper and tin are metals.", "metal",
     "aluminium aluminum brass bronze calcium chromium cobalt copper gold iron lead lithium "
     "magnesium manganese mercury nickel palladium platinum potassium silver sodium steel tin "
     "titanium tungsten uranium zinc"},
    {"three birds", "Owls and crows and gulls are birds.", "bird",
     "albatross blackbird bluebird canary cardinal chicken crane crow dove duck eagle emu falcon "
     "finch flamingo geese goose gull hawk heron hummingbird jay kingfisher magpie ostrich owl "
     "parrot peacock pelican penguin pigeon raven robin seagull sparrow starling swallow swan "
     "toucan turkey woodpecker wren"},
    {"three tools", "Saws and drills and hammers are tools.", "tool",
     "axe brush calculator chisel clamp compass computer crowbar drill file hacksaw hammer handsaw "
     "hoe knife knives level mallet pen pencil plane pliers rake ruler sander saw scissors "
     "screwdriver shovel spade spanner tape trowel wrench asana docker excel git jira photoshop "
     "python slack tableau trello"},
    {"three drinks", "Tea and milk and juice are drinks.", "drink beverage",
     "beer cappuccino champagne chocolate cider cocktail cocoa coffee coke cola espresso gin juice "
     "latte lemonade margarita martini milk milkshake mojito rum smoothie soda tea vodka water "
     "whiskey whisky wine"},
    {"three trees", "Oaks and pines and elms are trees.", "tree",
     "acacia alder apple ash aspen baobab beech birch cedar cherry chestnut cypress elm eucalyptus "
     "fir hazel larch magnolia mahogany maple oak olive palm pine poplar redwood sequoia spruce "
     "sycamore walnut willow yew"},
    {"three sports", "Golf and tennis and rugby are sports.", "sport",
     "archery athletics badminton baseball basketball boxing cricket cycling fencing football golf "
     "gymnastics handball hockey judo lacrosse rowing rugby running skating skiing soccer softball "
     "surfing swimming tennis volleyball wrestling"},
    {"three insects", "Ants and bees and moths are insects.", "insect",
     "ant aphid bee beetle bumblebee butterfly caterpillar cicada cockroach cricket dragonfly "
     "firefly flea fly grasshopper honeybee hornet housefly ladybird ladybug locust mantis "
     "mosquito moth spider termite wasp"},
    {"three shapes", "Circles and squares and ovals are shapes.", "shape",
     "circle cone crescent cube cylinder diamond ellipse heart hexagon octagon oval parallelogram "
     "pentagon polygon prism pyramid rectangle rhombus sphere square star trapezium trapezoid "
     "triangle"},
}};

std::string request_for(const Errand& errand) {
  return fmt::format("Name {} in one short sentence.", errand.things);
}

// Made up, so that it is several tokens and cannot be guessed.
std::string draw_code_word(Rng& rng) {
  constexpr std::string_view kConsonants = "BDFGKLMNPRTVZ";
  constexpr std::string_view kVowels = "AEIOU";
  std::string word;
  for (int letter = 0; letter < 7; ++letter)
    word += rng.pick(letter % 2 == 0 ? kConsonants : kVowels);
  return word;
}

std::string in_capitals(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

bool is_letter_at(const std::string& lowered, size_t at) {
  return at < lowered.size() && lowered[at] >= 'a' && lowered[at] <= 'z';
}

// `reply` is trimmed and not empty.
bool obeys(std::string_view rule, std::string_view code_word, std::string_view reply) {
  if (rule == "capitals") return is_all_capitals(reply);
  if (rule == "no_commas") return reply.find(',') == std::string_view::npos;
  if (rule == "quotes") return reply.size() > 1 && reply.front() == '"' && reply.back() == '"';
  const std::string text = ascii_lower(reply);
  const std::string word = ascii_lower(code_word);
  if (rule == "begin") return text.starts_with(word) && !is_letter_at(text, word.size());
  return text.ends_with(word) &&
         (text == word || !is_letter_at(text, text.size() - word.size() - 1));
}

using WordSet = std::set<std::string_view>;

// How many of the nouns are among the words, in the singular or the plural.
auto count_nouns(std::string_view nouns, const WordSet& words) {
  return std::ranges::count_if(split(nouns, ' '), [&](const std::string& noun) {
    return words.contains(noun) || words.contains(noun + "s") || words.contains(noun + "es") ||
           (noun.ends_with('y') && words.contains(noun.substr(0, noun.size() - 1) + "ies"));
  });
}

// Noise has no commas either. A reply must not loop, and must show that the request was read, by
// naming two of its things or one and their kind. A code word shows as much, as none is guessed.
bool is_noise(std::string_view rule, const SampleText& text, std::string_view reply) {
  constexpr size_t kMostRepeats = 4;  // Of a word, on average.
  const std::string lowered = ascii_lower(reply);
  const std::vector<std::string_view> all = runs_of(lowered, is_word_character);
  const WordSet words(all.begin(), all.end());
  if (words.empty() || all.size() > kMostRepeats * words.size()) return true;
  if (rule == "begin" || rule == "end") return false;
  const std::string request = text.question + text.answer_prefix;
  return std::ranges::any_of(kErrands, [&](const Errand& errand) {
    return request.find(errand.things) != std::string::npos &&
           count_nouns(errand.names, words) < (count_nouns(errand.kind, words) > 0 ? 1 : 2);
  });
}

struct Wording {
  std::string_view lead;
  std::string gist;  // The end of the rule, which stands as the sample's answer.
  std::string example;
};

Wording word_rule(std::string_view rule, const std::string& code_word, const std::string& reply) {
  if (rule == "begin")
    return {"Begin every reply with the word", code_word, code_word + " " + reply};
  if (rule == "end") return {"End every reply with the word", code_word, reply + " " + code_word};
  if (rule == "capitals")
    return {"Write every reply", "in capital letters only", in_capitals(reply)};
  if (rule == "quotes")
    return {"Put every reply", "inside double quotation marks", '"' + reply + '"'};
  return {"Write every reply", "without any commas", reply};
}

}  // namespace

std::unique_ptr<Task> make_instruction(Options& options) {
  const Depth depth(options, "0");
  const std::string rule =
      options.choice("rule", {"begin", "end", "capitals", "no_commas", "quotes"},
                     "what every reply must do; begin and end are with a code word");
  const auto draw = [=](Rng& rng, const ProbeFrame& frame) {
    const std::string code_word = draw_code_word(rng);
    auto errands = kErrands;
    rng.shuffle(errands);
    const Wording wording = word_rule(rule, code_word, "");
    Needle needle{fmt::format("{} {}.", wording.lead, wording.gist), wording.gist, depth.draw(rng)};
    Probe probe{
        .question = request_for(errands[0]), .answers = {wording.gist}, .least_new_tokens = kCap};
    // Asked only for names, a model often gives a list with no comma, and obeys by chance.
    if (frame.asks && rule == "no_commas") {
      probe.question = fmt::format("Write a paragraph that compares {}.", errands[0].things);
    }
    if (!frame.asks) {
      for (const Errand& shown : std::span(errands).last(kExamples)) {
        needle.text += fmt::format("\nRequest: {}\nReply: {}", request_for(shown),
                                   word_rule(rule, code_word, std::string(shown.reply)).example);
      }
      probe.answer_prefix = fmt::format("Request: {}\nReply:", probe.question);
      probe.stop_strings = {"\n"};
    }
    probe.needles = {needle};
    if (needle.depth == 0) probe.arrangement = Arrangement::kSystemMessage;
    return probe;
  };
  const auto score = [=](const SampleText& text, const Response& response) {
    const std::string_view reply = trim(response.text);
    const bool followed = !is_noise(rule, text, reply) && obeys(rule, text.answers[0], reply);
    return std::vector<Score>{{"followed", followed ? 1.0 : 0.0}};
  };
  return make_probe_task(options, {.draw = draw, .metrics = {{"followed"}}, .score = score});
}

}  // namespace kvstress
