// Users' own tasks.
#include <fmt/core.h>

#include <set>

#include "common/error.h"
#include "tests/tasks/standard/loaded_task.h"

namespace kvstress::test {
namespace {

TEST_CASE("the example of multiple choice is worded and scored as it says") {
  const LoadedTask prepared("custom:file=examples/tasks/odd_one_out.json", plain_setup());
  CHECK(prepared.set->size() == 12);
  const Sample sample = prepared.of_item(0);
  CHECK(sample.text.context ==
        "Question: Which of these is not a fruit: apple, hammer or pear?\nAnswer:");
  CHECK(plain_setup().format->tokenizer().decode(sample.scripts[0].choices()[2].continuation) ==
        " pear");
  const Response response{.choices = {{-6}, {-5}, {-4}}};
  const std::vector<Score> scores = prepared.set->score(sample, {&response, 1});
  CHECK(scores.at(0).value == 0);  // "pear" is the likeliest,
  CHECK(scores.at(1).value == 1);  // and "hammer" per character.
}

TEST_CASE("the example of generation is worded and scored as it says") {
  const std::string spec = "custom:file=examples/tasks/delivery_notes.json:fewshot=1";
  TaskSetup setup = plain_setup();
  const LoadedTask prepared(spec, setup);
  const Sample sample = prepared.of_item(2);
  const Script& request = sample.scripts.at(0);
  const Tokenizer& tokenizer = setup.format->tokenizer();
  CHECK(sample.text.context.starts_with(
      "Answer from the note, in as few words as you can.\n\nNote: "));
  CHECK(contains(sample.text.context, "?\nAnswer: "));
  CHECK(tokenizer.decode(request.context()) == sample.text.context);
  CHECK(tokenizer.decode(request.questions()[0]) ==
        "Question: What colour is the paint now?\nAnswer:");

  const auto scores_of = [&](std::string_view reply) {
    const std::vector<Score> scores = prepared.task->score_reply(sample.text, reply);
    return fmt::format("{} {:g} {:g}", scores.at(0).metric, scores[0].value, scores.at(1).value);
  };
  CHECK(scores_of(" yellow. It was white") == "contains 1 1");
  CHECK(scores_of(" Yellow paint") == "contains 1 0");
  CHECK(scores_of(" white\nyellow") == "contains 0 0");
  const Response response{.text = " yellow"};
  CHECK(prepared.set->score(sample, {&response, 1}).at(0).metric == "contains");

  setup.window = request.max_new_tokens();
  CHECK(contains(refusal(spec, setup), "no room for a prompt"));
}

struct OwnTask {
  DataDir data{
      Files{{"d.jsonl", R"({"q": "Sum?", "options": ["3", "1", "2"], "n": 1, "a": "C"})"}}};

  std::string spec(std::string_view keys) const {
    const std::string json = fmt::format(R"({{"data": "d.jsonl", {}}})", keys);
    return "custom:file=" + data.write("task.json", json).string();
  }
};

TEST_CASE_FIXTURE(OwnTask, "a label is read in the form that the description states") {
  const auto answer = [&](const std::string& keys) {
    const std::string task = spec(R"("prompt": "{{ q }}", "choices": "options", )" + keys);
    return LoadedTask(task, plain_setup()).set->sample(0).text.answers.at(0);
  };
  CHECK(answer(R"("label": "n")") == "1");
  CHECK(answer(R"("label": "n", "label_form": "number")") == "3");
  CHECK(answer(R"("label": "a", "label_form": "letter")") == "2");
  CHECK(answer(R"("label": "options.0", "label_form": "text")") == "3");
}

TEST_CASE_FIXTURE(OwnTask, "an edit to the description changes the digest") {
  std::set<std::string> digests;
  for (const char* more :
       {"", R"(, "stop": "x")", R"(, "max_new_tokens": 3)", R"(, "context": "c")",
        R"(, "instruction": "i")", R"(, "answer_prefix": "i")", R"(, "metric": "contains")"}) {
    const std::string task = spec(R"("prompt": "{{q}}", "answers": "a")" + std::string(more));
    CHECK(digests.insert(LoadedTask(task, plain_setup()).set->data().digest).second);
  }
}

TEST_CASE_FIXTURE(OwnTask, "a bad description is refused by name") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("prompt": "{{q}}")", "either `choices`"},
      {R"("prompt": "{{q}}", "answers": "a", "stops": [])", "unknown key \"stops\""},
      {R"("prompt": "{q}", "answers": "a")", "write a column as {{name}}"},
      {R"("prompt": "{{q", "answers": "a")", "has no }}"},
      {R"("prompt": "{{question}}", "answers": "a")", "d.jsonl, line 1"},
      {R"("prompt": "{{q}}", "answers": "a", "metric": "acc")", "exact_match, contains"},
      {R"("prompt": "{{q}}", "answers": "a", "max_new_tokens": 0)", "from 1 to"},
      {R"("prompt": "{{q}}", "choices": "options", "label": "a")", "label_form"},
      {R"("prompt": "{{q}}", "choices": ["{{a}}", " "], "label": "n")", "choice 2 is blank"},
      {R"("prompt": "{{q}}", "choices": ["{q}", "{a}"], "label": "n")", "{{q}}"},
  };
  for (const auto& bad : cases)
    CHECK(contains(refusal(spec(bad.first), plain_setup()), bad.second));
  CHECK(contains(refusal("custom", plain_setup()), "custom:file="));
}

TEST_CASE_FIXTURE(OwnTask, "each answer in a CSV's tuple counts") {
  data.write("d.csv", "q,a\nCapital?,\"('Paris', 'paris')\"\n");
  const auto file = data.write("t.json", R"({"data": "d.csv", "prompt": "{{q}}", "answers": "a"})");
  const LoadedTask loaded("custom:file=" + file.string(), plain_setup());
  CHECK(loaded.task->score_reply(loaded.of_item(0).text, "paris").at(0).value == 1);
}

struct LongItem {
  DataDir data{Files{}};
  std::string notes = "Start ";
  LongItem() {
    for (int i = 0; i < 300; ++i) notes += "é%";
    data.write("d.jsonl", fmt::format(R"({{"notes": "{0} end", "a": "x", "n": 0}})"
                                      "\n"
                                      R"({{"notes": "Short", "a": "y", "n": 1}})",
                                      notes));
  }

