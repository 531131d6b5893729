#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.h"
#include "datasets/filler.h"
#include "engine/tokenizer/chat.h"
#include "tasks/imports/worded_set.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/registry.h"
#include "tasks/ruler/scoring.h"
#include "tasks/ruler/word_pairs.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

using test::contains;
using test::error_of;

PromptFormat format_in(const std::filesystem::path& folder, ChatMode mode = ChatMode::kAuto) {
  return {Tokenizer(folder), folder, {.mode = mode}};
}

const PromptFormat& byte_chat() {
  static const PromptFormat kFormat = format_in(test::fixture("tokenizer/byte-level"));
  return kFormat;
}

// A task with all that its samples point to. Its data is never downloaded.
struct Loaded {
  explicit Loaded(std::string_view spec, TaskSetup setup = {}) : task(make_task(spec)) {
    if (setup.format == nullptr) setup.format = &byte_chat();
    if (setup.window == 0) setup.window = 1 << 20;
    if (!setup.length && task->has_length()) setup.length = 2000;
    if (!setup.data_dir) setup.data_dir = test::fixture("benchmarks/data");
    setup.filler = &filler;
    samples = task->prepare(setup);
  }
  Sample operator[](int index) const { return samples->sample(index); }
  std::string warnings() const { return join(samples->warnings(), "\n"); }

  std::unique_ptr<Task> task;
  FillerSource filler;
  std::unique_ptr<SampleSet> samples;
};

std::string refusal(std::string_view spec, const TaskSetup& setup = {}) {
  return error_of([&] { Loaded(spec, setup); });
}

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::string prompt_of(const Sample& sample) {
  std::vector<int> ids = sample.requests.at(0).context;
  ids.insert(ids.end(), sample.requests[0].question.begin(), sample.requests[0].question.end());
  return byte_chat().tokenizer().decode(ids, SpecialTokens::kKeep);
}

std::vector<double> values_of(const std::vector<Score>& scores) {
  std::vector<double> values;
  values.reserve(scores.size());
  for (const Score& score : scores) values.push_back(score.value);
  return values;
}

TEST_CASE("metrics equal the scorers of RULER, LongBench and lm-eval") {
  int cases = 0;
  for (const Record& line : read_records({test::fixture("benchmarks/metrics.jsonl")})) {
    INFO(line.place());
    SampleText text{.answers = line.texts("answers")};
    if (line.has("classes")) text.classes = line.texts("classes");
    const auto scores = make_task(line.text("task"))->score_reply(text, line.text("prediction"));
    const std::vector<Record> expected = line.items("scores");
    for (size_t i = 0; i < expected.size(); ++i) {
      CHECK(scores.at(i).value == doctest::Approx(expected[i].real()).epsilon(1e-12));
    }
    ++cases;
  }
  CHECK(cases > 700);
}

TEST_CASE("RULER's exact match takes the first candidates of the answers' form") {
  const auto scores = [](const char* task, std::vector<std::string> answers, const char* reply) {
    return values_of(make_task(task)->score_reply({.answers = std::move(answers)}, reply));
  };
  using Values = std::vector<double>;
  CHECK(scores("niah_multivalue", {"1234", "5678"}, " 5678 and 1234, 9") == Values{1, 1});
  CHECK(scores("niah_multivalue", {"1234", "5678"}, " 9, 5678 and 1234") == Values{1, 0});
  CHECK(scores("vt", {"ABCDE", "FGHIJ"}, " these: FGHIJ, ABCDE.") == Values{1, 1});
  CHECK(scores("vt", {"ABCDE", "FGHIJ"}, " ZZZZZ, ABCDE") == Values{0.5, 0});
  CHECK(scores("cwe", {"odd-fox", "shy-owl"}, " 1. shy-owl - 2. Odd-Fox") == Values{1, 1});
  CHECK(scores("cwe", {"fox", "owl"}, " fox") == Values{0.5});
  CHECK(scores("qa_1", {"Paris", "the capital"}, " Capital.\nQuestion") == Values{0, 1});
}

