// `report` and `gate` as a user runs them, and the schemas against the program's real output.
#include "records/run_files.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/made_up_run.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

void save(const Workspace& workspace, const std::string& folder, const MadeUpRun& made) {
  std::string lines;
  for (const SampleRecord& record : made.run.records) lines += record_to_json(record) + "\n";
  workspace.write(folder + "/samples.jsonl", lines);
  workspace.write(folder + "/report.json", report_to_json(made.done().report));
}

TEST_CASE("real runs obey the schemas, and every format shows them") {
  const Workspace workspace;
  workspace.write("text.txt", std::string(600, 'a') + " and some more words.\n");
  workspace.write("items.jsonl", R"({"q": "One?", "a": "yes", "b": "no", "label": 0})");
  workspace.write("task.json", R"({"data": "items.jsonl", "prompt": "{{q}}", "label": "label",
                                   "choices": ["{{a}}", "{{b}}"], "metric": "acc"})");
  const std::string flags = " --model tiny --lengths 300 --samples 2 --tasks passkey";
  workspace.succeed("run" + flags +
                    ",perplexity:file=text.txt,custom:file=task.json --policies tova "
                    "--budgets 50%,8t --regimes streaming,after-question --threads 1 --out run");
  std::string predictions;
  workspace.write("probes.jsonl", workspace.succeed("probes" + flags));
  for (const std::string& line : lines_of(workspace.read("probes.jsonl"))) {
    predictions += dump_json({{"id", parse_json(line, "probe")["id"]}, {"prediction", "1"}}) + "\n";
  }
  workspace.write("said.jsonl", predictions);
  workspace.write("mine.jsonl", predictions);
  workspace.succeed(
      "score probes.jsonl --predictions full=said.jsonl mine=mine.jsonl --out scored");

  const Schema report("report");
  const Schema sample("samples");
  for (const std::string run : {"run", "scored"}) {
    CHECK(report.faults(workspace.read(run + "/report.json")) == std::string());
    const std::vector<std::string> lines = lines_of(workspace.records(run));
    CHECK(lines.size() >= 4);
    for (const std::string& line : lines) CHECK(sample.faults(line) == std::string());
  }
  workspace.replace("scored/report.json", "\"lost\": 0", "\"lost\": -1");
  CHECK(contains(report.faults(workspace.read("scored/report.json")), "lost breaks minimum"));
  CHECK(contains(sample.faults(R"({"task": 1})"), "$/task breaks type"));
  CHECK(contains(sample.faults(R"({"task": 1})"), "$ breaks required"));

  for (const std::string format : {"table", "markdown", "csv", "latex", "svg", "html", "lm-eval"}) {
    CHECK(contains(workspace.succeed("report run --format " + format), "tova"));
  }
  CHECK(contains(workspace.refuse("report run --plot depth"), "--plot needs --format svg"));
  CHECK(contains(workspace.refuse("report nowhere"), "there is no run at nowhere"));
}

TEST_CASE("the gate's exit code is its verdict") {
  const Workspace workspace;
  save(workspace, "good", MadeUpRun::with_flips(200, 3, 2));
  save(workspace, "bad", MadeUpRun::with_flips(50, 15, 1));
  save(workspace, "few", MadeUpRun::with_flips(20, 0, 0));
  CHECK(workspace.run("gate good --max-drop 0.05").code == 0);
  CHECK(workspace.run("gate few --max-drop 0.05").code == 3);
  CHECK(workspace.run("gate few --max-drop 0 --observed").code == 0);
  CHECK(workspace.run("gate bad --baseline bad --max-drop 0.1").code == 0);
  CHECK(workspace.run("gate bad --baseline good --max-drop 0.05").code == 1);
  CHECK(contains(workspace.refuse("gate good"), "--max-drop"));

  const Exit failed = workspace.run("gate bad --max-drop 0.05 --junit out/a.xml --json --out all");
  CHECK(failed.code == 1);
  CHECK(parse_json(failed.out, "output")["verdict"] == "fail");
  CHECK(contains(workspace.read("out/a.xml"), "<failure"));
  CHECK(workspace.read("all/gate.json") == failed.out);
  CHECK(workspace.read("all/junit.xml") == workspace.read("out/a.xml"));
  CHECK(workspace.read("all/gate.txt") == workspace.run("gate bad --max-drop 0.05").out);
  CHECK(workspace.read("all/gate.md").starts_with("### kvstress gate FAIL"));
  CHECK(workspace.read("all/gate.md") ==
        workspace.run("gate bad --max-drop 0.05 --format markdown").out);

  workspace.write("rules.json", "\xEF\xBB\xBF{\"max_drop\": 0.5}\r\n");
  CHECK(workspace.run("gate bad --config rules.json").code == 0);
  CHECK(workspace.run("gate bad --config rules.json --max-drop 0.05").code == 1);
}

