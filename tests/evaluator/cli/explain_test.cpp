// `explain` and the needle's survival, through the whole program.
#include "evaluator/tools/explain/explain.h"
#include "evaluator/tools/explain/replay.h"
#include "reports/escape.h"
#include "tests/engine/sweep/tiny_model.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/made_up_run.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

const std::string kRunToExplain = "run --model tiny --threads 1 --chat off --lengths 300 ";

Json explained(const Workspace& here, const std::string& words) {
  const std::string text = here.succeed("explain --json " + words);
  CHECK(Schema("explanation").faults(text) == "");
  return parse_json(text, "explain");
}

TEST_CASE("survival is 1 for a needle inside the window, and 0 for one outside") {
  const Workspace here;
  here.succeed(kRunToExplain +
               "--tasks uuid:depth=0+1,uuid:control=absent --policies window,full:kv=int4 "
               "--budgets 50% --regimes streaming,before-question,after-question --samples 2 "
               "--out a");
  for (const SampleRecord& record : here.stored("a").records) {
    INFO(record.cell.name());
    REQUIRE(record.needle_survival.has_value() == record.depth.has_value());
    if (!record.depth) continue;
    const double share = record.cell.budget ? *record.depth : 1;
    CHECK(record.needle_survival == NeedleSurvival{share, share, share, share});
  }
  CHECK(Schema("report").faults(here.read("a/report.json")) == "");
}

TEST_CASE("a replay has the stored bits, and protection holds the needle within the budget") {
  const Workspace here;
  here.succeed(kRunToExplain +
               "--tasks passkey:depth=0.2,multi_turn:keys=3:turns=3:mode=turns+requests,"
               "niah_multivalue:values=2 --lengths 700 --samples 1 --budgets 40% --policies "
               "scissorhands,adakv,kvzip,pyramidkv:beta=2,full:kv=int4 --regimes "
               "streaming,before-question,after-question --out a");
  const std::string before = here.records("a");
  for (const SampleRecord& record : here.stored("a").records) {
    const CellKey& cell = record.cell;
    if (cell.length != 700) continue;
    INFO(cell.name());
    std::string words =
        "a --threads 2 --length 700 --task " + cell.task + " --policy " + cell.policy;
    if (cell.budget) words += " --regime " + to_string(*cell.regime);
    const Json found = explained(here, words);
    CHECK(found["replay"]["identical"] == true);
    CHECK(contains(*record.output, found["cell"]["reply"].get<std::string>()));
    double survival = 0;
    for (const Json& layer : found["heads"]) {
      for (const Json& head : layer) survival += head["survival"].get<double>() / 4;
    }
    CHECK(survival == doctest::Approx(found["cell"]["needle_survival"].get<double>()));
    if (found["turns"] == 1) CHECK(survival == doctest::Approx(record.needle_survival->answer));
    REQUIRE(found["protected"].is_null() == !cell.budget);
    if (!cell.budget) continue;
    CHECK(found["protected"]["needle_detail"]["statement_at_end"] == 1);
    if (cell.regime == Regime::kStreaming) {
      CHECK(found["protected"]["entries_per_head"] <= found["budget_entries"]);
    } else {
      CHECK(found["protected"]["entries_per_head"] == found["cell"]["entries_per_head"]);
    }
  }
  CHECK(here.records("a") == before);
}

