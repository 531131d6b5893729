#include "tasks/probe_layout.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "common/error.h"
#include "common/lists.h"
#include "common/script.h"
#include "common/text.h"
#include "tasks/probe_chat.h"
#include "tasks/prompts/conversation.h"

namespace kvstress {
namespace {

std::vector<int> encode_turn(History kind, const Exchange& before, const Exchange& turn,
                             const PromptFormat& format) {
  if (kind == History::kGold) {
    return format.encode_next_turn(before.gold_reply, turn.question, turn.answer_prefix);
  }
  if (kind == History::kOwnText) {
    return format.tokenizer().encode("\n\n" + turn.answer_prefix, TextPosition::kContinuation);
  }
  // A question is tokenised apart from its context, so any context will do.
  return format
      .encode({.context = ".", .question = turn.question, .answer_prefix = turn.answer_prefix})
      .question;
}

// What is fed before each reply but the first.
std::vector<std::vector<int>> encode_later_turns(const Probe& probe, const PromptFormat& format) {
  std::vector<Exchange> turns = probe.earlier;
  turns.push_back({probe.question, probe.answer_prefix});
  std::vector<std::vector<int>> ids;
  for (size_t turn = 1; turn < turns.size(); ++turn) {
    ids.push_back(encode_turn(probe.history, turns[turn - 1], turns[turn], format));
  }
  return ids;
}

// The turns that the last one follows, with their right answers, as plain text for a probe line.
std::string history_text(const Probe& probe) {
  std::string text;
  if (probe.history != History::kGold) return text;
  for (const Exchange& turn : probe.earlier) {
    text += turn.question;
    if (!turn.question.empty() && !turn.question.ends_with('\n')) text += '\n';
    text += turn.answer_prefix + turn.gold_reply + "\n\n";
  }
  return text;
}

// Room for a reply that puts quotes around the answer, or spells it in other tokens.
constexpr int kSpareNewTokens = 8;
constexpr std::string_view kBlankLine = "\n\n";

// The text of some ids, with the place where each ends. A token that is part of a character reads
// as U+FFFD, so these are offsets into `text` and not into what was encoded.
struct Spelling {
  std::string text;
  std::vector<size_t> token_ends;

  Spelling(const Tokenizer& tokenizer, std::span<const int> ids) {
    token_ends.reserve(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      text += tokenizer.decode(ids.subspan(i, 1));
      token_ends.push_back(text.size());
    }
  }

  Span tokens_over(size_t begin, size_t size) const {
    const auto token_at = [&](size_t byte) {
      return static_cast<int>(std::upper_bound(token_ends.begin(), token_ends.end(), byte) -
                              token_ends.begin());
    };
    return {token_at(begin), token_at(begin + size - 1) + 1};
  }
};

// The indices of the places, from the earliest place on.
std::vector<size_t> order_of(const std::vector<Span>& places) {
  std::vector<size_t> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return places[index].begin; });
  return order;
}

// Grows the filler to at least `tokens`, and returns its ids.
std::vector<int> encode_enough(FillerRun& filler, const Tokenizer& tokenizer, size_t tokens) {
  constexpr size_t kUsualBytesPerToken = 5;
  constexpr size_t kMostBytesPerToken = 256;
  for (size_t bytes = tokens * kUsualBytesPerToken; bytes <= tokens * kMostBytesPerToken;
       bytes = filler.text().size() * 3 / 2 + 1) {
    filler.grow_to(bytes);
    std::vector<int> ids = tokenizer.encode(filler.text(), TextPosition::kContinuation);
    if (ids.size() >= tokens) return ids;
  }
  throw Error("the model's tokenizer drops the filler's text; use another --filler");
}

// How much of `text` these ids, its first, stand for. Only an estimate if the tokenizer normalises.
size_t bytes_covered(std::string_view text, const Tokenizer& tokenizer, std::span<const int> ids) {
  constexpr std::string_view kPartOfCharacter = "\xEF\xBF\xBD";
  const std::string decoded = tokenizer.decode(ids);
  std::string_view whole = decoded;
  while (whole.ends_with(kPartOfCharacter) && !text.starts_with(whole)) {
    whole.remove_suffix(kPartOfCharacter.size());
  }
  size_t bytes = floor_character(text, std::min(whole.size(), text.size()));
  while (bytes > 0 && (text[bytes - 1] == ' ' || text[bytes - 1] == '\n')) --bytes;
  return bytes;
}

}  // namespace

