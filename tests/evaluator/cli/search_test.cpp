#include <fmt/core.h>

#include "tests/evaluator/cli/program.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

Json document(const std::string& text) {
  CHECK(Schema("search").faults(text) == "");
  return parse_json(text, "output");
}

// The tiny model answers no probe, but its choices do change under compression. It knows nothing
// either, so the right choice is defined as the one that it makes with a full cache.
void write_choices(const Workspace& space, int items) {
  std::vector<int> labels(items);
  const auto write_items = [&] {
    std::string rows;
    for (int i = 0; i < items; ++i) {
      rows += fmt::format(
          R"({{"q": "Note {} says that {} and {} make a pair, and asks", "c": ["{}a", "{}b"], "a": {}}})"
          "\n",
          i, i * 7, i * 13, i % 10, i % 7, labels[i]);
    }
    space.write("items.jsonl", rows);
  };
  write_items();
  space.write("task.json",
              R"({"data": "items.jsonl", "prompt": "{{q}}", "choices": "c", "label": "a"})");
  space.succeed("run --model tiny --tasks custom:file=task.json --policies full --out labels");
  for (const SampleRecord& record : space.stored("labels").records) {
    labels.at(*record.item) = record.loglikelihoods[1] > record.loglikelihoods[0] ? 1 : 0;
  }
  write_items();
}

const std::string kSearch =
    "search --model tiny --tasks custom:file=task.json --max-drop 0.2 "
    "--policies h2o,tova --budgets 20%,99%,3x,90%,5x ";

}  // namespace

TEST_CASE("search: its records are a run's, and its confirmation is the gate's") {
  const Workspace space;
  write_choices(space, 200);
  const Json found = document(space.succeed(kSearch + "--json --out s"));
  const StoredRun search = space.stored("s");
  CHECK(found["evaluations"] == search.records.size());
  CHECK(found["evaluations"] < found["grid_evaluations"]);
  REQUIRE(found["searches"].size() == 2);
  const Json& h2o = found["searches"][0];
  REQUIRE(h2o["rungs"].size() == 4);
  CHECK(h2o["rungs"][0]["cell"]["budget"] == "99%");
  CHECK(h2o["rungs"][3]["cell"]["budget"] == "20%");

  space.succeed("run --config s/report.json --out whole");
  const StoredRun whole = space.stored("whole");
  for (const SampleRecord& record : search.records) {
    CHECK(std::find(whole.records.begin(), whole.records.end(), record) != whole.records.end());
  }
  std::map<int, double> changes;
  const int half = h2o["samples"].get<int>() / 2;
  for (const SampleRecord& record : whole.records) {
    const bool is_answer =
        record.cell.policy == "h2o" && h2o["safe_up_to"]["budget"] == record.cell.budget.value();
    if (record.sample < half || !(is_answer || record.cell.is_full())) continue;
    changes[record.sample] += record.scores[0].value * (is_answer ? -1 : 1);
  }
  double drop = 0;
  for (const auto& [sample, change] : changes) drop += change / half;
  for (const Json& rung : h2o["rungs"]) {
    if (rung["cell"] != h2o["safe_up_to"]) continue;
    CHECK(rung["confirmation"]["n"] == half);
    CHECK(rung["confirmation"]["drop"]["value"].get<double>() == doctest::Approx(drop));
  }

  // A rung's drop is full's score minus its own, on the samples that screened it.
  int rungs_that_differ = 0;
  for (const Json& rung : h2o["rungs"]) {
    double lost = 0;
    for (const SampleRecord& record : whole.records) {
      const bool is_own =
          record.cell.policy == "h2o" && rung["cell"]["budget"] == record.cell.budget.value();
      if (rung["n"] <= record.sample || !(is_own || record.cell.is_full())) continue;
      lost += record.scores[0].value * (is_own ? -1 : 1);
    }
    if (lost == 0) continue;
    ++rungs_that_differ;
    CHECK(rung["drop"]["value"].get<double>() == doctest::Approx(lost / rung["n"].get<double>()));
  }
  CHECK(rungs_that_differ > 0);

  const std::string table = space.succeed(kSearch + "--out s");
  CHECK(contains(table, "Safe up to"));
  for (const std::string& line : lines_of(table)) CHECK(line.size() <= 100);
  CHECK(contains(space.succeed("report s --format html"), "Safe up to"));
  // Samples that the data chose are nothing to gate on.
  CHECK(space.run("gate s --max-drop 0.9").code == 3);
}