TEST_CASE("an explanation is stored, shown in every format, and joins the run's page") {
  const Workspace here;
  here.succeed(kRunToExplain +
               "--tasks uuid:depth=0.1 --policies window --budgets 100t --samples 1 --out a");
  const Json found = explained(here, "a");
  std::vector<int> positions;
  std::string answer;
  for (const Json& token : found["needle"]) {
    if (token["answer"] == false) continue;
    positions.push_back(token["position"]);
    answer += token["text"].get<std::string>();
  }
  CHECK(answer == found["expected"][0]);
  const Json drop = found["heads"][1][0]["median_drop"];
  CHECK(drop["token"] == positions[(positions.size() - 1) / 2] + 100);
  CHECK(drop["rank"] == 101);

  const std::string table = here.succeed("explain a");
  CHECK(contains(table, "identical to the stored record"));
  for (const std::string& line : lines_of(table)) CHECK(display_width(line) <= kTerminalColumns);
  CHECK(here.snapshot("a/findings").size() == 2);
  CHECK(here.succeed("report a/findings") == table);
  CHECK(contains(here.succeed("report a --format html"), "When each head dropped"));
  // The run still resumes.
  here.succeed(kRunToExplain +
               "--tasks uuid:depth=0.1 --policies window --budgets 100t --samples 2 --out a");

  // Each verdict has words of its own.
  std::vector<std::string> verdicts;
  const Json schema = read_json_file("docs/schemas/explanation.schema.json");
  for (const Json& verdict : schema["properties"]["verdict"]["enum"]) {
    Json changed = found;
    changed["verdict"] = verdict;
    changed["cell"]["reply"] = "<script>&";
    here.write("changed.json", changed.dump());
    const std::string line = lines_of(here.succeed("report changed.json")).at(3);
    CHECK(std::count(verdicts.begin(), verdicts.end(), line) == 0);
    verdicts.push_back(line);
    CHECK(here.succeed("report changed.json --format svg").find("<script") == std::string::npos);
  }
  Json broken = found;
  broken["heads"][1].erase(1);
  here.write("broken.json", broken.dump());
  CHECK(contains(here.refuse("report broken.json"), "as many heads in every layer"));
}

TEST_CASE("shards, merged runs and unfinished runs are explained alike") {
  const Workspace here;
  const std::string run =
      kRunToExplain + "--tasks passkey --policies random --budgets 30% --samples 4 ";
  here.succeed(run + "--shard 0/2 --out s0");
  here.succeed(run + "--shard 1/2 --out s1");
  here.succeed("merge s0 s1 --out whole");
  here.succeed("merge s1 --allow-partial --out part");
  here.write("part/samples.jsonl", here.records("part") + R"({"task": "pass)");
  const Json found = explained(here, "whole --sample 3");
  CHECK(found["replay"]["identical"] == true);
  CHECK(explained(here, "s1 --sample 3") == found);
  CHECK(explained(here, "part --sample 3") == found);
  CHECK(contains(here.refuse("explain s1 --sample 2"), "one shard"));
  CHECK(contains(here.refuse("explain part --sample 2"), "are: 1, 3"));
  CHECK(contains(here.refuse("explain whole --sample 4"), "are: 0-3"));
  CHECK(contains(here.refuse("explain whole --policy h2o"), "are: full, random"));
  CHECK(contains(here.refuse("explain whole --budget 2x"), "are: 30%"));
  CHECK(contains(here.refuse("explain whole --turn 2"), "are: 1"));
}

TEST_CASE("explain refuses changed inputs, an edited record and a task with no needle") {
  const Workspace here;
  here.copy_model("mine");
  std::string filler;
  for (int i = 0; i < 300; ++i) filler += "The day went by as the one before it had gone. ";
  here.write("filler.txt", filler);
  std::filesystem::copy("examples/tasks", here.path("own"));
  here.succeed(
      "run --model mine --threads 1 --chat off --lengths 300 --filler filler.txt --samples 1 "
      "--tasks uuid,uuid:control=absent,custom:file=own/odd_one_out.json --policies h2o --budgets "
      "50% --out a");
  CHECK(explained(here, "a")["task"] == "uuid");
  CHECK(contains(here.refuse("explain a --task uuid:control=absent"), "has no needle"));
  CHECK(contains(here.refuse("explain a --task custom"), "has no needle"));

  here.write("moved.txt", filler);
  here.write("filler.txt", filler + "And then it was night.");
  CHECK(contains(here.refuse("explain a"), "filler of uuid"));
  here.replace("mine/config.json", "50000", "40000");
  CHECK(contains(here.refuse("explain a --filler moved.txt"), "model config"));
  here.copy_model("retrained");
  std::string weights = here.read("retrained/model.safetensors");
  weights[weights.size() - 2] ^= 1;
  here.write("retrained/model.safetensors", weights);
  CHECK(contains(here.refuse("explain a --filler moved.txt --model retrained"), "model weights"));
  const std::string moved = "a --filler moved.txt --model tiny";
  CHECK(explained(here, moved)["replay"]["identical"] == true);

  std::string edited;
  for (const std::string& line : lines_of(here.records("a"))) {
    Json record = parse_json(line, "samples");
    if (record["task"] == "uuid" && record["policy"] == "h2o") record["output_ids"].push_back(7);
    edited += record.dump() + "\n";
  }
  here.write("a/samples.jsonl", edited);
  CHECK(contains(here.refuse("explain " + moved), "output_ids"));
  CHECK(explained(here, moved + " --allow-mixed")["replay"]["differences"] ==
        Json::array({"output_ids"}));
}