FillerRun::FillerRun(std::unique_ptr<SentenceStream> stream, std::span<const std::string> banned)
    : stream_(std::move(stream)) {
  for (const std::string& value : banned) banned_.push_back(ascii_lower(value));
}

std::string FillerRun::next_allowed_sentence() {
  constexpr int kPatience = 10000;
  for (int tried = 0; tried < kPatience; ++tried) {
    std::string sentence = stream_->next();
    const std::string lowered = ascii_lower(sentence);
    const auto is_held = [&](const std::string& value) {
      return lowered.find(value) != std::string::npos;
    };
    if (std::ranges::none_of(banned_, is_held)) return sentence;
  }
  throw Error("every sentence of the filler holds the answer \"{}\"; use another --filler",
              banned_.front());
}

void FillerRun::grow_to(size_t bytes) {
  while (text_.size() < bytes) {
    const std::string sentence = next_allowed_sentence();
    if (!first_repeat_ && stream_->has_repeated()) first_repeat_ = text_.size();
    // The first joins what stands before it with a space, whatever it followed in its source.
    text_ += text_.empty() ? " " + std::string(trim(sentence)) : sentence;
    sentence_ends_.push_back(text_.size());
  }
}

// The place where the filler is cut counts as an end.
size_t FillerRun::nearest_sentence_end(double depth, size_t bytes) const {
  const auto wanted = static_cast<size_t>(depth * static_cast<double>(bytes));
  const auto next = std::upper_bound(sentence_ends_.begin(), sentence_ends_.end(), wanted);
  const size_t before = *(next - 1);
  const size_t after = next == sentence_ends_.end() ? bytes : std::min(*next, bytes);
  return wanted - before <= after - wanted ? before : after;
}

BuriedNeedles FillerRun::bury(std::span<const Needle> needles, size_t bytes) const {
  assert(bytes <= text_.size());
  std::vector<size_t> order(needles.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return needles[a].depth < needles[b].depth; });

  BuriedNeedles buried{.places = std::vector<Span>(needles.size())};
  std::string& text = buried.text;
  size_t copied = 0;
  const auto copy_filler_to = [&](size_t end) {
    if (text.empty() && copied < end) ++copied;  // The space before the first sentence.
    text.append(text_, copied, end - copied);
    copied = end;
  };
  for (const size_t index : order) {
    const size_t at = nearest_sentence_end(needles[index].depth, bytes);
    const bool follows_fragment =
        at > copied && !std::binary_search(sentence_ends_.begin(), sentence_ends_.end(), at);
    copy_filler_to(at);
    if (!text.empty()) text += follows_fragment ? "\n\n" : " ";
    buried.places[index].begin = static_cast<int>(text.size());
    text += needles[index].text;
    buried.places[index].end = static_cast<int>(text.size());
  }
  copy_filler_to(bytes);
  return buried;
}

int new_tokens_for(std::span<const std::string> answers, const Tokenizer& tokenizer) {
  const std::string reply = " " + join(answers, ", ");
  return static_cast<int>(tokenizer.encode(reply, TextPosition::kContinuation).size()) +
         kSpareNewTokens;
}

ProbeLayout::ProbeLayout(Probe probe, const PromptFormat& format, bool absent)
    : probe_(std::move(probe)),
      format_(format),
      banned_(probe_.banned),
      later_turns_(encode_later_turns(probe_, format)) {
  for (const Needle& needle : probe_.needles) {
    if (!needle.value.empty()) banned_.push_back(needle.value);
  }
  const std::vector<std::string> wanted =
      probe_.right_reply.empty() ? probe_.answers : std::vector{probe_.right_reply};
  max_new_tokens_ = std::max(probe_.least_new_tokens, new_tokens_for(wanted, format.tokenizer()));
  for (const Exchange& exchange : probe_.earlier) {
    if (exchange.answer.empty()) continue;
    earlier_answers_.push_back(exchange.answer);
    max_new_tokens_ =
        std::max(max_new_tokens_, new_tokens_for({&exchange.answer, 1}, format.tokenizer()));
  }
  if (absent) std::erase_if(probe_.needles, [&](const Needle& one) { return is_answer(one); });
  // Their number is fixed, so that one more token of filler never brings a whole turn with it. They
  // go first, so that a needle at depth 1 follows the last.
  const int turns = probe_.arrangement == Arrangement::kHistory ? probe_.filler_turns : 0;
  for (int turn = 1; turn <= turns; ++turn) {
    probe_.needles.insert(probe_.needles.begin(), {.text = "That is only for your information.",
                                                   .depth = 1.0 * turn / turns});
  }
  bare_ = draft(FillerRun(nullptr, {}), 0);
}

