// Graded metrics and --until-decided, from the command line to the gate and the reports.
#include <doctest/doctest.h>

#include "common/json.h"
#include "tasks/metrics/graded.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

const std::string kGradedRun =
    "run --model tiny --lengths 300 --threads 1 --regimes after-question "
    "--metrics kl_divergence,top_token_agreement,same_reply,answer_logprob ";

const std::string kTwoCaches =
    "run --model tiny --tasks prompts:file=chats.jsonl --threads 1 "
    "--policies full:kv=int8,window --budgets 10% ";

void write_chats(const Workspace& here) {
  std::string lines;
  for (int i = 0; i < 60; ++i)
    lines += fmt::format("{{\"prompt\": \"Parcel {} weighs {} kg.\"}}\n", i, i * i);
  here.write("chats.jsonl", lines);
}

int samples_of(const StoredRun& run, const std::string& policy) {
  return std::ranges::find(run.report.cells, policy, [](const Cell& one) { return one.key.policy; })
      ->n;
}

TEST_CASE("a graded cell that is added later has the records of one unbroken run") {
  const Workspace here;
  const std::string table =
      here.succeed(kGradedRun + "--samples 5 --policies h2o,tova --budgets 100%,20% --out whole");
  CHECK(contains(table, "graded metrics"));
  CHECK(contains(table, "floor: rounding alone gives a KL of"));
  here.succeed(kGradedRun + "--samples 2 --policies h2o --budgets 100%,20% --out parts");
  here.succeed(kGradedRun + "--samples 5 --policies tova --budgets 100%,20% --out parts");
  CHECK(here.records("parts") == here.records("whole"));

  const StoredRun run = here.stored("whole");
  std::map<int, const SampleRecord*> full;
  for (const SampleRecord& record : run.records) {
    CHECK(record.kl_floor.has_value() == (record.cell.is_full() && record.sample < 4));
    if (record.cell.is_full()) full[record.sample] = &record;
    const SampleRecord& reference = *full.at(record.sample);
    CHECK(record.parting.has_value() == (record.output_ids != reference.output_ids));
    CHECK(record.find_score(kSameReply)->value == (record.parting ? 0 : 1));
    if (record.cell.budget != "20%") {
      CHECK(record.scores == reference.scores);
      CHECK(record.find_score(kKlDivergence)->value == 0);
      continue;
    }
    CHECK(record.find_score(kKlDivergence)->weight == reference.output_ids.size() - 1);
    CHECK(record.answer_logprob_left_out.value() < 0);
  }
  CHECK(contains(here.succeed("explain whole --policy h2o --budget 20% --sample 0"), "h2o"));
  CHECK(contains(here.refuse("run --model tiny --lengths 300 --out whole"), "the metrics of uuid"));
}

TEST_CASE("each cell stops where the gate can judge it, also in a run that was resumed") {
  const Workspace here;
  write_chats(here);
  const std::string until = kTwoCaches + "--until-decided --max-drop 0.02 ";
  const Exit made = here.run(until + "--out whole");
  INFO(made.err);
  CHECK(contains(made.err, "window 10% streaming fails"));
  CHECK(contains(made.err, "full:kv=int8 passes"));
  const StoredRun run = here.stored("whole");
  CHECK(run.report.finished);
  CHECK(samples_of(run, "window") == 8);
  CHECK(samples_of(run, "full:kv=int8") > 8);
  CHECK(samples_of(run, "full") == samples_of(run, "full:kv=int8"));
  CHECK(samples_of(run, "full") < 60);
  for (const SampleRecord& record : run.records)
    CHECK(record.output.has_value() == record.cell.is_full());

  const Exit judged = here.run("gate whole --max-drop 0.02 --json");
  CHECK(judged.code == 1);
  const Json checks = parse_json(judged.out, "gate")["checks"];
  CHECK(checks[1]["verdict"] == "pass");
  const Interval shown = run.report.cells.at(1).metrics[0].vs_full.value().difference;
  CHECK(checks[1]["measured"]["high"] == shown.high);
  CHECK(checks[0]["worst"][0]["drop"] > checks[0]["worst"][1]["drop"]);
  CHECK(checks[0]["worst"][0]["sample"] == checks[0]["lost"][0]);

  // A run of a fixed size may go on under the wider intervals, but not the other way round.
  here.succeed(kTwoCaches + "--samples 5 --out parts");
  here.succeed(until + "--out parts");
  CHECK(here.records("parts") == here.records("whole"));
  CHECK(contains(here.refuse(kTwoCaches + "--out parts"), "until-decided: off, not on"));
  here.succeed("merge whole parts --out merged");
  here.succeed("run --config whole --out again");
  for (const char* other : {"merged", "again"})
    CHECK(here.stored(other).report.cells == run.report.cells);

  here.replace("whole/report.json", "\"stopped_at\": 8", "\"stopped_at\": 9");
  CHECK(contains(here.run("gate whole --max-drop 0.02").out, "8 of the 9"));
}

