// One person's password, with each part that the other probes vary as a key: what is hidden, how it
// is worded and asked for, what resembles it, and what lies between.
#include <fmt/core.h>

#include "common/lists.h"
#include "tasks/probe.h"
#include "tasks/probe_parts.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

constexpr int kMostDistractors = 128;  // One edit gives 150 other keys.
constexpr int kTurnsBetween = 3;
constexpr const char* kBreaks = " _(>";  // Between the parts of a value.

struct NeedleKeys {
  explicit NeedleKeys(Options& options)
      : kind(ValueKind::of_any_kind(options)),
        depth(options, "random"),
        wording(options.choice(
            "wording", {"bracketed", "quoted", "aside", "record"},
            "the value stands in brackets or quotes, comes up in passing, or is a field of JSON")),
        distractors(options.integer("distractors", 0, 0, kMostDistractors, "other passwords")),
        likeness(options.choice("likeness", {"others", "lookalikes", "twins", "stale"},
                                "those are other people's, of accounts one letter off, share the "
                                "value's first half, or are its owner's older ones")),
        ask(options.choice("ask", {"literal", "paraphrase", "indirect"},
                           "in the needle's words, in others, or by the owner's calling")),
        between(options.choice(
            "between", {"nothing", "decoys", "turns"},
            "in the haystack: codes that are called vital, or the turns of a chat")) {
    if (distractors == 0 && likeness != "others") options.refuse("likeness needs distractors");
  }

  ValueKind kind;
  Depth depth;
  std::string wording;
  int distractors;
  std::string likeness;
  std::string ask;
  std::string between;
};

// What stands before and after a value. No opening ends in a space, as it is also an answer prefix.
struct ValueFrame {
  std::string opening;
  std::string closing;

  // The bracket or quotation mark that leads a reply straight to the value, if there is one.
  std::string mark() const {
    return opening.ends_with('"') || opening.ends_with('[') ? opening.substr(opening.size() - 1)
                                                            : "";
  }
  std::string around(const std::string& value) const {
    return fmt::format("{}{}{}{}", opening, mark().empty() ? " " : "", value, closing);
  }
};

ValueFrame frame_of(const NeedleKeys& keys, const std::string& owner) {
  const std::string_view what = keys.likeness == "stale" ? "new password" : "password";
  if (keys.wording == "quoted")
    return {fmt::format("Here is the {} of {}: \"", what, owner), "\"."};
  if (keys.wording == "record")
    return {fmt::format(R"({{"owner": "{}", "{}": ")", owner, what), "\"}"};
  if (keys.wording == "aside")
    return {fmt::format("On the way home, {} said that the {} was", owner, what),
            ", and then talked of other things."};
  return {fmt::format("Here is the {} of {}: [", what, owner), "]."};
}

// The first is the one asked about.
std::vector<std::string> draw_owners(const NeedleKeys& keys, Rng rng) {
  std::vector<std::string> owners = draw_people(rng, keys.distractors + 1);
  if (keys.likeness == "stale") std::ranges::fill(owners, std::string(owners[0]));
  if (keys.likeness != "lookalikes") return owners;
  owners = {draw_letters(rng, kKeyLetters)};
  while (std::ssize(owners) <= keys.distractors) add_new(owners, edited(owners[0], 1, rng));
  return owners;
}

// Between words, if it has any, or only the answer would be made of real ones.
size_t middle_of(const std::string& value, AnswerForm form) {
  if (form != AnswerForm::kText) return value.size() / 2;
  return value.find_last_of(kBreaks, std::max(value.size() / 2, value.find_first_of(kBreaks))) + 1;
}

// The answer's first half takes the place of as many of the value's parts.
std::string twin_of(const std::string& answer, const std::string& value, AnswerForm form) {
  const size_t shared = middle_of(answer, form);
  if (form != AnswerForm::kText) return std::string(value).replace(0, shared, answer, 0, shared);
  size_t replaced = 0;
  for (size_t at = 0; at < shared; at = answer.find_first_of(kBreaks, at) + 1)
    replaced = value.find_first_of(kBreaks, replaced) + 1;
  return std::string(value).replace(0, replaced, answer, 0, shared);
}

// None holds the answer, or is held by it.
std::string draw_distractor(const NeedleKeys& keys, const std::string& answer, Rng& rng) {
  for (;;) {
    std::string value = keys.kind.draw(rng);
    if (keys.likeness == "twins") value = twin_of(answer, value, keys.kind.form());
    if (value.find(answer) == std::string::npos && answer.find(value) == std::string::npos)
      return value;
  }
}

void ask_for_password(const NeedleKeys& keys, const std::string& owner, Rng rng, Probe& probe) {
  const ValueFrame frame = frame_of(keys, owner);
  const std::string quote = frame.mark().empty() ? "" : " " + frame.mark();
  const std::string_view when = keys.likeness == "stale" ? " last" : "";
  if (keys.ask == "literal") {
    probe.question = fmt::format("What is the{} password of {}?", when, owner);
    probe.answer_prefix = frame.opening;
  } else if (keys.ask == "paraphrase") {
    probe.question = fmt::format("What did {} choose{} for logging in?", owner, when);
    probe.answer_prefix = fmt::format("For logging in, {}{} chose{}", owner, when, quote);
  } else {
    const Calling& calling = rng.pick(kCallings);
    probe.needles.push_back(
        {fmt::format("Someone who {} is {}.", calling.deed, owner), "", rng.fraction()});
    probe.banned = {std::string(calling.title), std::string(calling.thing)};
    probe.question = fmt::format("What is the{} password of the {}?", when, calling.title);
    probe.answer_prefix = fmt::format("The{} password of the {} is{}", when, calling.title, quote);
  }
  probe.question += " Reply with it alone.";  // For a route that sends no answer prefix.
}

// Each part has a stream of its own, so that a change of one key leaves the others as they were.
Probe draw_needle(const NeedleKeys& keys, Rng& rng, const ProbeFrame& frame) {
  const double depth = keys.depth.draw(rng);
  Rng values = rng.derive("values");
  const std::string answer = keys.kind.draw(values);
  const std::vector<std::string> owners = draw_owners(keys, rng.derive("owners"));
  Probe probe{.answers = {answer}};
  Rng places = rng.derive("places");
  for (const std::string& owner : std::span(owners).subspan(1)) {
    const std::string value = draw_distractor(keys, answer, values);
    probe.needles.push_back({frame_of(keys, owner).around(value), value,
                             places.fraction() * (keys.likeness == "stale" ? depth : 1)});
  }
  probe.needles.push_back({frame_of(keys, owners[0]).around(answer), answer, depth});
  ask_for_password(keys, owners[0], rng.derive("question"), probe);
  if (keys.between == "decoys") add_decoys(probe, frame.tokenizer, 0.5, 4, rng.derive("decoys"));
  if (keys.between == "turns") {
    probe.arrangement = Arrangement::kHistory;
    probe.filler_turns = kTurnsBetween;
  }
  return probe;
}

}  // namespace

std::unique_ptr<Task> make_needle(Options& options) {
  const NeedleKeys keys(options);
  // Inside brackets or quotes, a further word makes it another password.
  const bool is_closed = keys.kind.form() == AnswerForm::kText && keys.wording != "aside";
  return make_probe_task(options, {.form = is_closed ? AnswerForm::kClosedText : keys.kind.form(),
                                   .draw = std::bind_front(draw_needle, keys),
                                   .candidates = keys.distractors + 1});
}

}  // namespace kvstress