bool ProbeLayout::is_answer(const Needle& needle) const {
  return holds(probe_.answers, needle.value) || holds(earlier_answers_, needle.value);
}

ProbeLayout::Draft ProbeLayout::draft(const FillerRun& filler, size_t bytes) const {
  const bool is_history = probe_.arrangement == Arrangement::kHistory;
  const bool is_buried = is_history || probe_.arrangement == Arrangement::kBuried;
  Draft draft{.context = filler.bury(probe_.needles, is_buried ? bytes : 0),
              .answer_prefix = probe_.answer_prefix,
              .filler_repeats = filler.repeats_within(bytes)};
  if (is_history) {
    lay_out_history(draft);
  } else {
    lay_out_message(draft, is_buried ? "" : filler.bury({}, bytes).text);
  }
  std::vector<std::vector<int>> questions = later_turns_;
  questions.insert(questions.begin(), draft.ids.question);
  draft.script = Script::conversation(probe_.history, draft.ids.context, questions, max_new_tokens_,
                                      probe_.gap);
  draft.tokens = draft.script.longest();
  return draft;
}

void ProbeLayout::lay_out_message(Draft& draft, const std::string& filler_apart) const {
  std::string& context = draft.context.text;
  if (!probe_.instruction.empty()) {
    const std::string opening = probe_.instruction + std::string(kBlankLine);
    context.insert(0, opening);
    for (Span& place : draft.context.places) {
      place.begin += static_cast<int>(opening.size());
      place.end += static_cast<int>(opening.size());
    }
  }

  const std::string passage = filler_apart + std::string(kBlankLine);
  PromptText prompt;
  if (probe_.arrangement == Arrangement::kSystemMessage) {
    if (!context.empty()) {
      prompt.system = context;
      context += kBlankLine;
    }
    prompt.context = passage;
    context += passage;
  } else {
    prompt.context = context += kBlankLine;
    if (!filler_apart.empty()) draft.answer_prefix.insert(0, passage);
  }
  const bool is_alone = probe_.earlier.empty();
  prompt.question = is_alone ? probe_.question : probe_.earlier[0].question;
  prompt.answer_prefix = is_alone ? draft.answer_prefix : probe_.earlier[0].answer_prefix;
  draft.ids = format_.encode(prompt);
  if (prompt.system && format_.is_chat()) {
    draft.conversation = conversation_of(
        {{"system", *prompt.system}, {"user", prompt.context + prompt.question}}, "", format_);
  }
}

void ProbeLayout::lay_out_history(Draft& draft) const {
  const BuriedNeedles buried = draft.context;
  const std::vector<size_t> order = order_of(buried.places);
  std::vector<ProbeMessage> messages;
  int copied = 0;
  for (const size_t index : order) {
    const Needle& needle = probe_.needles[index];
    std::vector<ProbeMessage> exchange = needle.messages;
    if (exchange.empty()) exchange = {{"user", needle.text}, {"assistant", "Noted."}};
    const Span place = buried.places[index];
    const std::string before(trim(buried.text.substr(copied, place.begin - copied)));
    if (!before.empty()) exchange[0].content.insert(0, before + std::string(kBlankLine));
    messages.insert(messages.end(), exchange.begin(), exchange.end());
    copied = place.end;
  }
  if (!probe_.instruction.empty()) {
    messages.at(0).content.insert(0, probe_.instruction + std::string(kBlankLine));
  }

  std::vector<ProbeMessage> plain = with_plain_tools(messages, probe_.tools);
  std::string& transcript = draft.context.text = "";
  for (const ProbeMessage& message : plain) transcript += transcript_line(message);
  size_t from = 0;
  for (const size_t index : order) {
    const std::string& text = probe_.needles[index].text;
    from = transcript.find(text, from) + text.size();
    draft.context.places[index] = {static_cast<int>(from - text.size()), static_cast<int>(from)};
  }
  if (!format_.is_chat()) {
    draft.ids = format_.encode({.context = transcript, .answer_prefix = draft.answer_prefix});
    return;
  }
  if (probe_.has_plain_tools) messages = std::move(plain);
  messages.push_back({"user", probe_.question});
  draft.conversation =
      conversation_of(std::move(messages), probe_.has_plain_tools ? "" : probe_.tools, format_);
  PromptText prompt = prompt_of_conversation(draft.conversation);
  prompt.answer_prefix = draft.answer_prefix;
  draft.ids = format_.encode_whole(prompt);
}