TEST_CASE("no hyphenated word is part of another") {
  const WordPairs words(Rng(1));
  std::set<std::string> all;
  std::set<std::string> firsts;
  std::set<std::string> lasts;
  for (size_t i = 0; i < 20'000; ++i) {
    const std::vector<std::string> parts = split(words[i], '-');
    all.insert(words[i]);
    firsts.insert(parts.front());
    lasts.insert(parts.back());
  }
  CHECK(all.size() == 20'000);
  int overlaps = 0;
  for (const auto& a : firsts)
    for (const auto& b : firsts) overlaps += a != b && a.ends_with(b);
  for (const auto& a : lasts)
    for (const auto& b : lasts) overlaps += a != b && a.starts_with(b);
  CHECK(overlaps == 0);
}

// The checks below solve each task from its text alone, as a perfect reader would.
std::set<std::string> read_needles(const SampleText& text) {
  std::set<std::string> found;
  const std::vector<std::string_view> words = split_at_spaces(text.context);
  std::map<std::string_view, size_t> told;
  for (size_t i = 2; i + 3 < words.size(); ++i) {
    if (words[i - 2] != "secret" || words[i] != "of" || words[i + 2] != "is") continue;
    ++told[words[i + 1]];
    const std::string_view value = words[i + 3].substr(0, words[i + 3].size() - 1);
    if (occurrences(text.answer_prefix, words[i + 1]) > 0) found.emplace(value);
  }
  const auto is_unique = [&](const auto& key) { return key.second == 1 || told.size() == 1; };
  CHECK(std::all_of(told.begin(), told.end(), is_unique));
  return found;
}

std::set<std::string> follow_chain(const SampleText& text) {
  const auto is_digit = [](char32_t c) { return c >= '0' && c <= '9'; };
  std::set<std::string> holders = {std::string(runs_of(text.answer_prefix, is_digit).back()) + "."};
  std::set<std::string> found;
  const std::vector<std::string_view> words = split_at_spaces(text.context);
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    if (words[i] != "=" || !holders.contains(std::string(words[i + 1]))) continue;
    found.emplace(words[i - 1]);
    holders.insert(std::string(words[i - 1]) + ".");
  }
  return found;
}

// Of the context's last paragraph: the words that occur more often than the next after `count`.
std::set<std::string> most_frequent(const SampleText& text, size_t count) {
  const std::string_view context = trim(text.context);
  std::map<std::string_view, int> counts;
  for (const std::string_view word : split_at_spaces(context.substr(context.rfind('\n') + 1))) {
    if (!word.ends_with('.')) ++counts[word];
  }
  std::vector<int> sorted(count + 1);
  for (const auto& entry : counts) sorted.push_back(entry.second);
  std::sort(sorted.rbegin(), sorted.rend());
  std::set<std::string> found;
  for (const auto& entry : counts) {
    if (entry.second > sorted[count]) found.emplace(entry.first);
  }
  return found;
}

void check_solvable(RulerKind kind, const SampleText& text) {
  const std::set<std::string> answers(text.answers.begin(), text.answers.end());
  if (kind == RulerKind::kDocuments) {
    CHECK(contains(text.context, text.answers[0]));
    return;
  }
  CHECK(answers.size() == text.answers.size());
  CHECK((kind == RulerKind::kNeedles     ? read_needles(text)
         : kind == RulerKind::kVariables ? follow_chain(text)
                                         : most_frequent(text, answers.size())) == answers);
}

