// Runs that earlier versions stored. Each must open whole, in this version and every later one.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "common/json.h"
#include "reports/formats.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

namespace fs = std::filesystem;

const std::set<std::string> kFreeToChange = {"warnings",          "text",          "reason", "run",
                                             "samples_to_decide", "schema_version"};

void check_codes_kept(const Json& stored, const Json& now) {
  std::set<Json> codes;
  codes.emplace("hit-cap");  // Earlier versions also warned of replies that were right.
  for (const Json& warning : now) codes.insert(warning["code"]);
  for (const Json& warning : stored) CHECK(codes.contains(warning["code"]));
}

// Later versions may add fields and warnings, and change their sentences and advice. No other
// stored value may go or change.
void check_kept(const Json& stored, const Json& now, const std::string& place) {
  INFO(place);
  if (stored.is_object()) {
    for (const auto& [key, value] : stored.items()) {
      if (kFreeToChange.contains(key)) continue;
      const std::string member = fmt::format("{}.{}", place, key);
      REQUIRE_MESSAGE(now.contains(key), member);
      if (key == "warning_details") {
        check_codes_kept(value, now[key]);
      } else {
        check_kept(value, now[key], member);
      }
    }
  } else if (stored.is_array()) {
    REQUIRE(now.size() == stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      check_kept(stored[i], now[i], fmt::format("{}[{}]", place, i));
    }
  } else if (stored.is_number_float()) {
    // Intervals are computed again, perhaps by another version of Boost.
    CHECK(std::abs(now.get<double>() - stored.get<double>()) <=
          1e-9 * std::abs(stored.get<double>()));
  } else {
    CHECK(now == stored);
  }
}

template <typename Check>
void for_each_version(const Check& check) {
  int versions = 0;
  for (const fs::directory_entry& version : fs::directory_iterator(fixture("stored"))) {
    INFO(version.path().filename().string());
    const Workspace here;
    fs::copy(version.path(), here.path(""), fs::copy_options::recursive);
    check(here);
    ++versions;
  }
  CHECK(versions > 0);
}

Json json_in(const Workspace& here, const std::string& file) {
  return parse_json(here.read(file), file);
}

TEST_CASE("stored runs are reported in every format, with their findings") {
  for_each_version([](const Workspace& here) {
    for (const std::string format : {"table", "markdown", "latex", "svg", "html", "lm-eval"}) {
      CHECK(contains(here.succeed("report whole --format " + format), "h2o"));
    }
    const std::string csv = here.succeed("report whole --format csv --metric all");
    const Json report = json_in(here, "whole/report.json");
    for (const Json& cell : report["cells"]) {
      for (const Json& metric : cell["metrics"]) {
        CHECK(contains(csv, fmt::format(",{},{},", metric["value"].get<double>(),
                                        metric["low"].get<double>())));
      }
    }
    CHECK(contains(here.succeed("report whole --format html"), "id=\"findings\""));
    const std::string rungs = here.succeed("report search/findings --format markdown");
    CHECK(contains(rungs, "| budget | peak memory |"));
    CHECK(contains(rungs, "\n| 1/"));
    for (const std::string format : {"table", "markdown", "latex", "svg"}) {
      const std::string findings =
          here.succeed("report whole/findings search/findings --format " + format);
      for (const char* part : {"Safe up to", "restores", "Persistence", "MiB", "tokens/s"})
        CHECK(contains(findings, part));
    }
  });
}

TEST_CASE("all that the study stored opens in every format") {
  const Workspace here;
  fs::create_directory_symlink(fs::absolute("results/study"), here.path("study"));
  int runs = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(here.path("study"))) {
    if (!entry.is_directory()) continue;
    const bool is_run = fs::exists(entry.path() / "report.json");
    runs += is_run;
    CHECK(is_run == fs::exists(entry.path() / "samples.jsonl"));
    for (const ReportFormat& format : all_report_formats()) {
      if (!is_run && (format.name == "csv" || format.name == "lm-eval")) continue;
      here.succeed(fmt::format("report study/{} --format {}{}", entry.path().filename().string(),
                               format.name,
                               is_run && format.name == "html" ? " --no-prompts" : ""));
    }
  }
  CHECK(runs >= 10);
}

TEST_CASE("a run without its samples opens in every format, and says what it lacks") {
  for_each_version([](const Workspace& here) {
    fs::create_directory(here.path("bare"));
    fs::copy_file(here.path("whole/report.json"), here.path("bare/report.json"));
    for (const ReportFormat& format : all_report_formats()) {
      const std::string text = here.succeed(fmt::format("report bare --format {}", format.name));
      if (!format.needs_records) continue;
      CHECK(contains(text, "has no samples.jsonl"));
      CHECK(text.find("There are none") == std::string::npos);
    }
    CHECK(contains(here.refuse("gate bare --max-drop 0.1"), "samples.jsonl"));
  });
}

TEST_CASE("a report shows 64 runs, and names that limit to the 65th") {
  const Workspace here;
  fs::create_directory_symlink(fs::absolute("results/study/replies-360M"), here.path("a"));
  std::string command = "report --format csv";
  for (int run = 0; run < 64; ++run) command += " a";
  here.succeed(command);
  CHECK(contains(here.refuse(command + " a"), "was given 65 runs, and its limit is 64"));
}

TEST_CASE("stored runs get the verdicts that they got") {
  for_each_version([](const Workspace& here) {
    const Exit exit = here.run("gate whole --max-drop 0.3 --json");
    Json stored = json_in(here, "gate.json");
    // Format 1's gate trusted Student's interval on two samples.
    for (Json& check : stored["checks"]) {
      if (check["metric"] == "perplexity") check["measured"].erase("high");
    }
    check_kept(stored, parse_json(exit.out, "gate's output"), "gate");
    // On four items, nothing shows that the model does better than guessing.
    here.write("rules.json", R"({"rules": [{"task": "custom*", "skip": true}]})");
    here.succeed("gate whole --baseline whole --max-drop 0 --observed --config rules.json");
  });
}

TEST_CASE("stored shards merge into all that their version made of them") {
  for_each_version([](const Workspace& here) {
    here.succeed("merge shard-0 shard-1 --out merged");
    check_kept(json_in(here, "whole/report.json"), json_in(here, "merged/report.json"), "report");
    const std::vector<std::string> stored = lines_of(here.records("whole"));
    const std::vector<std::string> merged = lines_of(here.records("merged"));
    REQUIRE(merged.size() == stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      check_kept(parse_json(stored[i], "stored"), parse_json(merged[i], "merged"), stored[i]);
    }
  });
}

}  // namespace
}  // namespace kvstress::test