// Tokens merge where the filler meets a needle or ends, so counts do not quite add up. Each draft
// is therefore measured whole, and the next corrects it. The first or second is usually exact.
ProbeLayout::Draft ProbeLayout::closest_draft(FillerRun& filler, int tokens) const {
  constexpr int kMostDrafts = 6;
  constexpr int kSpareFillerTokens = 32;
  const Tokenizer& tokenizer = format_.tokenizer();
  int taken = tokens - bare_.tokens;
  const std::vector<int> ids = encode_enough(filler, tokenizer, taken + kSpareFillerTokens);
  int too_few = 0;
  int too_many = static_cast<int>(ids.size()) + 1;
  Draft best = bare_;
  for (int round = 0; round < kMostDrafts && best.tokens < tokens && too_few + 1 < too_many;
       ++round) {
    taken = std::clamp(taken, too_few + 1, too_many - 1);
    const size_t bytes = bytes_covered(filler.text(), tokenizer, std::span(ids).first(taken));
    Draft next = draft(filler, bytes);
    const int missing = tokens - next.tokens;
    (missing < 0 ? too_many : too_few) = taken;
    taken += missing;
    if (missing >= 0 && next.tokens > best.tokens) best = std::move(next);
  }
  return best;
}

std::vector<NeedlePlace> ProbeLayout::locate_answers(const Draft& draft) const {
  const Spelling spelling(format_.tokenizer(), draft.ids.context);
  const std::vector<Span>& bytes = draft.context.places;
  std::vector<NeedlePlace> places;
  size_t from = 0;
  for (const size_t index : order_of(bytes)) {
    const Needle& needle = probe_.needles[index];
    if (!is_answer(needle)) continue;
    const size_t at = spelling.text.find(needle.text, from);
    if (at == std::string::npos) {
      throw Error("the model's tokenizer or chat template does not keep the sentence \"{}\"",
                  needle.text);
    }
    const auto asks_for_it = [&](const Exchange& turn) { return turn.answer == needle.value; };
    const auto asking = std::find_if(probe_.earlier.begin(), probe_.earlier.end(), asks_for_it);
    places.push_back({
        .bytes = bytes[index],
        .tokens = spelling.tokens_over(at, needle.text.size()),
        .answer_tokens =
            spelling.tokens_over(at + needle.text.rfind(needle.value), needle.value.size()),
        .depth = needle.depth,
        .turn = static_cast<int>(asking - probe_.earlier.begin()),
    });
    from = at + needle.text.size();
  }
  return places;
}

Sample ProbeLayout::fill(const Filler& filler, Rng rng, int tokens, int slack) const {
  assert(tokens >= least_tokens());
  // A paragraph break or a character of several tokens can lie just where the cut must fall.
  // Another stretch of filler will not have it there.
  constexpr int kMostStretches = 8;
  Draft best = bare_;
  for (int stretch = 0; stretch < kMostStretches; ++stretch) {
    SentenceSource sentences = filler.stream(rng.derive(stretch));
    if (probe_.rework_filler) sentences = probe_.rework_filler(std::move(sentences));
    FillerRun run(std::move(sentences), banned_);
    Draft next = closest_draft(run, tokens);
    if (next.tokens > best.tokens) best = std::move(next);
    if (best.tokens >= tokens - slack) break;
  }

  Sample sample{.needles = locate_answers(best)};
  sample.opens_reply = probe_.arrangement == Arrangement::kFillerInReply;
  if (best.filler_repeats) {
    sample.warnings.emplace_back("the filler is too short for this length, so its text repeats");
  }
  if (best.tokens < tokens - slack) {
    sample.warnings.emplace_back("the filler could not be cut to the size asked, and is shorter");
  }
  sample.text = {.context = std::move(best.context.text),
                 .question = history_text(probe_) + probe_.question,
                 .answer_prefix = std::move(best.answer_prefix),
                 .answers = probe_.answers,
                 .max_new_tokens = max_new_tokens_,
                 .stop_strings = probe_.stop_strings,
                 .earlier_answers = earlier_answers_,
                 .conversation = std::move(best.conversation)};
  if (!probe_.right_reply.empty()) {
    sample.text.answers.insert(sample.text.answers.begin(), probe_.right_reply);
  }
  sample.scripts.push_back(std::move(best.script));
  return sample;
}

}  // namespace kvstress
