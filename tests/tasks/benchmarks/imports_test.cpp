// The published files of RULER, kvpress, LongBench, SQuAD, HotpotQA and GSM8K.
#include <fmt/core.h>

#include "common/lists.h"
#include "tasks/imports/worded_set.h"
#include "tasks/ruler/ruler_task.h"
#include "tests/tasks/benchmarks/loaded.h"

namespace kvstress::test {
namespace {

std::string prompt_of(const Sample& sample) {
  const std::vector<int> ids = sample.scripts.at(0).turns()[0].prompt();
  return tiny_chat().tokenizer().decode(ids, SpecialTokens::kKeep);
}

TEST_CASE("SQuAD and HotpotQA read the same in the publisher's layout and the Hub's") {
  const TempDir folder;
  const auto nested = folder.write("a.json", R"({"data": [{"title": "T", "paragraphs": [
    {"context": "Ann rows.", "qas": [{"question": "Who?", "answers": [{"text": "Ann"}]},
                                     {"question": "Why?", "answers": [], "is_impossible": true}]}]}]})");
  const auto flat = folder.write(
      "b.jsonl",
      R"({"title": "T", "context": "Ann rows.", "question": "Who?", "answers": {"text": ["Ann"]}})"
      "\n"
      R"({"title": "T", "context": "Ann rows.", "question": "Why?", "answers": {"text": []}})");
  for (const auto& file : {nested, flat}) {
    const Loaded squad("squad:file=" + file.string());
    CHECK(squad.samples->size() == 1);
    CHECK(prompt_of(squad[0]) == "Title: T\n\nPassage: Ann rows.\n\nQuestion: Who?\n\nAnswer:");
    CHECK(contains(squad.warnings(), "1 questions that have no answer"));
  }
  const auto pairs = folder.write("c.json", R"([
    {"question": "Q", "answer": "yes", "context": [["A", ["One.", " Two."]], ["B", ["Six."]]]},
    {"question": "R", "answer": "Ten", "context": [["C", ["Ten."]]]}])");
  const auto columns = folder.write("d.json", R"([
    {"question": "Q", "answer": "yes", "context": {"title": ["A", "B"], "sentences": [["One.", " Two."], ["Six."]]}},
    {"question": "R", "answer": "Ten", "context": {"title": ["C"], "sentences": [["Ten."]]}}])");
  const std::string context = Loaded("qa_2:questions=" + pairs.string())[0].text.context;
  CHECK(context == Loaded("qa_2:questions=" + columns.string())[0].text.context);
  CHECK(count_of(context, ":\nA\nOne. Two.\n\n") == 1);
  CHECK(count_of(context, ":\nB\nSix.\n\n") == 1);
}

// The sample that one record gives.
SampleText imported(const std::string& task, const std::string& fields) {
  const TempDir folder;
  return Loaded(task + ":file=" + folder.write("a.jsonl", "{" + fields + "}").string())[0].text;
}

std::string parts_of(const SampleText& text) {
  return text.context + "|" + text.question + "|" + text.answer_prefix;
}

TEST_CASE("RULER's files are cut where kvpress cuts them") {
  const auto cut = [](const std::string& task, const std::string& fields) {
    return parts_of(imported(task, R"("outputs": ["1"], )" + fields));
  };
  CHECK(cut("niah_single_1", R"("input": "Look?\nHay.\nWhich? It is")") ==
        "Look?\nHay.\n|Which? |It is");
  CHECK(cut("niah_single_1", R"("input": "Hay.\nWhich?", "answer_prefix": " It is")") ==
        "Hay.\n|Which?| It is");
  CHECK(cut("vt", R"("input": "Question: a Answer: b\nHay.\nQuestion: c Answer: d")") ==
        "Question: a Answer: b\nHay.\n|Question: c |Answer: d");
  CHECK(cut("qa_2", R"("input": "Text.\n\nBe brief.\n\nQuestion: c? Answer:")") ==
        "Text.\n\n|Be brief.\n\nQuestion: c? |Answer:");
  CHECK(cut("niah_single_1", R"("input": "[INST] Hay.\nWhich? [/INST] It is")") ==
        "Hay.\n|Which? |It is");
  CHECK(
      cut("niah_single_1",
          R"("input": "<|user|>\nHay.\nWhich?<|end|>\n<|assistant|>\n", "answer_prefix": " It")") ==
      "Hay.\n|Which?| It");
  CHECK(contains(error_of([&] { cut("vt", R"("input": "<odd>Question: a Answer:")"); }),
                 "chat template"));
}

