#include <fmt/core.h>

#include <set>

#include "common/files.h"
#include "common/rng.h"
#include "evaluator/run/run_writer.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/tools/merge/merge.h"
#include "records/folder_lock.h"
#include "records/run_files.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const CellKey kFull{"uuid", 64, "full"};
const CellKey kCut{"uuid", 64, "adakv", "20%", Regime::kStreaming};

Manifest manifest_of(int samples) {
  return {.plan = {{"uuid", 64, samples, {kFull, kCut}}},
          .model = {.name = "tiny", .commit = "abc", .weights_sha256 = "w"},
          .origins = {{"build", "cpu", "avx2"}},
          .tasks = {{.name = "uuid", .metrics = {{"exact_match"}}}}};
}

SampleRecord record_of(const CellKey& cell, int sample) {
  return {.cell = cell,
          .sample = sample,
          .prompt_sha256 = std::to_string(sample),
          .output = "key",
          .scores = {{"exact_match", cell.is_full() || sample % 2 == 0 ? 1.0 : 0.0}}};
}

std::vector<SampleRecord> all_records(int samples) {
  std::vector<SampleRecord> records;
  for (int sample = 0; sample < samples; ++sample) {
    for (const CellKey& cell : {kFull, kCut}) records.push_back(record_of(cell, sample));
  }
  return records;
}

std::string as_lines(const std::vector<SampleRecord>& records) {
  std::string text;
  for (const SampleRecord& record : records) text += record_to_json(record) + '\n';
  return text;
}

Report write_run(const fs::path& folder, const std::vector<SampleRecord>& records, int samples) {
  RunWriter writer(folder, manifest_of(samples));
  writer.begin();
  for (const SampleRecord& record : records) writer.append({&record, 1});
  return writer.finish();
}

TEST_CASE("records in any order, some of them twice, end in one order") {
  Rng rng(1);
  for (int round = 0; round < 5; ++round) {
    const TempDir dir;
    std::vector<SampleRecord> records = all_records(12);
    records.push_back(rng.pick(records));
    rng.shuffle(records);
    const Report report = write_run(dir.path(), records, 12);
    CHECK(report.finished);
    CHECK(report.find_cell(kCut)->metrics.at(0).score.value == 0.5);
    CHECK(read_file(dir.path() / kSamplesFile) == as_lines(all_records(12)));
  }
}

TEST_CASE("a journal cut at any byte keeps each whole record and is completed") {
  const TempDir dir;
  const std::string whole = as_lines(all_records(2));
  for (size_t cut = 0; cut <= whole.size(); ++cut) {
    const std::string kept = whole.substr(0, cut);
    const fs::path file = dir.write("samples.jsonl", kept);
    const auto records =
        std::count(whole.begin(), whole.end(), '\n') -
        std::count(whole.begin() + static_cast<int>(std::min(cut + 1, whole.size())), whole.end(),
                   '\n');
    RecordIndex index(manifest_of(2));
    const int64_t intact = index.add_journal(file);
    REQUIRE(index.size() == records);
    Journal journal(file, intact);
    journal.append(std::string_view(whole).substr(journal.size()));
    REQUIRE(read_file(file) == whole);
  }
}

TEST_CASE("a journal survives an editor and a power cut, but damage inside it is named") {
  const TempDir dir;
  const std::vector<SampleRecord> records = all_records(2);
  const std::string first = record_to_json(records[0]);
  const std::string second = record_to_json(records[1]);
  const std::string edited = "\xEF\xBB\xBF" + first + "\r\n\r\n" + second + "\r\n";
  const std::string unsynced = first + "\n" + second + "\n" + std::string(50, '\0');
  for (const std::string& text : {edited, unsynced}) {
    dir.write("samples.jsonl", text);
    CHECK(RunWriter(dir.path(), manifest_of(2)).index().size() == 2);
    write_run(dir.path(), records, 2);
    CHECK(read_file(dir.path() / kSamplesFile) == as_lines(records));
  }
  const auto error_for = [&](const std::string& text) {
    dir.write("samples.jsonl", text);
    return error_of([&] { RunWriter(dir.path(), manifest_of(2)); });
  };
  CHECK(contains(error_for(first + "\n{\"ta\n" + second + "\n"), "line 2"));
  CHECK(contains(error_for(as_lines({record_of(kFull, 2)})), "not one that the run"));
  SampleRecord other = records[0];
  other.output = "lock";
  CHECK(contains(error_for(as_lines({records[0], other})), "twice, with different results"));
  other = records[1];
  other.prompt_sha256 = "other";
  CHECK(contains(error_for(as_lines({records[0], other})), "another prompt"));
}

TEST_CASE("a run with a record missing is not finished") {
  const TempDir dir;
  std::vector<SampleRecord> records = all_records(3);
  records.erase(records.begin() + 3);
  CHECK_FALSE(write_run(dir.path(), records, 3).finished);
}

TEST_CASE("runs of one build that disagree are never merged") {
  const TempDir a;
  const TempDir b;
  std::vector<SampleRecord> records = all_records(2);
  write_run(a.path(), records, 2);
  records[2].output = "lock";
  write_run(b.path(), records, 2);
  const std::string before = read_file(b.path() / kReportFile);
  CHECK(contains(
      error_of([&] { merge_runs({stored_run(a.path())}, b.path(), {.allow_mixed = true}); }),
      "sample 1 of uuid 64 full has another result"));
  CHECK(read_file(b.path() / kReportFile) == before);
}

