// What `score` makes of predictions, and which it refuses.
#include <fmt/core.h>

#include "common/json.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

using Values = std::vector<double>;

const std::string kScore = "score p.jsonl --out run --predictions full=said.jsonl";

// The probes of these flags, each answered by what `answer` makes of its line.
void predict(const Workspace& here, const std::string& flags,
             const std::function<Json(const Json&)>& answer) {
  std::filesystem::remove_all(here.path("run"));
  here.write("p.jsonl", here.succeed("probes --model tiny " + flags));
  std::string lines;
  for (const std::string& line : lines_of(here.read("p.jsonl"))) {
    const Json probe = parse_json(line, "probe");
    Json said = answer(probe);
    if (said.is_string()) said = Json::object({{"prediction", said}});
    said["id"] = probe["id"];
    lines += dump_json(said) + '\n';
  }
  here.write("said.jsonl", lines);
}

Values scores_of(const Workspace& here, const char* metric) {
  Values values;
  for (const SampleRecord& record : here.stored("run").records) {
    values.push_back(record.find_score(metric)->value);
  }
  return values;
}

std::string key_of(const Json& probe) { return probe["answer"][0]; }
std::string prompt_of(const Json& probe) {
  return probe["context"].get<std::string>() + probe["question"].get<std::string>();
}

TEST_CASE("only what follows a prediction's thoughts is scored") {
  const Workspace here;
  const std::vector<std::string> forms = {"{}", "<think>\n11?\n</think>\n\n{}",
                                          "11?\n</think>\n\n{}", "<think>\n{}?\n</think>\n\n11",
                                          "<think>\nIt may be {}"};
  predict(here, "--tasks passkey --lengths 300 --samples 5", [&](const Json& probe) {
    return fmt::format(fmt::runtime(forms.at(probe["sample"])), key_of(probe));
  });
  CHECK(contains(here.succeed(kScore), "never ended"));
  CHECK(scores_of(here, "exact_match") == Values{1, 1, 1, 0, 0});
  CHECK(scores_of(here, "contains") == Values{1, 1, 1, 0, 0});
}

TEST_CASE("a probe line says when the template has opened the thoughts") {
  const Workspace here;
  here.copy_model("thinker");
  here.replace("thinker/tokenizer_config.json", R"(assistant\\n)", R"(assistant\\n<think>\\n)");
  here.write("items.csv", "q,a\nWhich pot?,red\nWhich pan?,blue\n");
  here.write("task.json",
             R"({"data": "items.csv", "prompt": "{{q}}", "answers": "a", "stop": "\n"})");
  std::string lines;
  here.write("p.jsonl", here.succeed("probes --model thinker --tasks custom:file=task.json"));
  for (const std::string& line : lines_of(here.read("p.jsonl"))) {
    const Json probe = parse_json(line, "probe");
    const std::string said =
        key_of(probe) + (lines.empty() ? "\n" : "?\n</think>\n\n" + key_of(probe) + "\nOr");
    lines += dump_json({{"id", probe["id"]}, {"prediction", said}}) + '\n';
  }
  here.write("said.jsonl", lines);
  here.succeed(kScore);
  CHECK(scores_of(here, "exact_match") == Values{0, 1});
}

TEST_CASE("predictions that repeat the prompt are refused, and quotations are not") {
  const Workspace here;
  // The tiny tokenizer has about a token a letter, so its cap holds 250 letters of a real one.
  const std::string flags = "--tasks uuid --lengths 1200 --samples 3";
  const auto refusal = [&](int echoes, size_t bytes) {
    predict(here, flags, [&](const Json& probe) {
      return probe["sample"] >= 3 - echoes ? "user\n" + prompt_of(probe).substr(0, bytes)
                                           : key_of(probe);
    });
    return here.run(kScore).err;
  };
  CHECK(contains(refusal(1, 9999), "said.jsonl, line 3: the prediction repeats the prompt"));
  CHECK_FALSE(std::filesystem::exists(here.path("run")));
  CHECK(contains(refusal(1, 600), "line 3: the prediction repeats the prompt"));
  CHECK(contains(refusal(3, 220), "line 1: the prediction repeats the prompt"));
  // A model can do this much by itself.
  CHECK(refusal(1, 220).empty());

  predict(here, "--tasks uuid,copy:words=256 --lengths 4000 --samples 2", [](const Json& probe) {
    const std::string context = probe["context"];
    return context.substr(0, context.find("\".") + 30);
  });
  here.succeed(kScore);
  CHECK(scores_of(here, "contains") == Values{1, 1, 1, 1});
}

TEST_CASE("a prediction that carries a digest must carry its own probe's") {
  const Workspace here;
  const std::string flags = "--tasks uuid --lengths 300 --samples 2";
  for (const char* column : {"prompt_sha256", "text_sha256"}) {
    predict(here, flags, [&](const Json& probe) {
      return Json::object({{"prediction", key_of(probe)}, {column, probe[column]}});
    });
    here.succeed(kScore);
    CHECK(scores_of(here, "exact_match") == Values{1, 1});
    std::filesystem::remove_all(here.path("run"));
    const std::string said = here.read("said.jsonl");
    here.write("said.jsonl", lines_of(said)[1]);
    here.replace("said.jsonl", "uuid/300/1", "uuid/300/0");
    CHECK(contains(here.refuse(kScore), "answers another: the probe \"uuid/300/1\""));
    here.write("said.jsonl", said);
    here.write("p.jsonl", here.succeed("probes --model tiny --seed 1 " + flags));
    CHECK(contains(here.refuse(kScore), "another seed"));
  }
}

TEST_CASE("one file is not both full and a method, under any name, but a copy may be") {
  const Workspace here;
  predict(here, "--tasks uuid --lengths 300 --samples 2", key_of);
  std::filesystem::create_symlink("said.jsonl", here.path("soft.jsonl"));
  std::filesystem::create_hard_link(here.path("said.jsonl"), here.path("hard.jsonl"));
  for (const char* name : {"said.jsonl", "./said.jsonl", "soft.jsonl", "hard.jsonl"}) {
    CHECK(contains(here.refuse(kScore + " mine:budget=20%=" + name), "are the same file"));
  }
  here.write("copy.jsonl", here.read("said.jsonl"));
  here.succeed(kScore + " mine=copy.jsonl");
  CHECK(here.stored("run").records.size() == 4);
}

TEST_CASE("an error message is no prediction, but one with half an emoji is") {
  const Workspace here;
  const std::string flags = "--tasks passkey --lengths 300 --samples 1";
  predict(here, flags, [](const Json& /*probe*/) { return "RuntimeError: out of memory"; });
  CHECK(contains(here.refuse(kScore), "is an error message"));
  predict(here, flags, [](const Json& probe) { return key_of(probe) + " HALVES"; });
  here.replace("said.jsonl", "HALVES", R"(\ud83d \uDE00 \ud83d\ud83d\ude00 \\ud83d)");
  here.succeed(kScore);
  CHECK(scores_of(here, "exact_match") == Values{1});
  CHECK(here.stored("run").records[0].output->ends_with(" \uFFFD \uFFFD \uFFFD\U0001F600 \\ud83d"));
}

}  // namespace
}  // namespace kvstress::test
