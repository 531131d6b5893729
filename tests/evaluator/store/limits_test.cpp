#include <fmt/core.h>

#include "common/files.h"
#include "common/json.h"
#include "common/options.h"
#include "evaluator/run/run_writer.h"
#include "evaluator/settings/run_settings.h"
#include "records/run_files.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

TEST_CASE("a sweep's size is limited before its cells are made") {
  const auto error = [](size_t tasks, size_t policies, size_t grids = 1) {
    const Grid grid{.tasks = std::vector<std::string>(tasks),
                    .policies = std::vector<std::string>(policies)};
    return error_of([&] { check_sweep_size({.grids = std::vector(grids, grid)}); });
  };
  CHECK(error(10, 5000) == "(no error)");
  CHECK(contains(error(1, 5001), "5001 policies x 2 budgets x 1 regimes"));
  CHECK(contains(error(11, 5000), "limit of 100000 cells"));
  CHECK(contains(error(6, 5000, 2), "limit of 100000 cells"));
  CHECK(contains(error(1, 1, 1001), "999 extensions"));
}

TEST_CASE("lists and specs are limited, as typed and as expanded") {
  const auto config_error = [](const Json& settings) {
    const TempDir dir;
    return error_of([&] { read_run_config(dir.write("c.json", dump_json(settings))); });
  };
  CHECK(config_error({{"lengths", std::vector(10'000, 64)}}) == "(no error)");
  CHECK(contains(config_error({{"lengths", std::vector(10'001, 64)}}), "limit of 10000 items"));
  CHECK(contains(config_error({{"extensions", std::vector(1000, Json::object())}}), "extensions"));
  CHECK(contains(error_of([] { Options("task", std::string(4097, 'a')); }), "limit of 4096"));
  SpecList list;
  for (int i = 0; i < 2500; ++i) list.add_swept("a:b=1+2:c=3+4");
  CHECK(list.specs() ==
        std::vector<std::string>{"a:b=1:c=3", "a:b=1:c=4", "a:b=2:c=3", "a:b=2:c=4"});
  CHECK(contains(error_of([&] { list.add_swept("a"); }), "limit of 10000 combinations"));
}

TEST_CASE("a journal's lines are read whole at any length, up to the limit") {
  const TempDir dir;
  SampleRecord record{.cell = {"uuid", 64, "full"}, .output = ""};
  const size_t base = record_to_json(record).size();
  for (const size_t length : {4094, 4095, 4096, 4097, 8190, 8191, 8192}) {
    record.output = std::string(length - base, 'a');
    const std::string line = record_to_json(record);
    int found = 0;
    const auto count = [&](const SampleRecord& read, LinePlace) { found += read == record; };
    CHECK(scan_journal(dir.write("j", fmt::format("{0}\n\n{0}", line)), count) == 2 * length + 2);
    CHECK(found == 2);
  }
  std::filesystem::resize_file(dir.write("j", ""), 65 << 20);
  CHECK(contains(error_of([&] { scan_journal(dir.path() / "j", {}); }), "line 1: longer than"));
  CHECK(contains(error_of([&] { visit_record_lines(dir.path() / "j", {}); }), "limit of 64.0 MiB"));
}

TEST_CASE("a plan's numbers are neither wrapped nor cut, and sets without cells count") {
  Manifest manifest{.plan = {{"uuid", 64, 7, {{"uuid", 64, "full"}}}}, .origins = {{}}};
  for (const Json& samples : {Json(4294967303), Json(7.5), Json(1e300), Json(-1)}) {
    Report report = to_report(manifest);
    Json config = parse_json(report.config_json, "");
    config["plan"][0]["samples"] = samples;
    report.config_json = dump_json(config);
    CHECK(contains(error_of([&] { to_manifest(report, "r"); }),
                   "r: config.plan[0].samples should be a whole"));
  }
  manifest.plan.assign(1000, {"uuid", 64, kMaxSamples});
  CHECK(contains(error_of([&] { RecordIndex{manifest}; }), "that a run may hold"));
}

}  // namespace
}  // namespace kvstress::test