TEST_CASE("a manifest survives its report") {
  Manifest manifest = manifest_of(7);
  manifest.config = {.model = "a/b@c",
                     .grids = {Grid{}, {.tasks = {"piqa"}, .samples = 3}},
                     .seed = INT64_MAX,
                     .data_dir = "/data",
                     .fewshot = 5,
                     .thinking = true,
                     .shard = {1, 4}};
  manifest.origins.push_back({"other", "cpu", "neon"});
  const Report report = to_report(manifest);
  const Manifest again = to_manifest(parse_report(report_to_json(report), "r"), "r");
  CHECK(to_report(again) == report);
  CHECK(again.config.grids == manifest.config.grids);
  CHECK(again.config.seed == INT64_MAX);
  CHECK(again.plan.at(0).cells == manifest.plan[0].cells);
  CHECK(again.origins == manifest.origins);
}

TEST_CASE("joined grids hold exactly the cells that were asked for") {
  const auto cells_of = [](const std::vector<Grid>& grids) {
    std::set<std::string> cells;
    for (const Grid& grid : grids) {
      for (const std::string& policy : grid.policies) {
        for (const std::string& budget : grid.budgets) {
          for (int sample = 0; sample < *grid.samples; ++sample) {
            cells.insert(fmt::format("{} {} {}", policy, budget, sample));
          }
        }
      }
    }
    return cells;
  };
  const std::vector<std::vector<std::string>> lists = {{"a"}, {"b"}, {"a", "b"}, {"c", "b"}};
  Rng rng(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<Grid> asked(4);
    std::vector<Grid> joined;
    for (Grid& grid : asked) {
      grid.policies = rng.pick(lists);
      grid.budgets = rng.pick(lists);
      grid.samples = rng.between(1, 2);
      add_grid(joined, grid);
    }
    REQUIRE(cells_of(joined) == cells_of(asked));
    const std::vector<Grid> settled = joined;
    add_grid(joined, asked[1]);
    REQUIRE(joined == settled);
  }
}

TEST_CASE("config files are read as people write them") {
  const TempDir dir;
  const RunConfig config = read_run_config(dir.write(
      "a.json",
      "\xEF\xBB\xBF"
      R"({"Policies": "h2o, tova", "lengths": ["512", 1024.0], "samples": "7", "fewshot": null,)"
      "\r\n"
      R"("beyond_window": "yes", "memory-limit": "1.5GiB", "regimes": "Before-Question"})"));
  CHECK(config.grids.at(0) == Grid{.lengths = {512, 1024},
                                   .policies = {"h2o", "tova"},
                                   .regimes = {Regime::kBeforeQuestion},
                                   .samples = 7});
  CHECK(config.beyond_window);
  CHECK(config.execution.memory_limit_bytes == int64_t{3} << 29);

  const std::vector<std::pair<std::string, std::string>> faults = {
      {R"({"polices": ["h2o"]})", "did you mean policies?"},
      {R"({"budgets": [0.2]})", "has no unit"},
      {R"({"samples": 2.5})", "b.json: \"samples\" must be a whole number"},
      {R"({"seed": [1, 2]})", "takes one value"},
      {R"({"tasks": []})", "is empty"},
      {R"({"tasks": [{"name": "uuid"}]})", "must be a text"},
      {R"({"data_dir": "a", "data-dir": "b"})", "given twice"},
      {R"({"memory_limit": 4})", "with a unit"},
      {R"(["uuid"])", "must be a JSON object"},
  };
  for (const auto& fault : faults) {
    CHECK(contains(error_of([&] { read_run_config(dir.write("b.json", fault.first)); }),
                   fault.second));
  }
}

TEST_CASE("shards divide the samples, and follow a Slurm array") {
  for (const int samples : {0, 1, 7, 8}) {
    for (int index = 0; index < 4; ++index) {
      const Shard shard{index, 4};
      int held = 0;
      for (int sample = 0; sample < samples; ++sample) held += shard.holds(sample) ? 1 : 0;
      CHECK(shard.share_of(samples) == held);
    }
  }
  const auto in_array = [](const char* id, const char* min, const char* max, const char* count) {
    return parse_shard("auto", [=](std::string_view name) {
      return name.ends_with("ID")    ? id
             : name.ends_with("MIN") ? min
             : name.ends_with("MAX") ? max
                                     : count;
    });
  };
  CHECK(in_array("3", "0", "7", "8") == Shard{3, 8});
  CHECK(in_array("4", "1", "4", "4") == Shard{3, 4});
  CHECK(in_array("20", "10", "40", "4") == Shard{1, 4});
  CHECK(contains(error_of([&] { in_array("1", "0", "5", "3"); }), "evenly spaced"));
  CHECK(contains(error_of([&] { in_array(nullptr, "0", "5", "3"); }), "SLURM_ARRAY_TASK_ID"));
  CHECK(contains(error_of([] { parse_shard("4/4"); }), "the last is 3/4"));
  CHECK(contains(error_of([] { parse_shard("2"); }), "write I/N"));
}

TEST_CASE("a folder has one writer at a time, and a refused run leaves none behind") {
  const TempDir dir;
  const fs::path folder = dir.path() / "run";
  {
    const FolderLock lock(folder);
    CHECK(contains(error_of([&] { FolderLock{folder}; }), "another process"));
    CHECK(contains(error_of([&] { FolderLock{folder}; }), "another process"));
  }
  CHECK_FALSE(fs::exists(folder));
  CHECK(contains(error_of([&] { FolderLock{dir.write("file", "") / "run"}; }), "cannot make"));
}

}  // namespace
}  // namespace kvstress::test
