#include "tasks/ruler/generator.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/digest.h"
#include "common/text.h"
#include "tasks/imports/worded_set.h"

namespace kvstress {
namespace {

// No adjective ends with another, and no noun starts with another.
constexpr std::string_view kAdjectives =
    "able acid agile airy amber ancient angry bitter bland blue bold brave brief bright brisk "
    "broad brown busy calm cheap clean clever cloudy cosy crisp curly damp dark deep dizzy "
    "dusty eager early easy empty faint fancy fast fierce firm flat foggy fresh frozen funny "
    "gentle giant glad golden grand green happy hard heavy hidden hollow honest huge humble "
    "hungry jolly keen kind large lazy little lively lonely loud lucky merry mighty mild modern "
    "muddy narrow neat noble noisy odd orange pale plain polite proud purple quick quiet rapid "
    "rare rich ripe rocky rough round royal rusty salty sandy sharp shiny short silent silver "
    "simple sleepy slim slow small smooth snowy soft solid sour spicy steep stormy strong sunny "
    "sweet tall tidy tiny warm wild wise yellow young";
constexpr std::string_view kNouns =
    "acorn anchor apple arrow badger banjo barn basket beach bell berry blanket boat bottle "
    "bridge brush bucket button cabin camel candle canyon carpet castle cedar chair cherry "
    "circle cliff clock coin comet crane crown desert dolphin donkey door dragon drum eagle "
    "engine falcon feather fence field flute forest fox garden gate glove goose grape guitar "
    "hammer harbor helmet heron horse island jacket kettle kite ladder lake lamp lemon lion "
    "lizard magnet maple meadow mirror monkey moon mouse napkin ocean onion otter oven panda "
    "parrot peach pebble pencil piano pillow planet pocket pond rabbit raven ribbon river robot "
    "rocket saddle salmon shadow shell spider spoon squirrel statue stone table teapot temple "
    "tiger tomato tower train tulip tunnel turtle valley violin wagon walnut whale wheel window "
    "wizard wolf yacht zebra";

const std::vector<std::string>& adjectives() {
  static const std::vector<std::string> kWords = split(kAdjectives, ' ');
  return kWords;
}

const std::vector<std::string>& nouns() {
  static const std::vector<std::string> kWords = split(kNouns, ' ');
  return kWords;
}

}  // namespace

RulerWording RulerFrame::in_form(RulerWording wording) const {
  if (!asks) return {.answer_prefix = std::move(wording.answer_prefix)};
  if (!format.is_chat()) wording.question += '\n';  // No template parts it from the reply.
  return wording;
}

SampleText RulerFrame::text(const RulerWording& wording, std::string_view example,
                            std::string_view body, std::vector<std::string> answers) const {
  RulerWording shown = in_form(wording);
  return {
      .context = fmt::format("{}{}{}{}\n\n", example, shown.instruction, asks ? "\n\n" : "", body),
      .question = std::move(shown.question),
      .answer_prefix = std::move(shown.answer_prefix),
      .answers = std::move(answers),
      .max_new_tokens = cap};
}

std::string RulerFrame::solved(const RulerWording& wording, std::string_view body,
                               std::span<const std::string> answers) const {
  return fmt::format("{}{}{} {}.\n\n", text(wording, "", body, {}).context,
                     asks ? wording.question + "\n" : "", wording.answer_prefix,
                     join(answers, ", "));
}

// Items are of like size, so a line through two measurements lands near the answer, and a few
// encodings of the prompt are enough at any length.
int count_fitting_items(const RulerFrame& frame, int least,
                        const std::function<SampleText(int count)>& text_with) {
  constexpr int kFirstStep = 16;
  const auto measure = [&](int count) {
    return tokens_taken(sample_of_text(text_with(count), frame.format));
  };
  const int least_tokens = measure(least);
  int fits = least;
  int too_many = Options::kNoLimit;
  for (int count = least + kFirstStep; fits + 1 < too_many;) {
    count = std::clamp(count, fits + 1, too_many - 1);
    const int tokens = measure(count);
    const int spare = frame.length - tokens;
    (spare < 0 ? too_many : fits) = count;
    if (spare >= 0 && spare <= frame.length / 200) break;
    const int64_t gained = std::max(tokens - least_tokens, count - least);
    count += static_cast<int>(int64_t{spare} * (count - least) / gained);
  }
  return fits;
}

WordPairs::WordPairs(Rng rng) : order_(adjectives().size() * nouns().size()) {
  std::iota(order_.begin(), order_.end(), 0);
  rng.shuffle(order_);
}

std::string WordPairs::operator[](size_t index) const {
  const size_t pair = order_[index % order_.size()];
  const size_t round = index / order_.size();
  return fmt::format("{}-{}{}", adjectives()[pair / nouns().size()],
                     round == 0 ? "" : fmt::format("{}-", round), nouns()[pair % nouns().size()]);
}

std::string WordPairs::lists_digest() { return Digest().add(kAdjectives).add(kNouns).finish(); }

}  // namespace kvstress