TEST_CASE("search: it resumes to the same records and the same answer") {
  const Workspace space;
  write_choices(space, 200);
  const std::string first = space.succeed(kSearch + "--out a");
  const Exit stopped =
      space.run(kSearch + "--out b", {.file_size_limit = space.size("a/samples.jsonl") / 2});
  CHECK(stopped.code == 2);
  CHECK(contains(stopped.err, "the same command resumes"));
  const Exit resumed = space.run(kSearch + "--out b --threads 1");
  CHECK(contains(resumed.err, "Resuming"));
  CHECK(resumed.out == first);
  CHECK(space.records("a") == space.records("b"));
  CHECK(contains(space.refuse(kSearch + "--out b --seed 1"), "seed"));

  CHECK(space.run(kSearch).err.find("Resuming") == std::string::npos);
  CHECK(contains(space.run(kSearch).err, "Resuming"));
}

TEST_CASE("search: over lengths it reaches an answer, and warns if its samples were seen before") {
  const Workspace space;
  std::string text;
  for (int i = 0; i < 400; ++i) text += fmt::format("Note {} says {}. ", i, i * i);
  space.write("text.txt", text);
  const std::string command =
      "search --model tiny --tasks perplexity:file=text.txt --metric kl_divergence --max-drop 0.06 "
      "--over length --lengths 32,34,96 --policies window --budgets 30t --json --out s --samples ";
  const std::string first = space.succeed(command + "32");
  const Json found = document(first);
  CHECK(found["searches"][0]["safe_up_to"]["length"] == 34);
  CHECK(found["searches"][0]["rungs"][2]["screening"] == "not_cleared");
  CHECK(first.find("may have been seen") == std::string::npos);
  CHECK(space.succeed(command + "32") == first);

  // A length that is given up after one sample has no interval to show.
  REQUIRE(found["searches"][0]["rungs"][2]["n"] == 1);
  CHECK(space.succeed("report s/findings").find("inf") == std::string::npos);

  CHECK(contains(space.succeed(command + "40"), "may have been seen"));
}

TEST_CASE("search: a split that is too small, or a weak full, is undecided") {
  const Workspace space;
  write_choices(space, 30);
  const Exit small = space.run(kSearch + "--out small");
  CHECK(small.code == 3);
  CHECK(contains(small.err, "takes 34 samples or more, but its data has only 30"));
  CHECK(contains(small.out, "Undecided"));
  CHECK(space.records("small") == "");

  const Exit weak = space.run(
      "search --model tiny --tasks passkey --max-drop 0.2 --over length --budgets 64t --policies "
      "h2o,full:kv=int4 --json");
  CHECK(weak.code == 3);
  const Json found = document(weak.out);
  REQUIRE(found["searches"].size() == 2);
  const Json& rungs = found["searches"][0]["rungs"];
  CHECK(rungs[0]["screening"] == "obstructed");
  CHECK(rungs[1]["n"] == 0);
  CHECK(rungs.back()["cell"]["length"] == 4096);
}

TEST_CASE("search: bad input is refused before any work") {
  const Workspace space;
  const auto refusal = [&](const std::string& flags) {
    return space.refuse("search --model tiny --tasks passkey --lengths 400 " + flags);
  };
  CHECK(contains(refusal(""), "--max-drop"));
  CHECK(contains(refusal("--max-drop 0"), "above 0"));
  CHECK(contains(refusal("--max-drop 5"), "write 0.05 for 5%"));
  CHECK(contains(refusal("--max-drop 1e-300"), "a search has at most"));
  CHECK(contains(refusal("--max-drop 0.05 --samples 100"), "takes 144"));
  CHECK(contains(refusal("--max-drop 0.1 --budgets 2x,64t"), "no order"));
  CHECK(contains(refusal("--max-drop 0.1 --metric f2"), "exact_match"));
  CHECK(contains(refusal("--max-drop 0.1 --policies full"), "nothing to search"));
  CHECK(contains(refusal("--max-drop 0.1 --policies adakv"), "single cut"));
  CHECK(contains(space.refuse("search --tasks piqa --max-drop 0.1 --over length --lengths 512"),
                 "lengths of their own"));

  space.succeed("run --model tiny --tasks passkey --lengths 400 --samples 1 --out run");
  const auto before = space.snapshot("run");
  CHECK(contains(refusal("--max-drop 0.1 --out run"), "holds a run"));
  CHECK(space.snapshot("run") == before);
}

}  // namespace kvstress::test