TEST_CASE("RULER's files without newlines are cut at the same places") {
  const auto cut = [](const std::string& task, const std::string& fields) {
    return parts_of(imported(task, R"("outputs": ["1"], )" + fields));
  };
  CHECK(cut("niah_single_2",
            R"("input": "What hay? It ends in What is it?", "answer_prefix": " It")") ==
        "What hay? It ends in |What is it?| It");
  CHECK(cut("niah_single_1", R"("input": "Hay. What is it? It is")") == "Hay. |What is it? |It is");
  CHECK(cut("cwe", R"("input": "Question: a Answer: b Hay. Question: c Answer: d")") ==
        "Question: a Answer: b Hay. |Question: c |Answer: d");
  CHECK(cut("qa_1", R"("input": "Read. Be brief. Text. Read. Be brief. Question: c? Answer:")") ==
        "Read. Be brief. Text. |Read. Be brief. Question: c? |Answer:");
  CHECK(cut("niah_single_1",
            R"("input": "<|im_start|>user Hay. What is it?<|im_end|> )"
            R"(<|im_start|>assistant", "answer_prefix": " It")") == "Hay. |What is it?| It");
  for (const char* task : {"qa_1", "niah_single_1"}) {
    CHECK(contains(error_of([&] { cut(task, R"("input": "Read. Text. Question: c? Answer:")"); }),
                   "has no question in this task's form"));
  }
}

TEST_CASE("NeMo-Skills' copies of RULER's files give the same samples") {
  const auto nemo = [](const std::string& task, const std::string& fields) {
    return imported(task, R"("expected_answer": ["1", "2"], )" + fields);
  };
  const SampleText text =
      nemo("niah_multivalue", R"("question": "Hay.\nWhich?", "generation": "It")");
  CHECK(parts_of(text) == "Hay.\n|Which?| It");
  CHECK(text.answers == std::vector<std::string>{"1", "2"});
  CHECK(text.max_new_tokens == 128);
  CHECK(parts_of(nemo("niah_single_1", R"("question": "Hay.\nWhich?")")) == "Hay.\n|Which?|");
  CHECK(parts_of(nemo("niah_single_1", R"("question": "Hay.\nWhich?It")")) == "Hay.\n|Which?|It");
  CHECK(parts_of(nemo("vt", R"("question": "Question: a Answer: b\nQuestion: c")")) ==
        "Question: a Answer: b\n|Question: c|");
  const std::string result = R"("question": "Question: c", "generation": "1 2", "is_correct": 1)";
  CHECK(contains(error_of([&] { nemo("vt", result); }), "holds a model's reply"));
}

TEST_CASE("RULER's files are found by task and length, and are never cut") {
  const TempDir folder;
  const std::string record = R"({"input": "Hay.\nQuestion: c Answer:", "outputs": ["X"]})";
  const auto file = folder.write("ruler/4096/vt/validation.jsonl", record);
  folder.write("ruler/8192/vt/validation.jsonl", record + "\n" + record);
  const auto published = [&](int length) {
    return TaskSetup{.length = length, .data_dir = folder.path()};
  };
  CHECK(Loaded("vt:source=published", published(8192)).samples->size() == 2);
  CHECK(contains(load_error("vt:source=published", published(409)), "has no file such as"));
  CHECK(contains(load_error("cwe:file=" + file.string()), "its path says that this is vt"));
  CHECK(contains(load_error("vt:file=" + file.string(), {.window = 40}), "line 1: with its reply"));
  CHECK(contains(load_error("vt:depth=0:file=" + file.string()), "depth"));
}