void check_places(const Sample& sample, const Tokenizer& tokenizer) {
  for (const NeedlePlace& needle : sample.needles) {
    const auto spelled = [&](Span span) {
      const std::span ids = sample.requests[0].context;
      return tokenizer.decode(ids.subspan(span.begin, span.end - span.begin));
    };
    const std::string sentence =
        sample.text.context.substr(needle.bytes.begin, needle.bytes.end - needle.bytes.begin);
    CHECK(trim(spelled(needle.tokens)) == sentence);
    CHECK(ruler_recall(spelled(needle.answer_tokens), sample.text.answers) > 0);
  }
}

void check_task(std::string_view name, const PromptFormat& format, int length, Rng& rng) {
  const RulerKind kind = *ruler_kind_of(name);
  const bool has_depth = name != "cwe" && name != "fwe";
  std::string spec(name);
  if (has_depth) spec += ":depth=" + rng.pick(split("0,0.3,1,random,random", ','));
  const TaskSetup setup{.format = &format, .length = length, .seed = rng.next(), .samples = 2};
  INFO(spec, " at length ", length, ", seed ", setup.seed);
  const Loaded loaded(spec, setup);
  const Sample sample = loaded[1];
  const SampleText& text = sample.text;

  const int item = kind == RulerKind::kDocuments ? 130 : 70;
  CHECK(tokens_taken(sample) <= length);
  CHECK(tokens_taken(sample) >=
        length - std::max(length / 50,
                          sample.needles.empty() || kind == RulerKind::kDocuments ? item : 0));
  CHECK(sample.warnings.empty() == (kind != RulerKind::kDocuments));  // The fixture's repeat.
  CHECK(sample.needles.empty() != has_depth);
  check_solvable(kind, text);
  check_places(sample, format.tokenizer());
  CHECK(ruler_recall(text.question + text.answer_prefix, text.answers) == 0);
  const std::string reply = " " + join(text.answers, ", ");
  CHECK(format.tokenizer().encode(reply).size() < static_cast<size_t>(text.max_new_tokens));
  CHECK(text.max_new_tokens >= ruler_cap(kind));
  CHECK(values_of(loaded.task->score_reply(text, reply)) == std::vector<double>{1, 1});
  CHECK(sample_of_text(text, format).requests[0].context == sample.requests[0].context);

  const Sample absent = Loaded(spec + ":control=absent", setup)[1];
  CHECK(absent.text.answers == text.answers);
  CHECK(absent.needles.empty());
  CHECK(ruler_recall(absent.text.context, text.answers) == 0);
  CHECK(tokens_taken(absent) <= length);
}

TEST_CASE("RULER's tasks are valid over seeds, lengths, depths, forms and tokenizers") {
  Rng rng(3);
  for (const char* folder : {"tokenizer/byte-level", "tokenizer/metaspace"}) {
    for (const ChatMode mode : {ChatMode::kAuto, ChatMode::kOff}) {
      const PromptFormat format = format_in(test::fixture(folder), mode);
      for (const std::string_view name : kRulerTasks) {
        for (int round = 0; round < 3; ++round)
          check_task(name, format, rng.between(2800, 4000), rng);
      }
    }
  }
}

TEST_CASE("RULER's tasks are valid with real tokenizers") {
  const auto data = test::real_data("model-files");
  if (!data) return;
  Rng rng(4);
  for (const char* folder : {"SmolLM2-135M-Instruct", "TinyLlama-1.1B-Chat-v1.0"}) {
    const PromptFormat format = format_in(*data / folder);
    for (const std::string_view name : kRulerTasks) {
      check_task(name, format, rng.between(1500, 4000), rng);
      check_task(name, format, rng.between(5000, 9000), rng);
    }
  }
}