  std::string spec(std::string_view keys) const {
    const std::string json =
        fmt::format(R"({{"data": "d.jsonl", "instruction": "Be brief.", {}}})", keys);
    return "custom:file=" + data.write("task.json", json).string();
  }
};

// All that the model is fed, and the positions that the sample takes.
std::pair<std::string, int> fed_for(const Sample& sample, const PromptFormat& format) {
  const Script& script = sample.scripts.at(0);
  const std::vector<Choice> choices = script.choices();
  const std::vector<int> ids = choices.empty() ? script.turns()[0].prompt() : choices[0].context;
  const size_t more =
      choices.empty() ? script.max_new_tokens() : choices[0].continuation.size() - 1;
  return {format.tokenizer().decode(ids, SpecialTokens::kKeep), ids.size() + more};
}

TEST_CASE_FIXTURE(LongItem, "a long item loses the middle of its context, and nothing else") {
  const std::filesystem::path folder = fixture("tokenizer/byte-level");
  for (const ChatMode mode : {ChatMode::kOn, ChatMode::kOff}) {
    const PromptFormat format(Tokenizer(folder), folder, {.mode = mode});
    for (const std::string kind : {R"("answers": "a")", R"("choices": ["x", "y"], "label": "n")"}) {
      for (const char* texts : {R"("context": "{{notes}}\n", "prompt": "Which?", )",
                                R"("prompt": "{{notes}}\nWhich?", )"}) {
        const std::string task = spec(texts + kind);
        TaskSetup setup{.format = &format, .chat_forced = true, .window = 4096};
        const Sample uncut = LoadedTask(task, setup).of_item(0);
        CHECK(uncut.warnings.empty());
        const std::string whole = fed_for(uncut, format).first;
        for (setup.window = 200; setup.window < 600; setup.window += 67) {
          const Sample sample = LoadedTask(task, setup).of_item(0);
          const auto fed = fed_for(sample, format);
          INFO(fed.first);
          CHECK(fed.first.starts_with(whole.substr(0, whole.find("é"))));
          CHECK(fed.first.ends_with(whole.substr(whole.find(" end"))));
          CHECK(fed.second <= setup.window);
          CHECK(fed.second > setup.window - 4);
          CHECK_FALSE(find_invalid_utf8(sample.text.context + sample.text.question));
          CHECK(sample.warnings == std::vector<std::string>{"cut to the model's window"});
        }
      }
    }
  }
}

TEST_CASE_FIXTURE(LongItem, "examples go before an item's own text does, and a question never") {
  TaskSetup setup = plain_setup();
  setup.window = 200;
  const std::string task = spec(R"("context": "{{notes}}\n", "prompt": "Which?", "answers": "a")");
  const Sample sample = LoadedTask(task + ":fewshot=1", setup).of_item(1);
  CHECK(fed_for(sample, *setup.format).first == "Be brief.\n\nShort\nWhich?");
  CHECK(sample.warnings.size() == 1);
  CHECK(
      contains(refusal(spec(R"("context": "{{a}}", "prompt": "{{notes}}", "answers": "a")"), setup),
               "d.jsonl, line 1: the instruction, the question and the reply leave no room"));
}

}  // namespace
}  // namespace kvstress::test
