// Each command, end to end on the tiny model.
#include <fmt/core.h>

#include <cmath>

#include "common/digest.h"
#include "common/json.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const std::string kProbes = "--model tiny --lengths 400 --samples 3 ";
const std::string kRun = "run --threads 1 " + kProbes;

std::vector<Json> json_lines(std::string_view text) {
  std::vector<Json> values;
  for (const std::string& line : lines_of(text)) values.push_back(parse_json(line, "output"));
  return values;
}

Json trace(const Workspace& here, const std::string& flags, const Json& input) {
  return parse_json(here.succeed("trace --threads 1 --input - " + flags, {dump_json(input)}),
                    "out");
}

TEST_CASE("run prints a table and writes the promised fields") {
  const Workspace here;
  const Exit exit = here.run(kRun + "--out run");
  REQUIRE(exit.code == 0);
  for (const char* part : {"seed", "exact_match", "full", "scissorhands", "50%", "20%"}) {
    CHECK(contains(exit.out, part));
  }
  CHECK(contains(exit.err, "3/3 samples; full: 0.00; scissorhands streaming: 50% 0.00, 20% 0.00"));
  CHECK((exit.out + exit.err).find_first_of("\033\r") == std::string::npos);
  CHECK(here.snapshot("run").size() == 2);

  const Json report = read_json_file(here.path("run/report.json"));
  CHECK(report["model"]["weights_sha256"] == sha256(here.read("tiny/model.safetensors")));
  CHECK(report["config"]["model"] == "./tiny");
  CHECK(contains(here.succeed("--version"), report["environment"]["build"].get<std::string>()));
  const std::vector<Json> records = json_lines(here.records("run"));
  REQUIRE(records.size() == 9);
  CHECK(records[0]["policy"] == "full");
  CHECK(records[0]["evicted"] == 0);
  CHECK(records[0]["budget"].is_null());
  CHECK(records[1]["evicted"] > 0);
  CHECK(records[1]["prompt_sha256"] == records[0]["prompt_sha256"]);
  CHECK(records[3]["prompt_sha256"] != records[0]["prompt_sha256"]);
}

TEST_CASE("bad input exits 2, says what to do and leaves nothing behind") {
  const Workspace here;
  here.write("empty.txt", "\n");
  for (const char* name : {"cut", "alien"}) here.copy_model(name);
  fs::resize_file(here.path("cut/model.safetensors"), here.size("cut/model.safetensors") - 10);
  here.replace("alien/config.json", R"("llama")", R"("mamba")");
  const std::vector<std::pair<std::string, std::string>> cases = {
      // These are found before the default model is looked for.
      {"--tasks uid", "the tasks are: uuid"},
      {"--tasks uuid:deep=1", "depth"},
      {"--policies h20", "scissorhands"},
      {"--policies h2o:history=3", "sinks"},
      {"--policies h2o,,tova", "empty item"},
      {"--policies h2o, tova", "no spaces"},
      {"--budgets 0.2", "has no unit"},
      {"--regimes prefill", "before-question"},
      {"--samples 0", "--samples must be a whole number from 1"},
      {"--samples", "--samples"},
      {"--seed --samples 3", "--seed"},
      {"--seed 1 --seed 2", "given twice"},
      {"--sample 3", "did you mean --samples?"},
      {"--device cuda", "--device cpu needs no GPU"},
      {"--device cuda:first", "cuda:N"},
      {"--simd mmx", "the targets of this machine"},
      {"--filler empty.txt", "empty.txt"},
      {"--filler absent.txt", "absent.txt"},
      {"--data-dir absent", "not a folder"},
      {"--config absent.json", "absent.json"},
      {"--shard auto", "SLURM_ARRAY_TASK_ID"},
      {"", "cannot be downloaded"},
      {"--model ./absent", "./absent is not found"},
      {"--model tiny/config.json", "give the folder"},
      {"--model cut", "model.safetensors"},
      {"--model alien", "mamba"},
      {"--model tiny --lengths 400,4097", "4096"},
      {"--model tiny --lengths 20", "too short"},
      {"--model tiny --memory-limit 100M", "--memory-limit"},
  };
  for (const auto& [flags, named] : cases) {
    CHECK(contains(here.refuse("run --out run " + flags), named));
    CHECK_FALSE(fs::exists(here.path("run")));
  }
  CHECK(contains(here.refuse("run --out empty.txt/run"), "choose another --out"));
  CHECK(contains(here.refuse("rnu"), "did you mean run?"));
  CHECK(contains(here.refuse(""), "Usage"));
}

