// Subsets, examples, layouts of the data, and bad input.
#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/text.h"
#include "tests/tasks/standard/loaded_task.h"

namespace kvstress::test {
namespace {

// Items `first` and on, as PIQA's publisher writes them, or with the Hub's label.
std::string piqa_lines(int count, bool labelled = true, int first = 0) {
  std::string lines;
  for (int i = first; i < first + count; ++i) {
    lines += fmt::format(R"({{"goal": "goal {0}", "sol1": "one {0}", "sol2": "two {0}"{1}}})", i,
                         labelled ? fmt::format(R"(, "label": {})", i % 2) : "") +
             "\n";
  }
  return lines;
}

TEST_CASE("a larger subset extends a smaller one, examples included") {
  const DataDir data({{"piqa/valid.jsonl", piqa_lines(40)}});
  std::set<std::vector<int>> orders;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    TaskSetup setup = data.setup();
    setup.seed = seed;
    const LoadedTask whole("piqa:fewshot=3", setup);
    const LoadedTask part(fmt::format("piqa:fewshot=3:samples={}", 1 + 5 * seed), setup);
    REQUIRE(whole.set->size() == 40);
    CHECK(part.set->size() == 1 + 5 * seed);
    CHECK(part.set->data().digest == whole.set->data().digest);
    for (int i = 0; i < part.set->size(); ++i) {
      CHECK(part.set->sample(i).text.context == whole.set->sample(i).text.context);
    }
    std::vector<int> order(40);
    for (int i = 0; i < 40; ++i) order[i] = *whole.set->sample(i).item;
    CHECK(std::set(order.begin(), order.end()).size() == 40);
    orders.insert(order);
  }
  CHECK(orders.size() == 8);
}

TEST_CASE("a task's keys outrank the run's flags") {
  const DataDir data({{"piqa/valid.jsonl", piqa_lines(10)}});
  TaskSetup setup = data.setup();
  setup.samples = 200;
  setup.fewshot = 2;
  const LoadedTask flags("piqa", setup);
  CHECK(flags.set->size() == 10);
  CHECK(flags.set->sample(0).shots.size() == 2);
  const LoadedTask keys("piqa:samples=3:fewshot=0", setup);
  CHECK(keys.set->size() == 3);
  CHECK(keys.set->sample(0).shots.empty());
  CHECK(contains(refusal("wikitext:fewshot=1", setup), "fewshot must be"));
}

TEST_CASE("neither an item nor a copy of it is among its examples") {
  const DataDir data({{"piqa/valid.jsonl", piqa_lines(5) + piqa_lines(1)}});
  for (uint64_t seed = 0; seed < 20; ++seed) {
    TaskSetup setup = data.setup();
    setup.seed = seed;
    const LoadedTask prepared("piqa:fewshot=4", setup);
    for (int item = 0; item < 6; ++item) {
      const Sample sample = prepared.of_item(item);
      const std::string goal = fmt::format("goal {}\n", item % 5);
      CHECK(sample.text.context.find(goal) == sample.text.context.rfind(goal));
      CHECK(std::set(sample.shots.begin(), sample.shots.end()).size() == 4);
    }
    CHECK(contains(warnings_of(prepared), "drawn from the other scored items"));
  }
  CHECK(contains(refusal("piqa:fewshot=5", data.setup()), "has only 4 besides this item"));
}

TEST_CASE("examples come from the training split where there is one") {
  const DataDir data({{"piqa/dev.jsonl", piqa_lines(1)},
                      {"piqa/train.jsonl", piqa_lines(1, false, 7)},
                      {"piqa/train-labels.lst", "1\n"}});
  const LoadedTask prepared("piqa:fewshot=1", data.setup());
  CHECK(prepared.set->sample(0).text.context ==
        "Question: goal 7\nAnswer: two 7\n\nQuestion: goal 0\nAnswer:");
  CHECK(warnings_of(prepared).find("other scored items") == std::string::npos);
  CHECK(contains(warnings_of(prepared), "it has 1 items where the official one has 16113"));
  CHECK(prepared.set->data().official_items == 1838);

  data.write("piqa/train-labels.lst", "0\n");
  CHECK(LoadedTask("piqa:fewshot=1", data.setup()).set->data().digest !=
        prepared.set->data().digest);
}

TEST_CASE("every layout of the same data has one digest") {
  const DataDir clean({{"piqa/validation.jsonl", piqa_lines(2)}});
  const std::string digest = LoadedTask("piqa", clean.setup()).set->data().digest;
  const std::vector<Files> layouts = {
      {{"physicaliqa-train-dev/dev.jsonl", piqa_lines(2, false)},
       {"physicaliqa-train-dev/dev-labels.lst", "0\r\n1\r\n\r\n"}},
      {{"PIQA/data/validation-00000-of-00002.jsonl", piqa_lines(1)},
       {"PIQA/data/validation-00001-of-00002.jsonl", piqa_lines(1, true, 1)},
       {"PIQA/data/test-00000-of-00001.jsonl", piqa_lines(3)}},
      {{"piqa/default/validation/0000.json", piqa_lines(2)}, {"piqa/README.md", "About"}},
      {{"piqa/piqa_val.csv",
        "\xEF\xBB\xBFGoal;Sol1;Sol2;Label\r\ngoal 0;one 0;two 0;0\r\ngoal 1;one 1;two 1;1\r\n"}},
      {{"piqa/valid.jsonl", piqa_lines(2)}, {"piqa/validation.parquet", "not read"}},
  };
  for (const Files& layout : layouts) {
    INFO(layout[0].first);
    CHECK(LoadedTask("piqa", DataDir(layout).setup()).set->data().digest == digest);
  }
  const std::string spec = "piqa:file=" + (clean.path() / "piqa/validation.jsonl").string();
  CHECK(LoadedTask(spec, plain_setup()).set->data().digest == digest);
  clean.write("piqa/validation.jsonl", piqa_lines(2, true, 2));
  CHECK(LoadedTask("piqa", clean.setup()).set->data().digest != digest);
}

TEST_CASE("the publishers' own formats are read, and their other data sets are not") {
  const std::string arc = R"({"question": {"stem": "Why?", "choices": [{"text": "So", "label": "1"},
      {"text": "No", "label": "2"}]}, "answerKey": "2"})";
  const std::string wino =
      R"({"sentence": "A _ b.", "option1": "x", "option2": "y", "answer": "2"})";
  const DataDir data({
      {"ai2_arc/ARC-Easy/ARC-Easy-Test.json", arc},
      {"ai2_arc/ARC-Challenge/ARC-Challenge-Test.jsonl", "not read"},
      {"RTE/dev.tsv",
       "index\tsentence1\tsentence2\tlabel\n0\t\"Go\" he said\t\"Went\"\tentailment\n"},
      {"hellaswag/hellaswag_val_full.txt", "Act: he [x] ran\n2\na\nb\nc  c\nd\n\n"},
      {"wikitext-2-raw/wiki.test.raw", " \n = A = \n a @-@ b \n = = Sub = = \n = B = \n c \n"},
      {"winogrande/dev.jsonl", wino},
      {"winogrande/train_xl.jsonl", "{\"sentence\": \"C _ d.\"" + wino.substr(wino.find(','))},
      {"winogrande/train_xs.jsonl", "not read"},
  });
  const auto text_of = [&](const std::string& spec) {
    const SampleText text = LoadedTask(spec, data.setup()).of_item(0).text;
    return text.context + "|" + join(text.answers, "");
  };
  CHECK(text_of("arc_easy") == "Question: Why?\nAnswer:|No");
  CHECK(text_of("rte") == "\"Go\" he said\nQuestion: \"Went\" True or False?\nAnswer:|True");
  CHECK(text_of("hellaswag") == "Act: he ran|c c");
  CHECK(text_of("wikitext") == " = A =\na-b\n== Sub == |");
  CHECK(text_of("winogrande:fewshot=1") == "C y d.\n\nA y|y");
}