TEST_CASE("an answer of one token passes no gate where that token precedes the cut") {
  const Workspace workspace;
  std::string items;
  for (int i = 0; i < 8; ++i) {
    items +=
        dump_json({{"c", "Note " + std::to_string(i) + " is a long one. "}, {"a", "yes"}}) + "\n";
  }
  workspace.write("items.jsonl", items);
  workspace.write("task.json", R"({"data": "items.jsonl", "context": "{{c}}", "prompt": "So",
                                   "answers": "a", "max_new_tokens": 1, "metric": "contains"})");
  workspace.succeed(
      "run --model tiny --tasks custom:file=task.json --policies knorm:sinks=0 --budgets 4t "
      "--regimes before-question,after-question --out run");
  for (const SampleRecord& record : workspace.stored("run").records) {
    CHECK(record.answered_before_compression == (record.cell.regime == Regime::kAfterQuestion));
  }
  const Json checks =
      parse_json(workspace.run("gate run --max-drop 0.1 --observed --json").out, "out")["checks"];
  REQUIRE(checks.size() == 2);
  for (const Json& check : checks) {
    const bool is_idle = check["reason"].get<std::string>().starts_with("every answer came before");
    CHECK(is_idle == (check["regime"] == "after-question"));
  }
}

TEST_CASE("a gate that stops with an error leaves no earlier pass behind") {
  const Workspace workspace;
  save(workspace, "good", MadeUpRun::with_flips(200, 3, 2));
  workspace.write("rules.json", R"({"rules": [{"policy": "h20", "floor": 1}]})");
  for (const std::string fault : {"nowhere --max-drop 0.05", "good --max-drp 0.05", "good",
                                  "good --config rules.json", "good --max-drop 5"}) {
    INFO(fault);
    workspace.succeed("gate good --max-drop 0.05 --out out --junit a.xml");
    workspace.refuse("gate " + fault + " --out=out --junit a.xml");
    CHECK(parse_json(workspace.read("out/gate.json"), "output")["verdict"] == "undecided");
    CHECK(contains(workspace.read("out/gate.txt"), "UNDECIDED"));
    CHECK(contains(workspace.read("out/gate.md"), "UNDECIDED"));
    CHECK(contains(workspace.read("out/junit.xml"), "errors=\"1\""));
    CHECK(contains(workspace.read("a.xml"), "errors=\"1\""));
  }
  // Nor a pass of its own, if only some of the outputs could be written.
  workspace.refuse("gate good --max-drop 0.05 --junit b.xml --out rules.json/out");
  CHECK(contains(workspace.read("b.xml"), "errors=\"1\""));
}

TEST_CASE("the gate writes over none of its inputs, under any of their names") {
  const Workspace workspace;
  save(workspace, "run", MadeUpRun::with_flips(200, 3, 2));
  save(workspace, "old", MadeUpRun::with_flips(200, 3, 2));
  workspace.write("gate.json", R"({"max_drop": 0.05})");
  for (const auto& [flags, input] : std::vector<std::pair<std::string, std::string>>{
           {"--out .", "gate.json"},
           {"--junit run/../gate.json", "gate.json"},
           {"--junit run/report.json", "run/report.json"},
           {"--junit ./run/samples.jsonl", "run/samples.jsonl"},
           {"--junit old/report.json", "old/report.json"},
           {"--junit old/samples.jsonl", "old/samples.jsonl"}}) {
    const std::string before = workspace.read(input);
    const std::string error =
        workspace.refuse("gate run --baseline old --config gate.json " + flags);
    CHECK(contains(error, "would overwrite " + input));
    CHECK(workspace.read(input) == before);
  }
  CHECK(workspace.run("gate run --config gate.json --out run").code == 0);
}

}  // namespace
}  // namespace kvstress::test