TEST_CASE("predictions have no survival, and cannot be replayed") {
  const Workspace here;
  here.write("p.jsonl", here.succeed("probes --model tiny --lengths 300 --samples 1"));
  const Json id = parse_json(here.read("p.jsonl"), "probes")["id"];
  here.write("mine.jsonl", Json{{"id", id}, {"prediction", "no"}}.dump());
  here.succeed("score p.jsonl --predictions mine=mine.jsonl --out a");
  CHECK_FALSE(here.stored("a").records.at(0).needle_survival);
  CHECK(contains(here.refuse("explain a"), "cannot be replayed"));
}

TEST_CASE("by default, explain takes the first sample that full gets and a cell loses") {
  const StoredRun run = MadeUpRun()
                            .add(uuid_cell("full"), {0, 1, 1, 1})
                            .add(uuid_cell("h2o", "20%"), {0, 0, 0, 0})
                            .add(uuid_cell("h2o", "50%"), {0, 1, 1, 0})
                            .add(uuid_cell("h2o", "80%"), {0, 1, 1, 1})
                            .done();
  const auto chosen = [&](const RecordChoice& choice) {
    const SampleRecord& record = choose_record(run, choice, [](std::string_view) {});
    return record.cell.budget.value_or("full") + " " + std::to_string(record.sample);
  };
  CHECK(chosen({}) == "50% 3");
  CHECK(chosen({.budget = Budget("5x")}) == "20% 1");
  CHECK(chosen({.sample = 2}) == "20% 2");
  CHECK(chosen({.budget = Budget("80%")}) == "80% 0");
  CHECK(chosen({.policy = "FULL", .sample = 1}) == "full 1");
}

TEST_CASE("a head's copy score is its attention to each token as the reply writes it") {
  Engine engine = tiny_engine(tiny_config(6));
  std::vector<int> text = random_prompt(30, 0, 0, 1).script.context();
  const std::vector<AskedNeedle> needles = {{{8, 15}, {10, 14}}};
  // It skips the answer's first token, and its own last is not fed.
  const std::vector<int> reply = {700, text[11], text[12], text[13]};
  text.insert(text.end(), reply.begin(), reply.end() - 1);
  const auto fed = [&](int tokens, int queries) {
    Sequence sequence = engine.start({.recent_queries = queries});
    const Feed feed{&sequence, std::span(text).first(tokens)};
    engine.feed({&feed, 1});
    return sequence;
  };
  const AnswerAttention reading = read_attention(fed(33, 8), needles, reply);
  CHECK(reading.copied_tokens == 3);
  std::vector<double> expected(6);
  for (int step = 1; step <= 3; ++step) {
    const Sequence before = fed(30 + step, 1);
    const LayerView layer = before.views()[1];
    const HostScores attention = layer.download(layer.cache.mean_recent_attention(1).values);
    for (int head = 0; head < 6; ++head) expected[head] += attention[head][10 + step] / 3;
  }
  for (int head = 0; head < 6; ++head)
    CHECK(reading.scores[1][head] == doctest::Approx(expected[head]));
  CHECK(read_attention(fed(33, 8), needles, std::vector{1, 2, text[12], 3}).copied_tokens == 0);
}

TEST_CASE("a verdict says no more than the runs showed") {
  using enum ExplainedCause;
  const TrialScore lost{0, false};
  const TrialScore right{1, true};
  CHECK(judge_trials(0, {1, false}, right, lost) == kNoFailure);
  CHECK(judge_trials(0, lost, right, lost) == kFailsUncompressed);
  CHECK(judge_trials(1, {0, true}, right, lost) == kNeedleKept);
  CHECK(judge_trials(1, {0, true}, {}, {}) == kNeedleKept);
  CHECK(judge_trials(1, lost, right, lost) == kRestored);
  CHECK(judge_trials(0.5, lost, TrialScore{0.5, false}, {}) == kRestored);
  CHECK(judge_trials(1, lost, right, right) == kRestoredByControlToo);
  CHECK(judge_trials(1, lost, TrialScore{0.5, true}, lost) == kImproved);
  CHECK(judge_trials(1, lost, lost, lost) == kNoRoom);
  CHECK(judge_trials(1, lost, TrialScore{0, true}, lost) == kNotRestored);
}

}  // namespace
}  // namespace kvstress::test
