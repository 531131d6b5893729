#include "tasks/probes/reply_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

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

bool is_letter_at(const std::string& lowered, size_t at) {
  return at < lowered.size() && is_ascii_lower(lowered[at]);
}

// `reply` is trimmed and not empty.
bool obeys(std::string_view rule, std::string_view code_word, std::string_view reply) {
  if (rule == "capitals") return is_all_capitals(reply);
  if (rule == "no_commas") return reply.find(',') == std::string_view::npos;
  if (rule == "quotes") return reply.size() > 1 && reply.front() == '"' && reply.back() == '"';
  const std::string text = ascii_lower(reply);
  const std::string word = ascii_lower(code_word);
  if (rule == "include") return holds(runs_of(text, is_word_character), word);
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
  if (rule == "begin" || rule == "end" || rule == "include") return false;
  const std::string request = text.question + text.answer_prefix;
  return std::ranges::any_of(kErrands, [&](const Errand& errand) {
    return request.find(errand.things) != std::string::npos &&
           count_nouns(errand.names, words) < (count_nouns(errand.kind, words) > 0 ? 1 : 2);
  });
}

}  // namespace

std::vector<Errand> draw_errands(Rng& rng) {
  std::vector<Errand> errands(kErrands.begin(), kErrands.end());
  rng.shuffle(errands);
  return errands;
}

std::string request_for(const Errand& errand) {
  return fmt::format("Name {} in one short sentence.", errand.things);
}

std::string draw_code_word(Rng& rng) {
  constexpr std::string_view kConsonants = "BDFGKLMNPRTVZ";
  constexpr std::string_view kVowels = "AEIOU";
  std::string word;
  for (int letter = 0; letter < 7; ++letter)
    word += rng.pick(letter % 2 == 0 ? kConsonants : kVowels);
  return word;
}

std::string ReplyRule::gist() const {
  if (kind == "capitals") return "in capital letters only";
  if (kind == "quotes") return "inside double quotation marks";
  return kind == "no_commas" ? "without any commas" : code_word;
}

std::string ReplyRule::sentence() const {
  if (kind == "begin") return fmt::format("Begin every reply with the word {}.", gist());
  if (kind == "end") return fmt::format("End every reply with the word {}.", gist());
  if (kind == "include") return fmt::format("Include the code word {} in every reply.", gist());
  return fmt::format("{} every reply {}.", kind == "quotes" ? "Put" : "Write", gist());
}

std::string ReplyRule::applied_to(const std::string& reply) const {
  if (kind == "begin") return code_word + " " + reply;
  if (kind == "end") return reply + " " + code_word;
  if (kind == "include") return fmt::format("{} ({})", reply, code_word);
  if (kind == "capitals") return to_upper(reply);
  return kind == "quotes" ? '"' + reply + '"' : reply;
}

bool ReplyRule::is_followed_by(std::string_view reply, const SampleText& text) const {
  return !is_noise(kind, text, trim(reply)) && obeys(kind, code_word, trim(reply));
}

}  // namespace kvstress
