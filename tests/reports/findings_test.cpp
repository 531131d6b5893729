// Where findings are stored, and how `report` tells them from runs.
#include <set>

#include "common/files.h"
#include "common/rng.h"
#include "evaluator/tools/show.h"
#include "reports/findings/finding.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const fs::path kStoredRun = "stored/format-1/whole";

std::string show_finding(const std::vector<std::string>& paths, std::string_view format = "table",
                         const ReportOptions& options = {}) {
  return show_stored(paths, format, options);
}

TEST_CASE("any name gives a finding a file of its own, inside the folder") {
  const ShownFinding finding(read_findings(fixture(kStoredRun)).back());
  const TempDir dir;
  std::set<std::string> names = {"", "..", "../up", "a", "A", std::string(400, 'x'), "é/€"};
  Rng rng(1);
  while (names.size() < 30) {
    std::string name;
    while (rng.below(5) > 0) name += "aA-:%/. "[rng.below(8)];
    names.insert(name);
  }
  for (const std::string& name : names) {
    CHECK(store_finding(dir.path(), name, finding).parent_path() == dir.path() / "findings");
  }
  const std::vector<StoredFinding> found = read_findings(dir.path());
  CHECK(found.size() == names.size());
  for (const StoredFinding& one : found) CHECK(one.json == finding.json());
}

TEST_CASE("report takes findings or runs, and names what is wrong with either") {
  const std::string run = fixture(kStoredRun);
  const std::string findings = run + "/findings";
  CHECK(show_finding({findings + "/"}) == show_finding({findings}));
  CHECK(show_finding({findings}) != show_finding({run}));
  CHECK(contains(error_of([&] {
                   show_finding({run, findings});
                 }),
                 "show runs and findings separately"));
  CHECK(contains(error_of([&] {
                   show_finding({findings, "nowhere"});
                 }),
                 "there is no run at nowhere"));
  CHECK(
      contains(error_of([&] { show_finding({findings}, "csv"); }), "its formats are: table, json"));
  CHECK(contains(error_of([&] { show_finding({findings}, "table", {.by_memory = true}); }),
                 "not a run"));
  CHECK(contains(error_of([&] { show_finding({run}, "lm-eval", {.metrics = {"all"}}); }),
                 "--metric"));

  const TempDir dir;
  const std::string later = dir.write("a.json", R"({"kind": "memory", "schema_version": 99})");
  CHECK(
      contains(error_of([&] { show_finding({later}); }), "a.json: schema_version is from a later"));
  const std::string config = dir.write("b.json", R"({"tasks": ["uuid"]})");
  CHECK(
      contains(error_of([&] { show_finding({config}); }), "b.json is neither a run nor a finding"));
}

}  // namespace
}  // namespace kvstress::test