TEST_CASE("logits that are not finite stop the run and are never scored") {
  const Workspace here;
  here.copy_model("broken");
  std::string weights = here.read("broken/model.safetensors");
  weights.replace(weights.size() - 2, 2, "\xC0\x7F");
  here.write("broken/model.safetensors", weights);
  CHECK(contains(here.refuse("run --model broken --lengths 400 --out run"), "400, sample 0"));
  CHECK(here.records("run").empty());
}

TEST_CASE("--beyond-window lets a rotary model go on, with a warning") {
  const Workspace here;
  here.copy_model("short");
  here.replace("short/config.json", "4096", "300");
  const std::string command = "run --model short --lengths 400 --samples 1 --threads 1 --out run";
  CHECK(contains(here.refuse(command), "300"));
  CHECK(contains(here.succeed(command + " --beyond-window"), "300"));
}

TEST_CASE("flags outrank a config file, and a dry run counts only what is left") {
  const Workspace here;
  here.write("c.json", R"({"model": "tiny", "lengths": 400, "samples": 2, "policies": ["tova"]})");
  const std::string command = "run --config c.json --threads 1 --out run --policies knorm ";
  here.succeed(command);
  CHECK(here.stored("run").records.at(1).cell.policy == "knorm");
  const auto before = here.snapshot("run");
  const std::string estimate = here.succeed(command + "--samples 5 --dry-run");
  CHECK(contains(estimate, "3 of 5 samples to run"));
  CHECK(contains(estimate, "knorm 20% streaming"));
  CHECK(here.snapshot("run") == before);
}

TEST_CASE("probes and standard tasks share a run, and cells with no meaning say why") {
  const Workspace here;
  std::string items;
  for (int i = 0; i < 6; ++i) {
    items += fmt::format(
        R"({{"goal": "Open door number {} of the hall", "sol1": "push", "sol2": "x", "label": 0}})"
        "\n",
        i);
  }
  here.write("data/piqa/validation.jsonl", items);
  here.write("text.txt", items + items + items);
  const std::string command =
      "run --model tiny --threads 1 --lengths 400 --data-dir data --fewshot 1 --budgets 100%,2t "
      "--regimes streaming,after-question --tasks uuid:samples=2,piqa,perplexity:file=text.txt ";
  CHECK(contains(here.succeed(command + "--policies tova,h2o --out run"), "only in streaming"));
  const StoredRun run = here.stored("run");
  CHECK(run.report.not_applicable.size() == 2 * 2 * 2);
  CHECK(run.report.find_cell({"uuid", 400, "full"})->n == 2);
  CHECK(run.report.find_cell({"piqa", std::nullopt, "full"})->n == 6);
  CHECK(run.report.task("piqa").fewshot == 1);

  const SampleRecord* full = nullptr;
  for (const SampleRecord& record : run.records) {
    if (record.cell.is_full()) full = &record;
    if (record.cell.is_full() || record.cell.task == "uuid") continue;
    const bool is_whole = record.cell.budget == "100%";
    if (record.cell.task != "piqa") {
      CHECK((record.scores[0] == full->scores[0]) == is_whole);
      continue;
    }
    REQUIRE(record.loglikelihoods.size() == 2);
    CHECK((record.loglikelihoods[1] == full->loglikelihoods[1]) == is_whole);
    const bool is_right = record.loglikelihoods[0] > record.loglikelihoods[1];
    CHECK(record.find_score("acc")->value == (is_right ? 1 : 0));
  }

  // Perplexity measures a cell against `full`, even when that was finished earlier.
  here.succeed(command + "--policies tova --out grown");
  here.succeed(command + "--policies h2o --out grown");
  CHECK(here.records("grown") == here.records("run"));
  here.replace("data/piqa/validation.jsonl", "push", "pull");
  CHECK(contains(here.refuse(command + "--out run"), "data of piqa"));
}

TEST_CASE("trace gives the warnings that run gives") {
  const Workspace here;
  const std::string input = R"({"context_ids": [5, 6, 7, 8, 9, 10, 11, 12], "question_ids": [13]})";
  const auto warnings = [&](const std::string& flags) {
    const Exit exit = here.run("trace --model tiny --input - --max-new-tokens 2 " + flags, {input});
    const Json listed = parse_json(exit.out, "the trace")["warnings"];
    for (const Json& warning : listed) CHECK(contains(exit.err, warning.get<std::string>()));
    return dump_json(listed);
  };
  CHECK(warnings("--ignore-stop --policy knorm:sinks=0:recent=0 --budget 4t") == "[]");
  CHECK(warnings("--ignore-stop") == "[]");
  CHECK(contains(warnings(""), "the cap on new tokens"));
  CHECK(contains(warnings("--policy h2o --budget 100t"), "the budget never took effect"));
  CHECK(contains(warnings("--policy h2o:recent=4 --budget 4t"), "filled the budget"));
  CHECK(contains(warnings("--policy full:kv=kivi2"), "no entry was quantised"));
  CHECK(contains(warnings("--policy pyramidkv --budget 4t --regime before-question"), "pyramid"));
  CHECK(contains(here.run("trace --model tiny --input - --policy full:sinks=1", {input}).err,
                 "sinks has no effect"));
}

