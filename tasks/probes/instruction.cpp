// A rule in the system message, filler, and a small request that has nothing to do with either.
// Nothing attends to a rule until the reply (arXiv:2510.00231). The checks are
// strict, as IFEval's are: nothing is stripped from a reply but white space.
#include <fmt/core.h>
#include <utf8proc.h>

#include <array>

#include "common/text.h"
#include "tasks/probe.h"

namespace kvstress {
namespace {

constexpr int kCap = 64;
constexpr int kExamples = 3;

struct Errand {
  std::string_view things;
  std::string_view reply;
};
constexpr std::array<Errand, 10> kErrands = {{
    {"three fruits", "Apples and pears and plums are fruits."},
    {"three colours", "Red and green and blue are colours."},
    {"three metals", "Iron and copper and tin are metals."},
    {"three birds", "Owls and crows and gulls are birds."},
    {"three tools", "Saws and drills and hammers are tools."},
    {"three drinks", "Tea and milk and juice are drinks."},
    {"three trees", "Oaks and pines and elms are trees."},
    {"three sports", "Golf and tennis and rugby are sports."},
    {"three insects", "Ants and bees and moths are insects."},
    {"three shapes", "Circles and squares and ovals are shapes."},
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

// Python's str.isupper().
bool is_all_capitals(std::string_view reply) {
  bool has_capital = false;
  while (!reply.empty()) {
    const CodePoint next = decode_utf8(reply);
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(next.value));
    if (category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT) return false;
    has_capital = has_capital || category == UTF8PROC_CATEGORY_LU;
    reply.remove_prefix(next.bytes);
  }
  return has_capital;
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
    const bool followed = !reply.empty() && obeys(rule, text.answers[0], reply);
    return std::vector<Score>{{"followed", followed ? 1.0 : 0.0}};
  };
  return make_probe_task(options, {.draw = draw, .metrics = {{"followed"}}, .score = score});
}

}  // namespace kvstress
