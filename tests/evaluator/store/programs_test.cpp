// Merging the engine's cells with those of servers and of predictions.
#include <fmt/core.h>

#include <algorithm>

#include "common/files.h"
#include "evaluator/tools/merge/merge.h"
#include "records/references.h"
#include "records/run_files.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

constexpr int kSamples = 4;

struct Answers {
  std::string policy;
  int right;
  int64_t bytes;
};

MergeSource source_of(std::string_view device, const std::vector<Answers>& cells,
                      Shard shard = {}) {
  Manifest manifest{.plan = {{"uuid", 64, kSamples}},
                    .origins = {{"build", std::string(device)}},
                    .tasks = {{.name = "uuid", .metrics = {{"exact_match"}}}}};
  if (device == "cpu") manifest.model.weights_sha256 = "weights";
  std::vector<SampleRecord> records;
  for (const auto& [policy, right, bytes] : cells) {
    manifest.plan[0].cells.push_back({"uuid", 64, policy});
    for (int sample = shard.index; sample < kSamples; sample += shard.count) {
      records.push_back({.cell = manifest.plan[0].cells.back(),
                         .sample = sample,
                         .prompt_sha256 = std::to_string(sample),
                         .scores = {{"exact_match", sample < right ? 1.0 : 0.0}},
                         .evicted = device == "cpu" ? std::optional<int64_t>(0) : std::nullopt,
                         .cache = CacheUse{bytes, static_cast<double>(bytes)},
                         .from_server = device == kServerDevice});
    }
  }
  return {"new", manifest, [records](const auto& visit) { std::ranges::for_each(records, visit); }};
}

class Runs {
 public:
  // As `run` or `score` would.
  Report add(const std::string& out, const MergeSource& source) const {
    return merge_runs({source}, dir_.path() / out, {.allow_partial = true});
  }
  Report merge(const std::vector<std::string>& names, const std::string& out) const {
    std::vector<MergeSource> sources;
    sources.reserve(names.size());
    for (const std::string& name : names) sources.push_back(stored_run(dir_.path() / name));
    return merge_runs(sources, dir_.path() / out, {.allow_mixed = true});
  }
  std::string records(const std::string& name) const {
    return read_file(dir_.path() / name / kSamplesFile);
  }

 private:
  TempDir dir_;
};

// For each cell that is no reference: "mine-full -50 0.5", with the difference and the memory.
std::string comparisons(const Report& report) {
  std::string text;
  for (const Cell& cell : report.cells) {
    if (cell.is_reference()) continue;
    text += cell.key.policy;
    if (const auto& paired = cell.metrics[0].vs_full) {
      text += fmt::format("-{} {:g} {:g}", cell.reference, 100 * paired->difference.value,
                          cell.cache->ratio_to_full.value());
    }
    text += "; ";
  }
  return text;
}

const std::vector<Answers> kOurs = {{"full", 1, 400}, {"h2o", 0, 100}};
const std::vector<Answers> kTheirs = {{"full", 4, 200}, {"ada", 2, 100}};
const std::vector<Answers> kOthers = {{"full", 2, 1000}, {"think", 3, 100}};

TEST_CASE("each program's methods keep their own full, in any order and grouping of merges") {
  for (const std::string_view device : {kPredictionsDevice, kServerDevice}) {
    const Runs runs;
    runs.add("ours", source_of("cpu", kOurs));
    runs.add("theirs", source_of(device, kTheirs));
    runs.add("others", source_of(kPredictionsDevice, kOthers));
    const std::string expected =
        "h2o-full -25 0.25; think-full@others 25 0.1; ada-full@theirs -50 0.5; ";
    std::vector<std::string> names = {"others", "ours", "theirs"};
    runs.merge(names, "first");
    do {
      const std::string out = names[0] + names[1];
      for (int time = 0; time < 2; ++time) {
        const Report report = runs.merge(names, out);
        CHECK(comparisons(report) == expected);
        CHECK(report.finished);
        CHECK(report.warnings.empty());
        CHECK(contains(report.model_json, "\"weights\""));
        CHECK(runs.records(out) == runs.records("first"));
      }
    } while (std::ranges::next_permutation(names).found);

    // The run in --out gives up the name `full` to the engine.
    CHECK(comparisons(runs.merge({"ours", "others"}, "theirs")) == expected);
    CHECK(runs.records("theirs") == runs.records("first"));
  }
}