TEST_CASE("trace gives transformers' next token from ids alone, and what the cache kept") {
  const Workspace here;
  here.copy_model("bare");
  for (const char* name : {"bare/tokenizer.json", "bare/tokenizer_config.json"}) {
    fs::remove(here.path(name));
  }
  const Json golden = read_json_file(here.path("tiny/golden.json"));
  const auto ids = golden["ids"].get<std::vector<int>>();
  const Json input = {{"context_ids", std::vector(ids.begin(), ids.begin() + 20)},
                      {"question_ids", std::vector(ids.begin() + 20, ids.begin() + 27)}};
  const Json full = trace(here, "--model bare --kv f32 --max-new-tokens 1", input);
  CHECK(full["output_ids"][0] == golden["top_ids"][26]);
  CHECK(std::abs(full["logprobs"][0].get<double>() - golden["top_logprobs"][26].get<double>()) <
        1e-4);
  CHECK(full["output"].is_null());

  const Json cut =
      trace(here, "--model bare --policy streamingllm --budget 6t --max-new-tokens 3 --ignore-stop",
            input);
  const Json head = {0, 1, 2, 3, 27, 28};
  CHECK(cut["kept"] == Json{{head, head}, {head, head}});
  CHECK(cut["logprobs"].size() == 3);

  const auto refusal = [&](const std::string& flags, const std::string& text) {
    return here.refuse("trace --model bare --input - " + flags, {text});
  };
  CHECK(contains(refusal("", R"({"context_ids": [267], "question_ids": []})"), "0 to 266"));
  CHECK(contains(refusal("", R"({"context_ids": [1]})"), "question_ids"));
  CHECK(contains(refusal("", R"({"context_ids": [], "question_ids": []})"), "is empty"));
  CHECK(contains(refusal("", R"({"prompt": "a"})"), "`context` and `question`"));
  CHECK(contains(refusal("--policy h2o", dump_json(input)), "--budget"));
  CHECK(contains(refusal("--max-new-tokens 4070", dump_json(input)), "4096 positions"));
}

TEST_CASE("a probe's ids, traced, give its record in a run") {
  const Workspace here;
  here.succeed(kRun + "--budgets 20% --out run");
  const Json probe = json_lines(here.succeed("probes --ids " + kProbes)).at(2);
  const Json record = json_lines(here.records("run")).at(5);
  const Json traced = trace(here, "--model tiny --policy scissorhands --budget 20%", probe);
  for (const char* field : {"output_ids", "output", "evicted"})
    CHECK(traced[field] == record[field]);
  CHECK(probe["answer"] == record["expected"]);
  CHECK(probe["prompt_sha256"] == record["prompt_sha256"]);
}

TEST_CASE("probes and tokenize need no weights and no known architecture") {
  const Workspace here;
  here.copy_model("alien");
  const std::string known = here.succeed("probes --model alien --lengths 400 --samples 3");
  fs::remove(here.path("alien/model.safetensors"));
  here.write("alien/config.json", R"({"model_type": "mamba", "max_position_embeddings": 500})");
  CHECK(here.succeed("probes --model alien --lengths 400 --samples 3") == known);
  CHECK(contains(here.refuse("probes --model alien --lengths 501"), "500"));

  const auto ids_of = [&](const std::string& text) {
    return parse_json(here.succeed("tokenize --model alien", {text}), "ids");
  };
  CHECK(ids_of("").empty());
  CHECK(ids_of("\r\n").size() == 2);
  CHECK(ids_of("<|im_end|>").size() > 1);
  CHECK(trace(here, "--model tiny", {{"context", "Hi there"}, {"question", "?"}})["context_ids"] ==
        ids_of("Hi there"));
  CHECK(contains(here.refuse("tokenize --model alien", {"a\xFF"}), "byte 1"));
}

TEST_CASE("a model in the Hub's cache is used offline, and its commit is recorded") {
  const Workspace here;
  const std::string commit(40, 'a');
  const std::string repo = "home/.cache/huggingface/hub/models--acme--tiny/";
  const std::string snapshot = repo + "snapshots/" + commit;
  here.write(repo + "refs/main", commit);
  fs::create_directories(here.path(repo + "snapshots"));
  here.copy_model(snapshot);
  CHECK(contains(here.succeed("fetch --model acme/tiny --tasks uuid"), snapshot));
  here.succeed("run --model acme/tiny --lengths 400 --samples 1 --threads 1 --out run");
  const Json report = read_json_file(here.path("run/report.json"));
  CHECK(report["model"]["commit"] == commit);
  CHECK(report["config"]["model"] == "acme/tiny@" + commit);
  here.succeed("run --config run --threads 1 --out again");
  CHECK(here.snapshot("again") == here.snapshot("run"));
  fs::remove(here.path(snapshot + "/model.safetensors"));
  CHECK(contains(here.refuse("run --config run"), "kvstress fetch --model acme/tiny"));
}

