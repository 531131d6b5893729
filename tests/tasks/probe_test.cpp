#include <fmt/core.h>

#include <cmath>
#include <map>
#include <set>

#include "common/digest.h"
#include "common/text.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/prompts/conversation.h"
#include "tests/tasks/prepared.h"

namespace kvstress {
namespace {

using test::contains;
using test::count_of;
using test::error_of;
using test::format_of;
using test::Prepared;
using test::tiny_chat;

int tokens_of(const Sample& sample) { return sample.scripts.at(0).longest(); }

std::string sentence_at(const Sample& sample, const NeedlePlace& needle) {
  return sample.text.context.substr(needle.bytes.begin, needle.bytes.end - needle.bytes.begin);
}

std::string spelled_span(const Tokenizer& tokenizer, std::span<const int> ids, Span span) {
  return tokenizer.decode(ids.subspan(span.begin, span.end - span.begin));
}

void check_needle(const Sample& sample, const NeedlePlace& needle, const std::string& answer,
                  const Tokenizer& tokenizer) {
  const std::vector<int>& ids = sample.scripts.at(0).context();
  CHECK(contains(spelled_span(tokenizer, ids, needle.tokens), sentence_at(sample, needle)));
  const Span span = needle.answer_tokens;
  CHECK(contains(spelled_span(tokenizer, ids, span), answer));
  CHECK(count_of(spelled_span(tokenizer, ids, {span.begin + 1, span.end}), answer) == 0);
  CHECK(count_of(spelled_span(tokenizer, ids, {span.begin, span.end - 1}), answer) == 0);
}

// The answer is in the recorded needles, and nowhere else in `asked` or the context.
void check_answer(const Sample& sample, const std::string& answer, std::span<const int> asked,
                  const Tokenizer& tokenizer) {
  INFO(answer);
  CHECK(count_of(ascii_lower(tokenizer.decode(asked)), ascii_lower(answer)) == 0);
  CHECK(tokenizer.encode(answer).size() < static_cast<size_t>(sample.text.max_new_tokens));
  size_t in_needles = 0;
  for (const NeedlePlace& needle : sample.needles) {
    const size_t count = count_of(sentence_at(sample, needle), answer);
    if (count > 0) check_needle(sample, needle, answer, tokenizer);
    in_needles += count;
  }
  CHECK(in_needles > 0);
  CHECK(count_of(ascii_lower(sample.text.context), ascii_lower(answer)) == in_needles);
}

// The ids are those of the messages, or else of the text.
void check_ids(const Sample& sample, const PromptFormat& format) {
  const SampleText& text = sample.text;
  if (!text.conversation.empty()) {
    PromptText chat = prompt_of_conversation(text.conversation);
    chat.answer_prefix = text.answer_prefix;
    const auto text_of = [&](const std::vector<int>& ids) {
      return format.tokenizer().decode(ids, SpecialTokens::kKeep);
    };
    const PromptIds whole = format.encode_whole(chat);
    // The ids may have a BOS that the template does not print.
    CHECK(text_of(sample.scripts[0].turns()[0].prompt())
              .ends_with(text_of(whole.context) + text_of(whole.question)));
    return;
  }
  PromptText prompt{
      .context = text.context, .question = text.question, .answer_prefix = text.answer_prefix};
  // The text has the last turn's question. Any other leaves the context's ids as they are.
  const bool has_turns = sample.scripts[0].history().has_value();
  if (has_turns) prompt.question = "?";
  const PromptIds ids = format.encode(prompt);
  CHECK(ids.context == sample.scripts[0].context());
  if (!has_turns) CHECK(ids.question == sample.scripts[0].questions()[0]);
}

void check_valid(const Sample& sample, const PromptFormat& format, std::optional<int> length) {
  const SampleText& text = sample.text;
  const Script& request = sample.scripts.at(0);
  if (length) {
    CHECK(tokens_of(sample) <= *length);
    CHECK(tokens_of(sample) >= *length * 0.98);
  }
  CHECK(sample.warnings.empty());
  CHECK_FALSE(find_invalid_utf8(text.context));
  CHECK_FALSE(text.answer_prefix.ends_with(' '));
  CHECK(request.max_new_tokens() == text.max_new_tokens);
  CHECK(count_of(text.question + text.answer_prefix, text.answers.at(0)) == 0);
  std::vector<int> asked;
  const std::vector<std::vector<int>> questions = request.questions();
  for (size_t turn = 0; turn < questions.size(); ++turn) {
    asked.insert(asked.end(), questions[turn].begin(), questions[turn].end());
    const bool is_earlier = turn < text.earlier_answers.size();
    check_answer(sample, is_earlier ? text.earlier_answers[turn] : text.answers.back(), asked,
                 format.tokenizer());
  }
  check_ids(sample, format);
}

// Every probe, and the options that take another path. A tiny vocabulary has room for few keys.
std::vector<std::string> probe_variants() {
  std::vector<std::string> specs = split(
      "uuid:value=number:distractors=2,lookalike:control=unrelated:value=uuid:keys=3,"
      "overwrite:control=last,late_query:keys=5:reveal=start,multi_turn:keys=4:mode=requests,"
      "decoy:share=0.9,latent:literal=true,instruction:rule=end,instruction:rule=capitals,"
      "instruction:rule=no_commas,instruction:rule=quotes,late_recall:mode=free,late_recall:gap=0,"
      "rules:mode=cued",
      ',');
  const std::map<std::string_view, std::string> smaller = {{"late_query", ":keys=6"},
                                                           {"multi_turn", ":keys=6"},
                                                           {"scratchpad", ":steps=8"},
                                                           {"tool_call", ":tools=1:turns=2"}};
  for (const TaskEntry& entry : all_tasks()) {
    if (entry.family != TaskFamily::kProbe) continue;
    const auto keys = smaller.find(entry.name);
    specs.push_back(std::string(entry.name) + (keys == smaller.end() ? "" : keys->second));
  }
  return specs;
}

void check_all_probes(const PromptFormat& format, int rounds, std::string_view filler = {}) {
  Rng rng(7);
  for (const std::string& variant : probe_variants()) {
    const bool has_length = make_task(variant)->has_length();
    for (int round = 0; round < rounds; ++round) {
      std::string spec = variant + (round % 4 == 3 ? ":haystack=noise" : ":haystack=filler");
      const std::string depth = rng.pick(split("0,0.1,0.5,0.97,1,random", ','));
      if (has_length && !variant.starts_with("multi_turn")) spec += ":depth=" + depth;
      const std::optional<int> length =
          has_length ? std::optional(rng.between(800, 2500)) : std::nullopt;
      const uint64_t seed = rng.next();
      INFO(spec, " at length ", length.value_or(0), ", seed ", seed);
      const TaskSetup setup{.format = &format, .length = length, .seed = seed, .samples = 2};
      check_valid(Prepared(spec, setup, filler)[1], format, length);
    }
  }
}

TEST_CASE("with control=absent, no probe holds its answer") {
  for (const ChatMode mode : {ChatMode::kAuto, ChatMode::kOff}) {
    const PromptFormat format = format_of(test::fixture("tokenizer/byte-level"), mode);
    for (const std::string& spec : probe_variants()) {
      if (count_of(spec, "control=") > 0) continue;
      INFO(spec);
      const bool has_length = make_task(spec)->has_length();
      const TaskSetup setup{.format = &format,
                            .length = has_length ? std::optional(1000) : std::nullopt,
                            .samples = 3};
      const Sample sample = Prepared(spec + ":control=absent", setup)[2];
      CHECK(sample.text.answers == Prepared(spec, setup)[2].text.answers);
      CHECK(sample.needles.empty());
      if (has_length) CHECK(tokens_of(sample) >= 980);
      const std::string seen = format.tokenizer().decode(sample.scripts[0].context()) +
                               sample.text.question + sample.text.answer_prefix;
      for (const std::string& answer : sample.text.answers) CHECK(count_of(seen, answer) == 0);
    }
  }
}

TEST_CASE("every probe is valid over seeds, lengths, depths and tokenizers") {
  for (const char* name : {"tokenizer/byte-level", "tokenizer/metaspace"}) {
    INFO(name);
    check_all_probes(format_of(test::fixture(name)), 6);
    check_all_probes(format_of(test::fixture(name), ChatMode::kOff), 4);
  }
}

TEST_CASE("every probe is valid with real tokenizers and books") {
  const auto data = test::real_data("model-files");
  const auto book = test::real_data("books/frankenstein.txt");
  if (!data || !book) return;
  for (const char* name : {"SmolLM2-135M-Instruct", "gpt2", "TinyLlama-1.1B-Chat-v1.0"}) {
    INFO(name);
    const PromptFormat format = format_of(*data / name);
    check_all_probes(format, 4);
    check_all_probes(format, 1, book->string());
  }
}

TEST_CASE("filler in which a character is several tokens is cut between characters") {
  const test::TempDir folder;
  std::string text;
  for (char32_t c = 0x4E00; c < 0x6000; ++c) append_utf8(text, c % 23 == 0 ? U'。' : c);
  check_all_probes(tiny_chat(), 2, folder.write("chinese.txt", text).string());
}

TEST_CASE("a probe fills 128,000 tokens with no repeat") {
  check_valid(Prepared("uuid:depth=0.5", {.length = 128'000, .samples = 1})[0], tiny_chat(),
              128'000);
}

TEST_CASE("a needle lies between sentences, at its depth") {
  for (const double depth : {0.0, 0.25, 0.5, 0.9, 1.0}) {
    const Prepared uuid(fmt::format("uuid:depth={}", depth), {.length = 4000});
    for (int index = 0; index < 4; ++index) {
      const Sample sample = uuid[index];
      const Span bytes = sample.needles.at(0).bytes;
      const std::string before = sample.text.context.substr(0, bytes.begin);
      const std::string after = sample.text.context.substr(bytes.end);
      INFO(depth, " ", index);
      CHECK(sample.needles[0].depth == depth);
      CHECK(std::abs(1.0 * before.size() / (before.size() + after.size()) - depth) < 0.03);
      CHECK(before.empty() == (depth == 0));
      CHECK(trim(after).empty() == (depth == 1));
      CHECK((depth == 0 || depth == 1 || before.ends_with(". ")));
    }
  }
}

TEST_CASE("a sample depends on its index and the seed, and not on the other samples") {
  const Prepared few("uuid", {.samples = 3});
  const Prepared many("uuid", {.samples = 30});
  CHECK(few.samples->size() == 3);
  CHECK(Prepared("uuid:samples=5", {.samples = 3}).samples->size() == 5);
  std::set<std::string> keys;
  for (int index = 29; index >= 0; --index) keys.insert(many[index].text.answers[0]);
  CHECK(keys.size() == 30);
  for (int index = 0; index < 3; ++index) {
    CHECK(few[index].scripts[0].context() == many[index].scripts[0].context());
  }
  CHECK(keys.count(Prepared("uuid", {.seed = 1})[0].text.answers[0]) == 0);
  CHECK(Prepared("uuid:depth=0.7", {.length = 900})[2].text.answers == few[2].text.answers);
}

// Stored runs and baselines hold these very prompts: changing this value makes them incomparable.
TEST_CASE("samples are the same on every platform") {
  Digest digest;
  for (const char* spec : {"uuid", "uuid:distractors=3:depth=random:form=completion", "passkey"}) {
    const Prepared probe(spec, {.length = 1024, .seed = 42});
    for (int index = 0; index < 4; ++index) {
      const SampleText text = probe[index].text;
      digest.add(text.context).add(text.question).add(text.answer_prefix).add(text.answers[0]);
    }
  }
  CHECK(digest.finish() == "90ba79caa6045cce4d127402637ddeed55675e0b60be906a75622b4719dadb90");
}

TEST_CASE("filler_tokens adds exactly that many tokens, whatever the length") {
  const Prepared bare("uuid:filler_tokens=0");
  CHECK_FALSE(bare.task->has_length());
  for (const int tokens : {2, 5, 17, 300, 2000}) {
    const Prepared filled(fmt::format("uuid:filler_tokens={}", tokens));
    for (int index = 0; index < 20; ++index) {
      INFO(tokens, " ", index);
      CHECK(tokens_of(filled[index]) == tokens_of(bare[index]) + tokens);
    }
  }
  // In this small vocabulary a space and a capital are two tokens, so one cannot be added.
  CHECK(contains(Prepared("uuid:filler_tokens=1")[0].warnings.at(0), "is shorter"));
}

TEST_CASE("a length that is too short names the least that works") {
  const auto error_at = [](int length) {
    return error_of([&] { const Prepared probe("uuid:distractors=2", {.length = length}); });
  };
  const int least = std::stoi(find_candidates(error_at(50), AnswerForm::kWholeNumber).at(1));
  CHECK(contains(error_at(least - 1), fmt::format("need at least {} tokens", least)));
  const Prepared tight("uuid:distractors=2", {.length = least});
  for (int index = 0; index < 20; ++index) check_valid(tight[index], tiny_chat(), least);
}

TEST_CASE("a probe beyond the model's positions is refused, or else marked") {
  CHECK(Prepared("uuid", {.window = 512}).samples->warnings().empty());
  CHECK(contains(error_of([] { const Prepared probe("uuid", {.window = 511}); }),
                 "length 512 is beyond the model's 511 positions"));
  CHECK(contains(error_of([] { const Prepared probe("uuid:filler_tokens=500", {.window = 512}); }),
                 "512 positions"));
  const Prepared allowed("uuid", {.window = 511, .beyond_window = true});
  CHECK(contains(allowed.samples->warnings().at(0), "511 positions"));
}

TEST_CASE("distractors are other people's keys, and control=absent removes only the one asked") {
  const Sample sample = Prepared("uuid:distractors=9:depth=0.5", {.length = 2000})[3];
  check_valid(sample, tiny_chat(), 2000);
  const auto keys = find_candidates(sample.text.context, AnswerForm::kUuid);
  CHECK(std::set(keys.begin(), keys.end()).size() == 10);
  CHECK(count_of(sample.text.context, sample.text.answer_prefix) == 1);

  const Sample absent =
      Prepared("uuid:distractors=9:depth=0.5:control=absent", {.length = 2000})[3];
  CHECK(absent.text.answers == sample.text.answers);
  CHECK(count_of(absent.text.context, absent.text.answers[0]) == 0);
  CHECK(find_candidates(absent.text.context, AnswerForm::kUuid).size() == 9);
  CHECK(absent.needles.empty());
  CHECK(tokens_of(absent) >= 1960);
}

TEST_CASE("a probe with several values knows what picking any of them scores") {
  for (const char* spec : {"uuid:distractors=3", "needle:distractors=3", "tool_call:orders=4"}) {
    CHECK_MESSAGE(make_task(spec)->chance() == 0.25, std::string(spec));
  }
  for (const char* spec : {"uuid", "needle", "tool_call", "passkey:repeats=4"}) {
    CHECK_MESSAGE(make_task(spec)->chance() == 0, std::string(spec));
  }
}

TEST_CASE("the completion form has no instruction, question or template") {
  const Sample chat = Prepared("passkey:depth=0")[0];
  const Sample completion = Prepared("passkey:depth=0:form=completion")[0];
  CHECK(chat.needles[0].bytes.begin > 0);
  CHECK(tiny_chat().tokenizer().is_special(chat.scripts[0].context()[0]));
  CHECK(completion.needles[0].bytes.begin == 0);
  CHECK(completion.text.question.empty());
  check_valid(completion, PromptFormat(tiny_chat().tokenizer()), 512);

  const PromptFormat base(tiny_chat().tokenizer());
  CHECK(Prepared("passkey:depth=0", {.format = &base})[0].text.context == completion.text.context);
  CHECK(Prepared("passkey:form=chat", {.format = &base})[0].text.question ==
        chat.text.question + "\n");
}

TEST_CASE("the filler never holds the answer, and never repeats in silence") {
  const test::TempDir folder;
  std::string text;
  for (int page = 10; page < 400; ++page) text += fmt::format("See page {} for more. ", page);
  const std::string pages = folder.write("pages.txt", text).string();
  const Prepared passkey("passkey:haystack=filler:digits=2:repeats=2", {.length = 2000}, pages);
  for (int index = 0; index < 10; ++index) {
    CHECK(passkey[index].needles.size() == 2);
    check_valid(passkey[index], tiny_chat(), 2000);
  }
  CHECK(contains(Prepared("uuid", {.length = 20000}, pages)[0].warnings.at(0), "repeats"));
  CHECK(contains(Prepared("passkey", {}, pages).samples->warnings().at(0), "haystack=filler"));

  const std::string digits = folder.write("digits.txt", "Count 123456789.").string();
  CHECK(contains(
      error_of([&] { const Prepared probe("passkey:haystack=filler:digits=1", {}, digits); }),
      "every sentence of the filler holds the answer"));
}

TEST_CASE("a reply scores the same with a model and from its text alone") {
  const Prepared uuid("uuid");
  const Sample sample = uuid[0];
  const std::string other = uuid[1].text.answers[0];
  const std::vector<Response> replies = {{.text = other + " or " + sample.text.answers[0]}};
  for (const std::vector<Score>& scores :
       {uuid.samples->score(sample, replies),
        uuid.task->score_reply({.answers = sample.text.answers}, replies[0].text)}) {
    REQUIRE(scores.size() == 2);
    CHECK(scores[0].metric == uuid.task->metrics()[0].name);
    CHECK(scores[0].value == 0);
    CHECK(scores[1].metric == "contains");
    CHECK(scores[1].value == 1);
  }
  CHECK(contains(error_of([&] { uuid.task->score_reply({.answers = {""}}, "x"); }), "is empty"));
}

TEST_CASE("exact_match takes the first UUID, whole") {
  const std::string key = "3f2b8c1e-9d4a-4e7b-8a6f-0c5d2e1b7a94";
  const std::string other = "3f2b8c1e-9d4a-4e7b-8a6f-0c5d2e1b7a95";
  const std::vector<std::string> answers = {key};
  const auto score = [&](const std::string& reply) {
    return exact_match(reply, answers, AnswerForm::kUuid);
  };
  CHECK(score(key) == 1);
  CHECK(score("It was\n\n`" + key + "`. Not " + other) == 1);
  CHECK(score("3F2B8C1E-9D4A-4E7B-8A6F-0C5D2E1B7A94") == 1);
  CHECK(score(other + " or " + key) == 0);
  CHECK(score(key.substr(0, 35)) == 0);
  CHECK(score(key + "4") == 0);
  CHECK(score("a" + key) == 0);
  CHECK(score("") == 0);
  CHECK(share_contained(key + "4", answers) == 1);
}

TEST_CASE("exact_match takes the first k numbers, in any order") {
  const auto score = [](std::string_view reply, const std::vector<std::string>& answers) {
    return exact_match(reply, answers, AnswerForm::kWholeNumber);
  };
  CHECK(score(" 48213.", {"48213"}) == 1);
  CHECK(score("482130", {"48213"}) == 0);
  CHECK(score("1. 48213", {"48213"}) == 1);
  CHECK(score("22, 11 and 33", {"11", "22"}) == 1);
  CHECK(score("22, 33 and 11", {"11", "22"}) == 0);
  CHECK(score("11, 11, 22", {"11", "22"}) == 0);
  CHECK(score("11", {"11", "22"}) == 0);
  CHECK(share_contained("a Cat, 110", std::vector<std::string>{"cAT", "11", "dog", "22"}) == 0.5);
}

TEST_CASE("a reply ends at the earliest stop string") {
  const std::vector<std::string> stops = {"Question:", "\n", ""};
  CHECK(cut_at_stop("four\nQuestion: x", stops) == "four");
  CHECK(cut_at_stop("four Question:\n", stops) == "four ");
  CHECK(cut_at_stop("four", stops) == "four");
}

TEST_CASE("a bad spec lists what is valid") {
  const auto refusal = [](std::string_view spec) { return error_of([&] { make_task(spec); }); };
  CHECK(contains(refusal("uid"), "uuid, passkey"));
  CHECK(contains(refusal("uuid:dept=1"), "depth, distractors, value"));
  CHECK(contains(refusal("uuid:depth=50"), "from 0 to 1, or random"));
  CHECK(contains(refusal("uuid:depth=nan"), "from 0 to 1, or random"));
  CHECK(refusal("UUID:Depth=Random") == "(no error)");
  CHECK(task_options(all_tasks()[0]).at(0).key == "depth");
}

TEST_CASE("a suite becomes its tasks, and its keys go to each") {
  using Specs = std::vector<std::string>;
  CHECK(expand_suites(Specs{"uuid", " uuid", "uuid:depth=1"}) == Specs{"uuid", "uuid:depth=1"});
  for (const Suite& suite : all_suites()) {
    const std::string keys =
        suite.name == "scissorhands-paper" ? ":samples=7:fewshot=0" : ":samples=7";
    const Specs specs = expand_suites(Specs{std::string(suite.name) + keys});
    CHECK(specs.size() == split(suite.specs, ',').size());
    for (const std::string& spec : specs) {
      INFO(spec);
      CHECK(spec.ends_with(keys));
      CHECK(error_of([&] { make_task(spec); }) == "(no error)");
    }
  }
}

}  // namespace
}  // namespace kvstress