TEST_CASE("methods of one name from several programs stay apart") {
  const Runs runs;
  runs.add("ours", source_of("cpu", kOurs));
  runs.add("a/run", source_of(kPredictionsDevice, {{"full", 4, 200}, {"h2o", 2, 100}}));
  runs.add("b/run", source_of(kPredictionsDevice, {{"full", 2, 500}, {"h2o", 2, 100}}));
  for (int time = 0; time < 2; ++time) {
    CHECK(comparisons(runs.merge({"b/run", "a/run", "ours"}, "all")) ==
          "h2o-full -25 0.25; h2o@run-full@run -50 0.5; h2o@run-2-full@run-2 0 0.2; ");
  }
  CHECK(comparisons(runs.merge({"b/run", "a/run"}, "outside")) ==
        "h2o-full -50 0.5; h2o@run-full@run 0 0.2; ");
}

TEST_CASE("a method without a full of its own borrows none") {
  const Runs runs;
  runs.add("ours", source_of("cpu", kOurs));
  runs.add("theirs", source_of(kPredictionsDevice, kTheirs));
  runs.add("lone", source_of(kPredictionsDevice, {{"mine", 3, 100}}));
  CHECK(comparisons(runs.merge({"lone", "ours"}, "a")) == "h2o-full -25 0.25; mine; ");
  CHECK(comparisons(runs.merge({"lone", "theirs"}, "b")) == "ada-full -50 0.5; mine; ");
  CHECK(comparisons(runs.merge({"theirs"}, "lone")) == "ada-full -50 0.5; mine; ");
}

TEST_CASE("the parts of one program are joined") {
  const Runs runs;
  runs.add("ours", source_of("cpu", kOurs));
  runs.add("s0", source_of(kServerDevice, kTheirs, {0, 2}));
  runs.add("s1", source_of(kServerDevice, kTheirs, {1, 2}));
  CHECK(comparisons(runs.merge({"s1", "s0"}, "a")) == "ada-full -50 0.5; ");
  CHECK(comparisons(runs.merge({"s1", "ours", "s0"}, "b")) ==
        "h2o-full -25 0.25; ada-full@s0 -50 0.5; ");
  runs.add("more", source_of(kServerDevice, {kTheirs[0], {"q8", 4, 100}}));
  CHECK(comparisons(runs.merge({"a", "more"}, "c")) == "ada-full -50 0.5; q8-full 0 0.5; ");
}

TEST_CASE("predictions that are added to a folder use its full, unless they bring another") {
  const Runs runs;
  const auto score = [&](const std::vector<Answers>& cells) {
    return comparisons(runs.add("run", source_of(kPredictionsDevice, cells)));
  };
  CHECK(score({kTheirs[1]}) == "ada; ");
  CHECK(score({kTheirs[0]}) == "ada-full -50 0.5; ");
  const std::string first = "ada-full -50 0.5; knorm-full -75 0.1; ";
  CHECK(score({{"knorm", 1, 20}}) == first);
  const std::string both = first + "think-full@think 25 0.1; ";
  CHECK(score(kOthers) == both);
  CHECK(score(kOthers) == both);
  CHECK(score(kTheirs) == both);
  // Now nothing says which of the two is its own.
  CHECK(score({{"mine", 1, 20}}) == both + "mine; ");
  for (const std::vector<Answers>& edited : std::vector<std::vector<Answers>>{
           {{"full", 0, 1}}, {kOthers[0], {"think", 0, 1}}, {{"full", 0, 1}, kTheirs[1]}}) {
    CHECK(contains(error_of([&] { score(edited); }), "has another result"));
  }
}

}  // namespace
}  // namespace kvstress::test