TEST_CASE("score makes a run of predictions, and never a smaller one") {
  const Workspace here;
  here.write("p.jsonl", here.succeed("probes " + kProbes));
  const std::vector<Json> probes = json_lines(here.read("p.jsonl"));
  std::string right;
  std::string sheet = "id;prediction\r\n";
  for (size_t i = 0; i < probes.size(); ++i) {
    const std::string key = probes[i]["answer"][0];
    right.insert(0, dump_json({{"id", probes[i]["id"]}, {"prediction", " " + key + "."}}) + '\n');
    sheet += fmt::format("{};{}\r\n", probes[i]["id"].get<std::string>(), i == 0 ? key : "");
  }
  here.write("right.jsonl", right);
  here.write("a=b.csv", sheet);
  const std::string command =
      "score p.jsonl --out run --predictions full:bytes=10M=right.jsonl "
      "mine:k=1:budget=20%:regime=streaming:bytes=2M=a=b.csv";
  here.succeed(command);
  CHECK(contains(here.succeed(command), "the prediction is empty"));
  const Report report = here.stored("run").report;
  CHECK(report.finished);
  CHECK(report.cells.at(0).metrics.at(0).score.value == 1);
  const Cell* mine = report.find_cell({"uuid", 400, "mine:k=1", "20%", Regime::kStreaming});
  REQUIRE(mine != nullptr);
  CHECK(mine->n == 3);
  CHECK(mine->metrics.at(0).vs_full->lost == 2);
  CHECK(mine->cache->ratio_to_full == 0.2);

  const std::vector<std::string> lines = lines_of(right);
  const std::vector<std::pair<std::string, std::string>> faults = {
      {lines[0] + '\n' + lines[2], "missing, first for the id \"uuid/400/1\""},
      {right + lines[1], "line 4: the id \"uuid/400/1\" is repeated from line 2"},
      {right + R"({"id": 7, "prediction": ""})", "unknown id \"7\""},
      {R"({"id": "uuid/400/0", "prediction": null})", "prediction"},
  };
  for (const auto& [text, named] : faults) {
    here.write("bad.jsonl", text);
    CHECK(contains(here.refuse("score p.jsonl --predictions full=bad.jsonl --out bad"), named));
    CHECK_FALSE(fs::exists(here.path("bad")));
  }
  CHECK(contains(here.refuse("score p.jsonl --predictions full=a=b.csv --out run"),
                 "another result"));
  CHECK(contains(here.refuse(kRun + "--out run"), "scored predictions"));

  // They pair with the engine's records, unless the probe's text was edited.
  here.succeed(kRun + "--out engine");
  here.succeed("score p.jsonl --predictions theirs=right.jsonl --out theirs");
  CHECK(contains(here.refuse("merge engine theirs --out both"), "--allow-mixed"));
  here.succeed("merge engine theirs --allow-mixed --out both");
  CHECK(!here.stored("both").report.find_cell({"uuid", 400, "theirs"})->metrics[0].vs_full);
  here.succeed("merge engine run --allow-mixed --out all");
  const Cell merged = *here.stored("all").report.find_cell(mine->key);
  CHECK(merged.reference == "full@run");
  CHECK(merged.metrics == mine->metrics);
  CHECK(merged.cache == mine->cache);
  here.replace("p.jsonl", R"("question":")", R"("question":"Now: )");
  here.succeed("score p.jsonl --predictions theirs=right.jsonl --out edited");
  CHECK(contains(here.refuse("merge engine edited --allow-mixed --out bad"), "another prompt"));
}

TEST_CASE("list describes what the program accepts, within 100 columns") {
  const Workspace here;
  const Json listed = parse_json(here.succeed("list --json"), "list");
  CHECK(listed["tasks"][0]["name"] == "uuid");
  CHECK(listed["policies"][0]["name"] == "full");
  CHECK(contains(here.succeed("list scissorhands"), "history="));
  CHECK(listed.contains("policy_suites"));
  const std::string texts = here.succeed("list tasks") + here.succeed("list policies");
  for (const std::string& line : lines_of(texts)) CHECK_MESSAGE(line.size() <= 100, line);
}

}  // namespace
}  // namespace kvstress::test
