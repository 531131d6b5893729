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

using Files = std::vector<std::pair<std::string, std::string>>;

struct DataDir : TempDir {
  explicit DataDir(const Files& files) {
    for (const auto& file : files) write(file.first, file.second);
  }
  TaskSetup setup() const { return plain_setup(path()); }
};

std::string warnings_of(const LoadedTask& prepared) { return join(prepared.set->warnings(), " "); }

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
  for (const Continuation& choice : whole.requests[0].choices) {
    longest = std::max(longest, choice.context.size() + choice.ids.size());
  }
  setup.window = longest - 1;
  CHECK(LoadedTask("piqa", setup).set->sample(0).warnings.empty());
  setup.window = longest - 2;
  CHECK(LoadedTask("piqa", setup).set->sample(0).warnings ==
        std::vector<std::string>{"cut to the model's window"});
  setup.window = 1;
  CHECK(contains(refusal("piqa", setup), "valid.jsonl, line 1: choice 1 alone has"));
}

// ---- perplexity

TaskSetup of_length(int length) {
  TaskSetup setup = plain_setup();
  setup.length = length;
  return setup;
}

TEST_CASE("perplexity scores each token of the text once") {
  const DataDir data(
      {{"docs.jsonl", "{\"body\": \"The first text.\"}\n{\"body\": \"And one more.\"}\n"},
       {"book.txt", "The first text.\r\n\r\nAnd one more.\r\n"}});
  const Tokenizer& tokenizer = plain_setup().format->tokenizer();
  const std::string records =
      "perplexity:column=body:file=" + (data.path() / "docs.jsonl").string();
  for (const std::string& spec :
       {records, "perplexity:file=" + (data.path() / "book.txt").string()}) {
    for (size_t length = 2; length < 12; ++length) {
      const LoadedTask prepared(spec, of_length(length));
      std::vector<int> scored;
      for (int item = 0; item < prepared.set->size(); ++item) {
        const Sample sample = prepared.of_item(item);
        const std::vector<int>& ids = sample.requests.at(0).context;
        CHECK(ids[0] == tokenizer.conditioning_id());
        CHECK((ids.size() == length) == sample.warnings.empty());
        scored.insert(scored.end(), ids.begin() + 1, ids.end());
      }
      CHECK(scored == tokenizer.encode("The first text.\n\nAnd one more."));
    }
  }
  const LoadedTask apart(records + ":documents=apart", of_length(100));
  CHECK(apart.of_item(1).text.context == "And one more.");
  CHECK(LoadedTask(records + ":documents=apart", of_length(3)).of_item(1).warnings.size() == 1);
  CHECK(contains(refusal(records, of_length(2049)), "beyond the model's 2048 positions"));
  CHECK(contains(refusal(records, of_length(1)), "the least is 2"));
}

TEST_CASE("perplexity is reported by position and after the first eviction") {
  const DataDir data(Files{{"book.txt", "Some text."}});
  const LoadedTask prepared("perplexity:file=" + (data.path() / "book.txt").string(),
                            of_length(130));
  Response response;
  for (int position = 1; position < 130; ++position) {
    response.tokens.push_back(position < 100 ? TokenResult{-1, 0, true, false, -1}
                                             : TokenResult{-3, 0.5, position % 3 != 0, true, -2});
  }
  std::set<std::string> declared;
  for (const MetricSpec& metric : prepared.task->metrics()) declared.insert(metric.name);
  std::vector<std::string> scores;
  for (const Score& score : prepared.set->score(prepared.set->sample(0), {&response, 1})) {
    CHECK(declared.contains(score.metric));
    scores.push_back(fmt::format("{} {:.3g}/{:g}", score.metric, score.value, score.weight));
  }
  CHECK(join(scores, ", ") ==
        "perplexity -189/129, kl_divergence 15/129, top_token_agreement 0.922/129, "
        "perplexity@after_eviction -90/30, kl_divergence@after_eviction 15/30, "
        "top_token_agreement@after_eviction 0.667/30, full_perplexity@after_eviction -60/30, "
        "perplexity@0-63 -63/63, kl_divergence@0-63 0/63, top_token_agreement@0-63 1/63, "
        "perplexity@64-127 -120/64, kl_divergence@64-127 14/64, "
        "top_token_agreement@64-127 0.859/64, perplexity@128-255 -6/2, "
        "kl_divergence@128-255 1/2, top_token_agreement@128-255 0.5/2");
}

