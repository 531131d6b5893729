// The names are those of lm-evaluation-harness's own files under lm_eval/tasks.
#include "common/json.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// Of one task, whose first metric is 0.75 and whose others are 0.25.
Json lm_eval_file(const CellKey& cell, const std::vector<std::string>& metrics) {
  MadeUpRun made;
  made.run.report.tasks = {{.name = cell.task}};
  for (const std::string& name : metrics) made.run.report.tasks[0].metrics.push_back({name});
  made.add(cell, first_right(3, 4)).change("full", [](SampleRecord& record) {
    for (size_t i = 1; i < record.scores.size(); ++i) {
      record.scores[i].value = 1 - record.scores[i].value;
    }
  });
  const StoredRun run = made.done();
  return parse_json(write_lm_eval({&run, 1}, {}), "output");
}

TEST_CASE("lm-eval: GSM8K has one metric under two filters") {
  for (const std::string task : {"gsm8k", "gsm8k:fewshot=8"}) {
    const Json file = lm_eval_file({task, std::nullopt, "full"}, {"exact_match", "flexible_match"});
    const Json& result = file.at("results").at(task);
    CHECK(result.at("exact_match,strict-match") == 0.75);
    CHECK(result.at("exact_match,flexible-extract") == 0.25);
    CHECK(result.at("exact_match_stderr,flexible-extract") == 0.25);
    CHECK_FALSE(result.contains("exact_match,none"));
    CHECK(dump_json(file.at("higher_is_better").at(task)) == R"({"exact_match":true})");
    CHECK(file.at("configs").at(task).at("metric_list").size() == 1);
  }
}

TEST_CASE("lm-eval: LongBench and RULER have its names, and other tasks their own") {
  for (const auto& [task, ours, theirs] :
       {std::tuple<std::string, std::string, std::string>{"triviaqa", "f1", "qa_f1_score"},
        {"samsum", "rouge_l", "rouge_score"},
        {"lcc", "code_similarity", "code_sim_score"},
        {"passage_retrieval_zh", "retrieval", "retrieval_zh_score"}}) {
    const Json results = lm_eval_file({task, std::nullopt, "full"}, {ours}).at("results");
    CHECK(results.at("longbench_" + task).at(theirs + ",none") == 0.75);
    CHECK(results.at("longbench_" + task).at("score,none") == 0.75);
  }
  const Json ruler = lm_eval_file({"vt", 4096, "full"}, {"contains", "exact_match"});
  CHECK(ruler.at("results").at("vt__4096").at("4096,none") == 0.75);
  const Json squad = lm_eval_file({"squad", std::nullopt, "full"}, {"f1", "exact_match"});
  CHECK(squad.at("results").at("squad").at("f1,none") == 0.75);
}

}  // namespace
}  // namespace kvstress::test
