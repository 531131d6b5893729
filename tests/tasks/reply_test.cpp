// How a reply is parsed, and which texts are no reply at all.
#include <fmt/core.h>

#include "common/rng.h"
#include "common/text.h"
#include "tasks/echo.h"
#include "tasks/reply.h"
#include "tests/tasks/prepared.h"

namespace kvstress::test {
namespace {

const ReplyForm kStopsAtNewline{.stop_strings = {"\n"}};
const ReplyForm kOpened{.stop_strings = {"\n"}, .starts_in_thoughts = true};

std::string answer_in(std::string_view text, const ReplyForm& form = {}) {
  return parse_reply(text, form).answer;
}

TEST_CASE("the answer is what follows the thoughts and their blank lines") {
  CHECK(answer_in("\n 7") == "\n 7");
  CHECK(answer_in("<think>\n5?\n</think>\n\n7") == "7");
  CHECK(answer_in("5?\n</think> \r\n\n  return 7") == "  return 7");
  CHECK(answer_in("<think>5</think><think>6</think>7") == "7");
  CHECK(answer_in("[THINK]5[/THINK]7") == "7");
  CHECK(answer_in("<|channel|>analysis<|message|>5assistant<|channel|>final<|message|>7") == "7");
  CHECK(answer_in(join_thoughts("5", "7"), kOpened) == "7");
  CHECK_FALSE(parse_reply("<think>5</think>", {}).ends_in_thoughts);
}

TEST_CASE("thoughts that never end are no answer") {
  for (const Reply& reply :
       {parse_reply("<think>\nIt is 7", kStopsAtNewline), parse_reply("It is\n7", kOpened),
        parse_reply(join_thoughts("7", ""), {})}) {
    CHECK(reply.answer.empty());
    CHECK(reply.text.ends_with("7"));
    CHECK(reply.ends_in_thoughts);
    CHECK_FALSE(reply.met_stop_string);
  }
  CHECK(answer_in("5 <think> or 7") == "5 ");
}

TEST_CASE("stop strings count only in the answer") {
  const Reply reply = parse_reply("<think>\nA pot.\n</think>\n\nred\nMore?", kStopsAtNewline);
  CHECK(reply.text == "<think>\nA pot.\n</think>\n\nred");
  CHECK(reply.answer == "red");
  CHECK(reply.met_stop_string);
  CHECK(answer_in("A pot.\n</think>\n\nred\nMore?", kStopsAtNewline) == "red");
  CHECK(answer_in("red\n<think>", kStopsAtNewline) == "red");
  CHECK_FALSE(parse_reply("red\n<think>", kStopsAtNewline).ends_in_thoughts);
  CHECK_FALSE(parse_reply("A pot.\n</think>\n\n", kOpened).met_stop_string);
}

TEST_CASE("an engine that stops as soon as it may has the answer of one that writes on") {
  Rng rng(5);
  const std::vector<std::string> pieces = {"a", "b", " ", "\n", "\n\n", "<think>", "</think>"};
  int stopped = 0;
  for (int round = 0; round < 2000; ++round) {
    const bool opened = round % 2 == 0;
    const ReplyForm& form = opened ? kOpened : kStopsAtNewline;
    std::string text = opened ? "" : "<think>";
    std::optional<Reply> early;
    for (int token = 0; token < 12; ++token) {
      text += rng.pick(pieces);
      if (!early && parse_reply(text, form).met_stop_string) early = parse_reply(text, form);
    }
    if (!early) continue;
    INFO(text);
    CHECK(parse_reply(text, form).answer == early->answer);
    CHECK(parse_reply(text, form).text == early->text);
    ++stopped;
  }
  CHECK(stopped > 200);
}

TEST_CASE("a prompt ends in thoughts if its template or its prefix opens them") {
  CHECK(ends_in_thoughts("Q<|im_start|>assistant\n<think>\n", ""));
  CHECK(ends_in_thoughts("assistant\n<think>\nIt is", "It is "));
  CHECK(ends_in_thoughts("assistant\n<think>\nWell", "<think>\nWell"));
  CHECK_FALSE(ends_in_thoughts("assistant\n<think>\n\n</think>\n\n", ""));
  CHECK_FALSE(ends_in_thoughts("assistant\n<think>\n</think>It is", "</think>It is"));
  CHECK_FALSE(ends_in_thoughts("What does <think> mean?\nassistant\n", ""));
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  return text;
}

TEST_CASE("every probe's prompt is known when it comes back, however it was decoded") {
  const Tokenizer& tokenizer = tiny_chat().tokenizer();
  for (const TaskEntry& entry : all_tasks()) {
    if (entry.family != TaskFamily::kProbe) continue;
    for (const std::string form : {"chat", "completion"}) {
      INFO(entry.name, " ", form);
      const std::string spec = fmt::format("{}:form={}", entry.name, form);
      const bool has_length = make_task(spec)->has_length();
      const Sample sample =
          Prepared(spec, {.length = has_length ? std::optional(5000) : std::nullopt})[0];
      const SampleText& text = sample.text;
      std::vector<int> ids = sample.scripts[0].turns()[0].prompt();
      const std::string plain = tokenizer.decode(ids);
      std::vector<std::string> echoes = {plain, without_spaces(plain), ascii_lower(plain),
                                         "<pad><pad>" + tokenizer.decode(ids, SpecialTokens::kKeep),
                                         plain + "<think>\n\n</think>\n\n"};
      if (has_length) {
        echoes.push_back(plain.substr(0, plain.size() / 2));
        echoes.push_back(std::string(plain).replace(300, 3, "???"));
      }
      if (has_length && text.earlier_answers.empty())
        echoes.push_back(plain.substr(plain.size() / 2));
      for (const std::string& echo : echoes) {
        INFO(echo.size(), " bytes");
        CHECK(find_echo(echo + text.answers[0], text, {}).has_value());
      }
      // The needle's sentence is quoted, the question is restated, or the prompt is thought over.
      const Span needle = sample.needles.back().bytes;
      const std::string quoted = text.context.substr(needle.begin, needle.end - needle.begin);
      CHECK_FALSE(
          find_echo("<think>" + plain + "</think>" + text.answers[0], text, {}).has_value());
      if (entry.name == "instruction" || !has_length) continue;
      CHECK_FALSE(find_echo(quoted + " That is what the text says.", text, {}).has_value());
      CHECK_FALSE(find_echo(text.question + " " + quoted, text, {}).has_value());
      CHECK_FALSE(find_echo(text.answer_prefix + text.answers[0], text, {}).has_value());
    }
  }
}

TEST_CASE("a task may ask for its whole context") {
  const std::string line = "The quick brown fox jumps over the lazy dog, and then over the fence.";
  CHECK_FALSE(find_echo(line, {.context = line, .answers = {line}}, {}).has_value());
  CHECK_FALSE(find_echo("2 + 2 = 4", {.question = "2 + 2?", .answers = {"4"}}, {}).has_value());
}

TEST_CASE("error messages are told from replies that speak of errors") {
  const SampleText sample{.context = "Log: request failed.", .question = "Why?", .answers = {"7"}};
  for (const char* text :
       {"Error: upstream timed out", "[ERROR] no slot", R"({"error": {"message": "busy"}})",
        R"({"object": "error"})", "Internal Server Error", "502 Bad Gateway", "Error code: 429 - x",
        "openai.RateLimitError: slow down", "**NETWORK ERROR DUE TO HIGH TRAFFIC.**",
        "\nTraceback (most recent call last):", "CUDA out of memory. Tried to allocate 2 GiB"}) {
    CHECK_MESSAGE(is_error_message(text, sample), std::string(text));
  }
  for (const char* text : {"", "404", "Human error", "There was an error: 7", "Terror: a novel",
                           "Errors happen", "Request failed", "I cannot tell."}) {
    CHECK_MESSAGE(!is_error_message(text, sample), std::string(text));
  }
  CHECK_FALSE(is_error_message("KeyError: 3", {.question = "Which exception is raised?"}));
  CHECK_FALSE(is_error_message("Bad Gateway", {.answers = {"bad gateway"}}));
}

}  // namespace
}  // namespace kvstress::test
