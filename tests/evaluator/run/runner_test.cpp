// A runner that the product does not have gets all that a run offers.
#include "common/error.h"
#include "common/json.h"
#include "evaluator/run/run.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

// It looks the answer up. Its cell `forgetful` forgets every other one, and `wordy` none.
class LookupRunner final : public Runner {
 public:
  int answered = 0;
  int breaks_after = -1;

  Origin origin() const override { return {.build = "1", .device = "lookup"}; }

  std::vector<CellKey> cells(const TaskSet& set, Manifest& /*manifest*/) override {
    std::vector<CellKey> keys;
    for (const char* name : {"full", "forgetful", "wordy", "absent"}) {
      keys.push_back({set.name, set.length, name});
    }
    return keys;
  }

  std::optional<std::string> why_not(const CellKey& cell, const TaskSet& /*set*/) override {
    return cell.policy == "absent" ? std::optional("it is away") : std::nullopt;
  }

  void run(const Jobs& jobs) override {
    while (const std::optional<Job> job = jobs.next()) {
      if (answered == breaks_after) throw Error("the table is lost");
      std::vector<Answer> answers;
      for (const int cell : job->cells) {
        Answer& answer = answers.emplace_back(jobs.blank_answer(*job, cell));
        const std::string& name = answer.record.cell.policy;
        std::string text = job->sample.text.answers[0] + (name == "wordy" ? ", I think" : "");
        if (name == "forgetful" && job->index % 2 == 1) text = "No idea";
        const Reply reply = parse_reply(text, {});
        answer.add_response({&reply, 1});
      }
      jobs.finish(*job, std::move(answers));
      ++answered;
    }
  }
};

TEST_CASE("a fourth runner is resumed, sharded, gated and reported like the others") {
  const Workspace here;
  const auto run = [&](LookupRunner& runner, const std::string& out, Shard shard = {}) {
    RunConfig config{.model = here.path("tiny").string()};
    config.grids = {{.tasks = {"passkey"}, .lengths = {300, 400}, .samples = 40}};
    config.shard = shard;
    config.execution.out = here.path(out);
    return run_evaluation(resolve_config(config), runner).report;
  };
  LookupRunner runner;
  const Report report = run(runner, "whole");
  CHECK(report.find_cell({"passkey", 300, "forgetful"})->metrics[0].score.value == 0.5);
  CHECK(report.not_applicable.at(0).reason == "it is away");

  LookupRunner interrupted;
  interrupted.breaks_after = 50;
  CHECK(contains(error_of([&] { run(interrupted, "resumed"); }), "the same command resumes"));
  LookupRunner second;
  run(second, "resumed");
  CHECK(second.answered == 30);
  CHECK(here.records("resumed") == here.records("whole"));

  run(runner, "0", {0, 2});
  run(runner, "1", {1, 2});
  here.succeed("merge 0 1 --out merged");
  CHECK(here.records("merged") == here.records("whole"));

  CHECK(here.run("gate merged --max-drop 0.1").code == 1);
  here.write("rules.json", R"({"rules": [{"policy": ["forgetful", "absent"], "skip": true}]})");
  CHECK(here.run("gate merged --max-drop 0.1 --config rules.json").code == 0);
  for (const std::string format : {"table", "markdown", "csv", "latex", "svg", "html", "lm-eval"}) {
    CHECK(contains(here.succeed("report merged --format " + format), "forgetful"));
  }
}

}  // namespace
}  // namespace kvstress::test