TEST_CASE("kvpress's records go to their own task, with its metric") {
  const TempDir folder;
  std::string lines;
  for (const char* task : {"qa_1", "mine"}) {
    lines +=
        fmt::format(R"({{"task": "{}", "context": "{}", "question": "Q", "answer_prefix": "P", )"
                    R"("answer": ["x", "y"], "max_new_tokens": 9}})"
                    "\n",
                    task, std::string(400, '%'));
  }
  const std::string file = ":file=" + folder.write("a.jsonl", lines).string();
  const Loaded ruler("qa_1" + file);
  CHECK(ruler.samples->size() == 1);
  CHECK(ruler[0].scripts[0].max_new_tokens() == 9);
  CHECK(ruler.task->score_reply(ruler[0].text, "x")[0].value == 1);
  const Loaded own("kvpress:task=mine" + file, {.window = 300});
  CHECK(own.task->score_reply(own[0].text, "x")[0].value == 0.5);
  CHECK(tokens_taken(own[0]) <= 300);
  CHECK(contains(own[0].warnings.at(0), "at the context's end"));
  CHECK(contains(load_error("kvpress" + file), "several tasks (qa_1, mine)"));
  CHECK(contains(load_error("kvpress:task=qa_1" + file), "run qa_1:file="));
  CHECK(contains(load_error("vt" + file), "has no record of vt"));
}

TEST_CASE("LongBench's template is read from its file, and ours is declared") {
  const TempDir folder;
  const std::string record =
      R"({"context": "C {input}", "input": "I", "answers": ["a"], "all_classes": ["a", "b"]})";
  folder.write("LongBench/data/qasper.jsonl", record);
  folder.write("LongBench/data/trec.jsonl", record);
  const TaskSetup setup{.data_dir = folder.path()};
  const Loaded ours("qasper", setup);
  CHECK(contains(ours.warnings(), "wording is kvstress's"));

  folder.write("LongBench/config/dataset2prompt.json",
               R"({"qasper": "{{A}} {context}\n\nB {input}", "trec": "{context}\n{input}"})");
  const Loaded theirs("qasper", setup);
  CHECK(parts_of(theirs[0].text) == "{A} C {input}\n\n|B I|");
  CHECK(theirs[0].text.max_new_tokens == 128);
  CHECK(contains(prompt_of(theirs[0]), "<|im_start|>"));
  CHECK(count_of(theirs.warnings(), "wording") == 0);
  CHECK(theirs.samples->data().digest != ours.samples->data().digest);
  const Sample examples = Loaded("trec", setup)[0];
  CHECK(prompt_of(examples) == "C {input}\nI");
  CHECK(examples.text.classes.size() == 2);
  folder.write("LongBench/data/qasper.jsonl", record + R"({"dataset": "trec"})");
  CHECK(contains(load_error("qasper", setup), "the record is of trec, not of qasper"));
}

TEST_CASE("LongBench cuts a long prompt in the middle") {
  const TempDir folder;
  // The tokenizer has no merge for these characters, so each is a token.
  const auto file = folder.write(
      "a.jsonl", fmt::format(R"({{"context": "{}{}", "input": "@@", "answers": ["a"]}})",
                             std::string(3000, '%'), std::string(3000, '^')));
  folder.write("dataset2prompt.json",
               R"({"repobench-p": "{context}{input}", "musique": "{context}{input}"})");
  const std::string key = ":file=" + file.string();
  const Sample cut = Loaded("repobench-p:max_length=41" + key)[0];
  CHECK(parts_of(cut.text) == std::string(20, '%') + std::string(18, '^') + "|@@|");
  CHECK(cut.warnings.at(0) == "cut to max_length, in the middle");
  CHECK(tokens_taken(Loaded("repobench-p" + key, {.window = 4096})[0]) == 3500 + 64);
  CHECK(tokens_taken(Loaded("musique" + key, {.window = 300})[0]) <= 300);
  CHECK(Loaded("musique" + key, {.window = 8192})[0].warnings.empty());
  CHECK(contains(load_error("musique:max_length=300" + key, {.window = 300}), "do not fit"));
}