TEST_CASE("bad data is refused with its file and line") {
  struct Case {
    std::string spec;
    Files files;
    std::vector<std::string> parts;
  };
  const std::string two = piqa_lines(2, false);
  const std::vector<Case> cases = {
      {"piqa",
       {{"piqa/dev.jsonl", piqa_lines(1) + R"({"goal": "g", "sol1": "a", "label": 0})"}},
       {"dev.jsonl, line 2", "sol2"}},
      {"piqa", {{"piqa/dev.jsonl", two}}, {"dev.jsonl, line 1", "label"}},
      {"piqa",
       {{"piqa/dev.jsonl", two}, {"piqa/dev-labels.lst", "0\n2\n"}},
       {"dev-labels.lst, line 2", "out of range"}},
      {"piqa",
       {{"piqa/dev.jsonl", two}, {"piqa/dev-labels.lst", "0\n"}},
       {"dev.jsonl, line 2", "only 1 labels"}},
      {"piqa",
       {{"piqa/dev.jsonl", two}, {"piqa/dev-labels.lst", "0\n1\n0\n"}},
       {"dev-labels.lst, line 3", "3 labels", "2 items"}},
      {"piqa",
       {{"piqa/dev.jsonl", piqa_lines(2)}, {"piqa/dev-labels.lst", "0\n0\n"}},
       {"dev.jsonl, line 2", "dev-labels.lst, line 2"}},
      {"piqa", {{"piqa/dev.jsonl", piqa_lines(1) + "{\"goal\": "}}, {"dev.jsonl, line 2"}},
      {"piqa", {{"piqa/dev.jsonl", two}, {"piqa/val.jsonl", two}}, {"both", "piqa:file="}},
      {"piqa", {{"piqa/train.jsonl", two}}, {"no validation split"}},
      {"piqa", {{"copa/val.jsonl", two}}, {"no subfolder named piqa"}},
      {"hellaswag", {{"hellaswag/val.txt", "c\n4\na\nb\nc\nd\n"}}, {"line 2", "out of range"}},
      {"hellaswag", {{"hellaswag/val.txt", "c\n0\na\nb\nc\nd\nc\n0\na\n"}}, {"line 7", "ends"}},
      {"hellaswag", {{"hellaswag/val.txt", "\n"}}, {"val.txt", "no item"}},
      {"winogrande",
       {{"winogrande/dev.jsonl",
         R"({"sentence": "a", "option1": "x", "option2": "y", "answer": 1})"}},
       {"line 1", "no _"}},
      {"winogrande",
       {{"winogrande/dev.jsonl",
         R"({"sentence": "_", "option1": "x", "option2": "y", "answer": 0})"}},
       {"line 1", "from 1 to 2"}},
      {"mathqa",
       {{"mathqa/test.json", R"([{"Problem": "p", "options": "a ) 1 , e ) 2", "correct": "c"}])"}},
       {"line 1", "out of range"}},
      {"arc_easy",
       {{"arc_easy/test.json",
         R"({"question": "q", "choices": {"text": ["x"], "label": ["A", "B"]}, "answerKey": "B"})"}},
       {"line 1", "1 texts but 2 labels"}},
      {"rte",
       {{"rte/dev.tsv", "index\tsentence1\tsentence2\tlabel\n0\ta\tb\tneutral\n"}},
       {"dev.tsv, line 2", "out of range"}},
      {"lambada_openai", {{"lambada/test.jsonl", R"({"text": "word"})"}}, {"line 1", "two words"}},
  };
  for (const Case& bad : cases) {
    const std::string message = refusal(bad.spec, DataDir(bad.files).setup());
    for (const std::string& part : bad.parts) CHECK(contains(message, part));
  }
}

TEST_CASE("an item beyond the window loses its start, and says so") {
  const DataDir data({{"piqa/valid.jsonl", piqa_lines(1)}});
  TaskSetup setup = data.setup();
  const Sample whole = LoadedTask("piqa", setup).set->sample(0);
  size_t longest = 0;
  for (const Choice& choice : whole.scripts[0].choices()) {
    longest = std::max(longest, choice.context.size() + choice.continuation.size());
  }
  setup.window = longest - 1;
  CHECK(LoadedTask("piqa", setup).set->sample(0).warnings.empty());
  setup.window = longest - 2;
  CHECK(LoadedTask("piqa", setup).set->sample(0).warnings ==
        std::vector<std::string>{"cut to the model's window"});
  setup.window = 1;
  CHECK(contains(refusal("piqa", setup), "valid.jsonl, line 1: choice 1 alone has"));
}

}  // namespace
}  // namespace kvstress::test