TEST_CASE("RULER's tasks stay valid at 128,000 tokens") {
  Rng rng(5);
  for (const char* name : {"niah_multikey_2", "cwe", "fwe"})
    check_task(name, byte_chat(), 128'000, rng);
}

TEST_CASE("a length too short for a RULER task names the least, which works") {
  for (const std::string_view name : kRulerTasks) {
    INFO(name);
    const std::string message = refusal(name, {.length = 50, .samples = 3});
    REQUIRE(contains(message, "need at least"));
    const std::vector<std::string_view> words = split_at_spaces(message);
    const auto least = static_cast<int>(parse_integer(words[words.size() - 2]).value());
    const Loaded loaded(name, {.length = least, .samples = 3});
    for (int index = 0; index < 3; ++index) {
      CHECK(tokens_taken(loaded[index]) <= least);
      check_solvable(*ruler_kind_of(name), loaded[index].text);
    }
    CHECK(contains(refusal(name, {.length = least - 1, .samples = 3}), "too short"));
    CHECK(contains(refusal(name, {.window = 1999}), "beyond the model's 1999 positions"));
  }
}

TEST_CASE("RULER's keys set the depth and the difficulty") {
  for (const char* name : {"niah_multikey_2", "qa_1"}) {
    for (const double depth : {0.0, 0.5, 1.0}) {
      const Sample sample = Loaded(fmt::format("{}:depth={}", name, depth), {.length = 6000})[0];
      const double place = sample.needles.at(0).bytes.begin / (1.0 * sample.text.context.size());
      CHECK(std::abs(place - depth) < 0.06);
    }
  }
  const SampleText needles = Loaded("niah_single_1:keys=3:values=2:asked=2:digits=5")[0].text;
  CHECK(occurrences(needles.context, "One secret number") == 6);
  CHECK(needles.answers.size() == 4);
  CHECK(needles.answers[0].size() == 5);
  const SampleText chains = Loaded("vt:hops=2:chains=3:example=off")[0].text;
  CHECK(occurrences(chains.context, " = ") == 9);
  check_solvable(RulerKind::kVariables, chains);
  const SampleText words = Loaded("cwe:common=3:repeats=9:rare_repeats=2")[0].text;
  CHECK(occurrences(words.context, words.answers.at(2)) == 9);
  check_solvable(RulerKind::kFrequentWords, Loaded("fwe:alpha=1.2")[0].text);
  CHECK(contains(refusal("cwe:repeats=4:rare_repeats=4"), "repeats must be above"));
  CHECK(Loaded("vt:form=completion")[0].text.question.empty());
  CHECK(Loaded("vt", {.length = 3000})[1].text.answers == Loaded("vt:depth=1")[1].text.answers);
}

TEST_CASE("SQuAD and HotpotQA read the same in the publisher's layout and the Hub's") {
  const test::TempDir folder;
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
  CHECK(occurrences(context, ":\nA\nOne. Two.\n\n") == 1);
  CHECK(occurrences(context, ":\nB\nSix.\n\n") == 1);
}

// The sample that one record gives.
SampleText imported(const std::string& task, const std::string& fields) {
  const test::TempDir folder;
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

TEST_CASE("RULER's files are found by task and length, and are never cut") {
  const test::TempDir folder;
  const std::string record = R"({"input": "Hay.\nQuestion: c Answer:", "outputs": ["X"]})";
  const auto file = folder.write("ruler/4096/vt/validation.jsonl", record);
  folder.write("ruler/8192/vt/validation.jsonl", record + "\n" + record);
  const auto published = [&](int length) {
    return TaskSetup{.length = length, .data_dir = folder.path()};
  };
  CHECK(Loaded("vt:source=published", published(8192)).samples->size() == 2);
  CHECK(contains(refusal("vt:source=published", published(409)), "has no file such as"));
  CHECK(contains(refusal("cwe:file=" + file.string()), "its path says that this is vt"));
  CHECK(contains(refusal("vt:file=" + file.string(), {.window = 40}), "line 1: with its reply"));
  CHECK(contains(refusal("vt:depth=0:file=" + file.string()), "depth"));
}

TEST_CASE("kvpress's records go to their own task, with its metric") {
  const test::TempDir folder;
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
  CHECK(ruler[0].requests[0].max_new_tokens == 9);
  CHECK(ruler.task->score_reply(ruler[0].text, "x")[0].value == 1);
  const Loaded own("kvpress:task=mine" + file, {.window = 300});
  CHECK(own.task->score_reply(own[0].text, "x")[0].value == 0.5);
  CHECK(tokens_taken(own[0]) <= 300);
  CHECK(contains(own[0].warnings.at(0), "at the context's end"));
  CHECK(contains(refusal("kvpress" + file), "several tasks (qa_1, mine)"));
  CHECK(contains(refusal("kvpress:task=qa_1" + file), "run qa_1:file="));
  CHECK(contains(refusal("vt" + file), "has no record of vt"));
}

TEST_CASE("LongBench's template is read from its file, and ours is declared") {
  const test::TempDir folder;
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
  CHECK(occurrences(theirs.warnings(), "wording") == 0);
  CHECK(theirs.samples->data().digest != ours.samples->data().digest);
  const Sample examples = Loaded("trec", setup)[0];
  CHECK(prompt_of(examples) == "C {input}\nI");
  CHECK(examples.text.classes.size() == 2);
  folder.write("LongBench/data/qasper.jsonl", record + R"({"dataset": "trec"})");
  CHECK(contains(refusal("qasper", setup), "the record is of trec, not of qasper"));
}

TEST_CASE("LongBench cuts a long prompt in the middle") {
  const test::TempDir folder;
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
  CHECK(contains(refusal("musique:max_length=300" + key, {.window = 300}), "do not fit"));
}

TEST_CASE("tasks that need Chinese word segmentation are refused by name") {
  for (const std::string name : {"multifieldqa_zh", "dureader", "vcsum"}) {
    CHECK(contains(refusal(name), name + " is scored over Chinese words"));
  }
  CHECK(expand_suites(split("longbench", ',')).size() == 16);
  CHECK(expand_suites(split("ruler", ',')) ==
        std::vector<std::string>(kRulerTasks.begin(), kRulerTasks.end()));
}

TEST_CASE("GSM8K has five solved examples unless told otherwise") {
  const test::TempDir folder;
  std::string train;
  for (int i = 0; i < 6; ++i)
    train += fmt::format(R"({{"question": "q{0}", "answer": "so\n#### {0}"}})"
                         "\n",
                         i);
  folder.write("gsm8k/train.jsonl", train);
  folder.write("gsm8k/test.jsonl", R"({"question": "last", "answer": "#### 7"})");
  const Loaded usual("gsm8k", {.data_dir = folder.path()});
  CHECK(occurrences(usual[0].text.context, "\nAnswer: so\n#### ") == 5);
  CHECK(prompt_of(usual[0]).ends_with("\n\nQuestion: last\nAnswer:"));
  const std::vector<Response> reply = {{.text = " It is 7."}};
  CHECK(values_of(usual.samples->score(usual[0], reply)) == std::vector<double>{0, 1});
  CHECK(Loaded("gsm8k", {.data_dir = folder.path(), .fewshot = 0})[0].text.context.empty());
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
  const test::TempDir folder;
  for (const auto& entry : records) {
    const std::vector<std::string>& fields = entry.second;
    for (const std::string& missing : fields) {
      std::vector<std::string> rest = fields;
      std::erase(rest, missing);
      const auto file = folder.write(
          "a.jsonl", fmt::format("{{{}}}\n\n{{{}}}\n", join(fields, ","), join(rest, ",")));
      const std::string message = refusal(entry.first + ":file=" + file.string());
      CHECK(contains(message, "a.jsonl, line 3"));
      CHECK(contains(message, split(missing, '"').at(1)));
    }
  }
}

TEST_CASE("published files load as they are") {
  const auto folder = test::real_data("longbench");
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
  CHECK(occurrences(text.context, text.answers.at(0)) == 1);
}

}  // namespace
}  // namespace kvstress
