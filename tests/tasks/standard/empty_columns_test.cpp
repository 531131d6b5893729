// Texts that a data file leaves empty.
#include <fmt/core.h>

#include "common/text.h"
#include "tests/tasks/standard/loaded_task.h"

namespace kvstress::test {
namespace {

struct EmptyColumnCase {
  std::string task;
  std::string column;
  std::string record;  // With @ for the column's text.
};

std::string with_text(std::string record, std::string_view text) {
  return record.replace(record.find('@'), 1, text) + "\n";
}

std::string warnings_of(const std::string& spec) {
  return join(LoadedTask(spec, plain_setup()).set->warnings(), " ");
}

TEST_CASE("a column that is empty in some records is counted, and in all is refused") {
  const std::vector<EmptyColumnCase> cases = {
      {"piqa", "goal", R"({"goal": "@", "sol1": "a", "sol2": "b", "label": 0})"},
      {"rte", "sentence2", R"({"sentence1": "a", "sentence2": "@", "label": 0})"},
      {"hellaswag", "endings",
       R"({"activity_label": "a", "ctx_a": "b", "ctx_b": "", "endings": ["a", "@", "c", "d"], "label": 0})"},
      {"arc_easy", "question.stem",
       R"({"question": {"stem": "@", "choices": [{"text": "a", "label": "A"}]}, "answerKey": "A"})"},
      {"gsm8k:fewshot=0", "question", R"({"question": "@", "answer": "#### 1"})"},
      {"squad", "context", R"({"context": "@", "question": "q", "answers": {"text": ["a"]}})"},
      {"hotpotqa", "input", R"({"context": "c", "input": "@", "answers": ["a"]})"},
      {"niah_single_1", "context",
       R"({"context": "@", "question": "q", "answer_prefix": "", "answer": "1", "max_new_tokens": 9})"},
      {"custom", "text", R"({"text": "@", "answer": "a"})"}};
  const TempDir dir;
  const auto description = dir.write(
      "task.json", R"({"data": "d.jsonl", "prompt": "Q: {{text}}", "answers": "answer"})");
  for (const EmptyColumnCase& one : cases) {
    INFO(one.task);
    const std::string full = with_text(one.record, "text");
    const std::string empty = with_text(one.record, "") + with_text(one.record, " ");
    const std::string data = dir.write("d.jsonl", full).string();
    const std::string spec =
        fmt::format("{}:file={}", one.task, one.task == "custom" ? description.string() : data);
    CHECK(warnings_of(spec).find("empty") == std::string::npos);
    dir.write("d.jsonl", full + empty);
    CHECK(contains(warnings_of(spec),
                   fmt::format("\"{}\" has an empty text in 2 of 3 records, first at {}, line 2.",
                               one.column, data)));
    dir.write("d.jsonl", empty);
    CHECK(contains(refusal(spec, plain_setup()),
                   fmt::format("line 1: \"{}\" has an empty text here and in every", one.column)));
  }
}

TEST_CASE("empty cells of a table of examples are counted too") {
  const TempDir dir;
  const auto scored = dir.write("a.csv", "goal,sol1,sol2,label\ng,a,b,0\n");
  const auto examples = dir.write("b.csv", "goal,sol1,sol2,label\nh,a,b,0\n,a,b,1\n");
  CHECK(contains(warnings_of(fmt::format("piqa:fewshot=1:file={}:examples={}", scored.string(),
                                         examples.string())),
                 "b.csv, line 3."));
}

TEST_CASE("kvpress's records need a context or a question") {
  const TempDir dir;
  const std::string record =
      R"({"context": "@", "question": "", "answer_prefix": "", "answer": "1", "max_new_tokens": 9})";
  const std::string spec = "kvpress:file=" + dir.write("d.jsonl", with_text(record, "c")).string();
  CHECK(contains(warnings_of(spec), "\"question\" has an empty text in 1 of 1 records"));
  dir.write("d.jsonl", with_text(record, ""));
  CHECK(contains(refusal(spec, plain_setup()), "line 1: the context and the question are both"));
}

}  // namespace
}  // namespace kvstress::test