TEST_CASE("tasks that need Chinese word segmentation are refused by name") {
  for (const std::string name : {"multifieldqa_zh", "dureader", "vcsum"}) {
    CHECK(contains(load_error(name), name + " is scored over Chinese words"));
  }
  CHECK(expand_suites(split("longbench", ',')).size() == 16);
  CHECK(expand_suites(split("ruler", ',')) ==
        std::vector<std::string>(kRulerTasks.begin(), kRulerTasks.end()));
}

TEST_CASE("GSM8K has five solved examples unless told otherwise") {
  const TempDir folder;
  std::string train;
  for (int i = 0; i < 6; ++i)
    train += fmt::format(R"({{"question": "q{0}", "answer": "so\n#### {0}"}})"
                         "\n",
                         i);
  folder.write("gsm8k/train.jsonl", train);
  folder.write("gsm8k/test.jsonl", R"({"question": "last", "answer": "#### 7"})");
  const Loaded usual("gsm8k", {.data_dir = folder.path()});
  CHECK(count_of(usual[0].text.context, "\nAnswer: so\n#### ") == 5);
  CHECK(prompt_of(usual[0]).ends_with("\n\nQuestion: last\nAnswer:"));
  const std::vector<Response> reply = {{.text = " It is 7."}};
  CHECK(values_of(usual.samples->score(usual[0], reply)) == std::vector<double>{0, 1});
  CHECK(Loaded("gsm8k", {.data_dir = folder.path(), .fewshot = 0})[0].text.context.empty());
  const std::vector<OptionInfo> keys = task_options(*find_named(all_tasks(), "gsm8k"));
  CHECK(std::ranges::count(keys, std::string("--fewshot, else 5"), &OptionInfo::fallback) == 1);
}

TEST_CASE("an imported record that lacks a field names its file and line") {
  const std::map<std::string, std::vector<std::string>> records = {
      {"vt", {R"("input": "Question: a Answer:")", R"("outputs": ["X"])"}},
      {"kvpress",
       {R"("context": "c")", R"("question": "q")", R"("answer_prefix": "")", R"("answer": ["a"])",
        R"("max_new_tokens": 3)"}},
      {"trec",
       {R"("context": "c")", R"("input": "i")", R"("answers": ["a"])", R"("all_classes": ["a"])"}},
      {"squad", {R"("context": "c")", R"("question": "q")", R"("answers": {"text": ["a"]})"}},
      {"gsm8k:fewshot=0", {R"("question": "q")", R"("answer": "#### 1")"}}};
  const TempDir folder;
  for (const auto& entry : records) {
    const std::vector<std::string>& fields = entry.second;
    for (const std::string& missing : fields) {
      std::vector<std::string> rest = fields;
      std::erase(rest, missing);
      const auto file = folder.write(
          "a.jsonl", fmt::format("{{{}}}\n\n{{{}}}\n", join(fields, ","), join(rest, ",")));
      const std::string message = load_error(entry.first + ":file=" + file.string());
      CHECK(contains(message, "a.jsonl, line 3"));
      CHECK(contains(message, split(missing, '"').at(1)));
    }
  }
}

TEST_CASE("published files load as they are") {
  const auto folder = real_data("longbench");
  if (!folder) return;
  const TaskSetup setup{.window = 16384, .data_dir = folder->parent_path()};
  CHECK(Loaded("multi_news", setup).samples->size() == 200);
  CHECK(Loaded("passage_retrieval_zh", setup).samples->size() == 20);
  CHECK(Loaded("squad", setup).samples->size() == 1190);
  const Loaded ruler("niah_multikey_3:source=published",
                     {.length = 4096, .data_dir = setup.data_dir});
  CHECK(ruler.samples->size() == 100);
  const SampleText text = ruler[0].text;
  CHECK(text.context.ends_with(".\n"));
  CHECK(text.question.ends_with("? "));
  CHECK(count_of(text.context, text.answers.at(0)) == 1);
}

}  // namespace
}  // namespace kvstress::test