TEST_CASE("perplexity says when it read only the start of a text") {
  const DataDir data({{"big.txt", std::string(1 << 20, '\n') + "x\n"},
                      {"c4/c4-validation.00000-of-00008.json",
                       "{\"text\": \"" + std::string(1 << 20, '1') + "\"}\n{\"text\": \"x\"}\n"}});
  TaskSetup setup = of_length(64);
  setup.data_dir = data.path();
  const LoadedTask c4("perplexity:mebibytes=1:documents=apart", setup);
  CHECK(c4.set->data().items == 1);
  CHECK(contains(warnings_of(c4), "Only the first 1 MiB"));
  CHECK(c4.set->data().official_items == 364608);
  const std::string blank = "perplexity:mebibytes=1:file=" + (data.path() / "big.txt").string();
  CHECK(contains(refusal(blank, setup), "big.txt: there is no text"));
}

// ---- users' own tasks

TEST_CASE("the example of multiple choice is worded and scored as it says") {
  const LoadedTask prepared("custom:file=examples/tasks/odd_one_out.json", plain_setup());
  CHECK(prepared.set->size() == 12);
  const Sample sample = prepared.of_item(0);
  CHECK(sample.text.context ==
        "Question: Which of these is not a fruit: apple, hammer or pear?\nAnswer:");
  CHECK(plain_setup().format->tokenizer().decode(sample.requests[0].choices[2].ids) == " pear");
  const Response response{.choices = {{-6}, {-5}, {-4}}};
  const std::vector<Score> scores = prepared.set->score(sample, {&response, 1});
  CHECK(scores.at(0).value == 0);  // "pear" is the likeliest,
  CHECK(scores.at(1).value == 1);  // and "hammer" per character.
}

TEST_CASE("the example of generation is worded, cut and scored as it says") {
  const std::string spec = "custom:file=examples/tasks/delivery_notes.json:fewshot=1";
  TaskSetup setup = plain_setup();
  const LoadedTask prepared(spec, setup);
  const Sample sample = prepared.of_item(2);
  const Request& request = sample.requests.at(0);
  const Tokenizer& tokenizer = setup.format->tokenizer();
  CHECK(sample.text.context.starts_with(
      "Answer from the note, in as few words as you can.\n\nNote: "));
  CHECK(contains(sample.text.context, "?\nAnswer: "));
  CHECK(tokenizer.decode(request.context) == sample.text.context);
  CHECK(tokenizer.decode(request.question) == "Question: What colour is the paint now?\nAnswer:");

  const auto scores_of = [&](std::string_view reply) {
    const std::vector<Score> scores = prepared.task->score_reply(sample.text, reply);
    return fmt::format("{} {:g} {:g}", scores.at(0).metric, scores[0].value, scores.at(1).value);
  };
  CHECK(scores_of(" yellow. It was white") == "contains 1 1");
  CHECK(scores_of(" Yellow paint") == "contains 1 0");
  CHECK(scores_of(" white\nyellow") == "contains 0 0");
  const Response response{.text = " yellow"};
  CHECK(prepared.set->score(sample, {&response, 1}).at(0).metric == "contains");

  setup.window = request.max_new_tokens + request.question.size() + 2;
  const Sample cut = LoadedTask(spec, setup).of_item(2);
  CHECK(cut.requests[0].context == std::vector(request.context.end() - 2, request.context.end()));
  CHECK(cut.requests[0].question == request.question);
  CHECK(cut.warnings.size() == 1);
  setup.window = request.max_new_tokens;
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

}  // namespace
}  // namespace kvstress::test