TEST_CASE("a baseline vouches for graded cells only while full replies as it did") {
  const Workspace here;
  write_chats(here);
  const std::string run =
      "run --model tiny --tasks prompts:file=chats.jsonl --threads 1 --policies full:kv=int8 ";
  here.succeed(run + "--samples 20 --out base");
  here.succeed(run + "--until-decided --max-drop 0.05 --out same");
  CHECK(contains(here.succeed("gate same --baseline base --max-drop 0.05"),
                 "1 passed, 1 uninformative"));

  const std::string table = here.succeed(run + "--samples 20 --kv int4 --out other");
  CHECK(table.find("rounding alone") == std::string::npos);
  const Exit judged = here.run("gate other --baseline base --max-drop 0.5 --json");
  CHECK(judged.code == 3);
  CHECK(contains(judged.out, "`full` replies otherwise than in the baseline"));
}

TEST_CASE("a cell is given up for evicting nothing only where no longer prompt can come") {
  const Workspace here;
  write_chats(here);
  const std::string run =
      "run --model tiny --threads 1 --policies window --budgets 900t --samples 40 "
      "--until-decided --max-drop 0.02 --metric kl_divergence ";
  here.succeed(run + "--tasks prompts:file=chats.jsonl:max_new_tokens=2 --out logs");
  CHECK(samples_of(here.stored("logs"), "window") == 40);
  here.succeed(run + "--lengths 300 --out probe");
  CHECK(samples_of(here.stored("probe"), "window") == 32);
}

TEST_CASE("a reply that a server could follow for one token keeps the weight of all") {
  SampleRecord record;
  add_graded_scores(graded_metrics(),
                    {.tokens = {{.divergence = 1, .same_top = false}}, .unfollowed_tokens = 63},
                    record);
  CHECK(*record.find_score(kKlDivergence) == Score{kKlDivergence, 64, 64});
  CHECK(*record.find_score(kTopTokenAgreement) == Score{kTopTokenAgreement, 0, 64});
}

TEST_CASE("logs of which few have an answer are not taken for guesswork") {
  const Workspace here;
  here.write("chats.jsonl", R"({"prompt": "a", "answer": "b"}
{"prompt": "c"}
{"prompt": "d"})");
  here.succeed(kTwoCaches + "--out run");
  CHECK(!here.stored("run").report.cells.at(0).has_warning(WarningCode::kFullAtChance));
}

TEST_CASE("--until-decided refuses what it cannot decide by") {
  const Workspace here;
  const auto refusal = [&](const std::string& flags) {
    return here.refuse("run --model tiny --lengths 300 --out run " + flags);
  };
  CHECK(contains(refusal("--until-decided"), "needs a --max-drop above 0"));
  CHECK(contains(refusal("--max-drop 0.1"), "only for --until-decided"));
  CHECK(contains(refusal("--metric kl_divergence"), "--metrics adds"));
  CHECK(contains(refusal("--until-decided --max-drop 5"), "write 0.05 for 5%"));
  CHECK(contains(refusal("--until-decided --max-drop 0.1 --metric f1"), "has no metric"));
  CHECK(contains(refusal("--until-decided --max-drop 0.1 --shard 0/2"), "takes no shard"));
  CHECK(contains(refusal("--metrics kl"), "kl_divergence"));
}

TEST_CASE("replies that part stay text in the gate's outputs and on the page") {
  const Workspace here;
  write_chats(here);
  here.succeed(kTwoCaches + "--samples 8 --out run");
  std::string lines;
  for (const std::string& line : lines_of(here.records("run"))) {
    Json record = parse_json(line, "samples.jsonl");
    if (record.contains("parting")) record["parting"]["own"] = "<script>a|b\x1b[2J";
    lines += dump_json(record) + '\n';
  }
  here.write("run/samples.jsonl", lines);
  const std::string page = here.succeed("report run --format html");
  CHECK(contains(page, R"(["parted","\u003cscript>a|b\\x1b[2J"])"));
  CHECK(contains(here.run("gate run --max-drop 0.01").out, "| <script>a|b\\x1b[2J"));
  CHECK(contains(here.run("gate run --max-drop 0.01 --format markdown").out, "a\\|b"));
}

}  // namespace
}  // namespace kvstress::test
