// `kvstress bench` on the tiny model: the shape of its results and its memory, never its speed.
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "common/json.h"
#include "common/text.h"
#include "evaluator/tools/serving_trial.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

const std::string kBench =
    "bench --model tiny --kv f32 --threads 1 --lengths 320 --max-new-tokens 4 ";
// 2 layers and 2 KV heads, each with a key and a value of 8 floats.
constexpr int64_t kBytesPerEntry = 2 * 2 * 2 * 8 * 4;

Json bench_json(const Workspace& here, const std::string& command_line) {
  const std::string output = here.succeed(command_line + " --json");
  CHECK(Schema("bench").faults(output) == "");
  return parse_json(output, "output");
}

TEST_CASE("a median's interval is the order statistics of the sign test") {
  const auto of_first = [](int n) {
    std::vector<double> values(n);
    std::iota(values.rbegin(), values.rend(), 1);
    return median_interval(values);
  };
  CHECK(of_first(5).value == 3);
  CHECK(std::isinf(of_first(5).high));
  // Six values all fall on one side once in 32 times. The other ranks are SciPy's quantile_test's.
  CHECK(of_first(6) == Interval{3.5, 1, 6});
  CHECK(of_first(9) == Interval{5, 2, 8});
  CHECK(of_first(100) == Interval{50.5, 40, 61});
}

TEST_CASE("bench is stored with its intervals, and shown again as it was") {
  const Workspace here;
  here.write("bench.json", R"({"policies": ["h2o"], "repeats": 6, "fit": "1M"})");
  const std::string table = here.succeed(kBench + "--config bench.json --out kept");
  CHECK(here.succeed("report kept") == table);
  CHECK(contains(here.succeed("report kept --format svg"), "Decoding the largest batch"));
  Json finding = parse_json(here.succeed("report kept --format json"), "output");
  Json& cell = finding["cells"][2];
  CHECK(cell["budget_entries"] == 160);
  CHECK(cell["step_interval"]["value"] == cell["step_seconds"]);
  CHECK(cell["step_interval"]["low"] <= cell["step_seconds"]);

  cell["step_interval"] = {{"value", 0.0125}, {"low", 0.012}, {"high", 0.0131}};
  here.write("known.json", dump_json(finding));
  CHECK(
      contains(here.succeed("report known.json --format markdown"), "12.5 \\[12.0, 13.1\\] | 80 "));
}

TEST_CASE("bench has a record for each length, cell and batch") {
  const Workspace here;
  const Json result = bench_json(
      here, kBench + "--lengths 160 --policies h2o --budgets 25% --batch 1,3 --repeats 2");
  CHECK(result.at("model") == "tiny");
  CHECK(result.at("threads") == 1);
  CHECK(result.at("max_new_tokens") == 4);
  CHECK(result.at("fit_bytes").is_null());
  CHECK(result.at("peak_resident_bytes") > result.at("weight_bytes"));

  std::string records;
  for (const Json& cell : result.at("cells")) {
    for (const char* key : {"length", "policy", "budget", "regime", "batch"}) {
      records += dump_json(cell.at(key)) + ' ';
    }
    CHECK(cell.at("first_token_seconds").is_number());
    CHECK(cell.at("policy_share").is_number());
    CHECK(cell.at("tokens_per_second").get<double>() * cell.at("step_seconds").get<double>() ==
          doctest::Approx(cell.at("batch").get<double>()));
  }
  CHECK(records == R"(320 "full" null null 1 320 "full" null null 3 )"
                   R"(320 "h2o" "25%" "streaming" 1 320 "h2o" "25%" "streaming" 3 )"
                   R"(160 "full" null null 1 160 "full" null null 3 )"
                   R"(160 "h2o" "25%" "streaming" 1 160 "h2o" "25%" "streaming" 3 )");
}

TEST_CASE("bench finds the largest batch that fits, to the byte") {
  const Workspace here;
  const std::string command =
      kBench + "--policies streamingllm --budgets 63t --regimes streaming,after-question ";
  const auto weights = bench_json(here, command).at("weight_bytes").get<int64_t>();
  const auto largest_batches = [&](int64_t cache_bytes) {
    const double kibibytes = static_cast<double>(weights + cache_bytes) / 1024;
    const Json result = bench_json(here, fmt::format("{}--fit {}K", command, kibibytes));
    std::vector<int> batches;
    for (const Json& cell : result.at("cells")) {
      if (cell.at("largest_batch") == false) continue;
      batches.push_back(cell.at("batch").get<int>());
      CHECK((cell.at("peak_bytes") <= result.at("fit_bytes")) == (batches.back() > 0));
      CHECK(cell.at("step_seconds").is_number() == (batches.back() > 0));
    }
    return batches;
  };
  // In whole pages, `full` takes 320 entries and streaming 64. A single cut takes 320 for the
  // prompt that is being read, and 80 for each of the others.
  CHECK(largest_batches(640 * kBytesPerEntry) == std::vector{2, 10, 5});
  CHECK(largest_batches(640 * kBytesPerEntry - 1) == std::vector{1, 9, 4});
  CHECK(largest_batches(319 * kBytesPerEntry) == std::vector{0, 4, 0});
}

TEST_CASE("bench gives one cell's memory back before the next") {
#ifdef __SANITIZE_THREAD__
  skip("ThreadSanitizer's own memory outweighs the program's");
#else
  const Workspace here;
  const auto peak_resident_bytes = [&](const std::string& policies) {
    // Or a sanitised build would hold on to what is freed.
    const std::string output =
        here.succeed(kBench + "--json --fit 32M --policies " + policies,
                     {.environment = {{"ASAN_OPTIONS", "quarantine_size_mb=0"}}});
    return parse_json(output, "output").at("peak_resident_bytes").get<int64_t>();
  };
  const int64_t of_full = peak_resident_bytes("full");
  CHECK(peak_resident_bytes("full:kv=f16,full:kv=int8") < of_full + (32 << 20));
#endif
}

TEST_CASE("bench's table puts each cell under its regime, and those without one first") {
  const Workspace here;
  const std::string table =
      here.succeed(kBench +
                   "--policies knorm,full:kv=int8 --budgets 5x --regimes after-question,streaming "
                   "--fit 300K");
  for (const char* part : {"Length 320", "first token", "tokens/s", "overhead", "peak", "2 max"}) {
    CHECK(contains(table, part));
  }
  std::vector<std::string> labels;
  for (const std::string& line : lines_of(table.substr(table.find("\nfull") + 1))) {
    if (line.starts_with('-')) break;
    if (!line.empty()) labels.push_back(split(line, ' ')[0]);
  }
  CHECK(join(labels, " ") ==
        "full full full:kv=int8 full:kv=int8 streaming knorm knorm after-question knorm knorm");
}

TEST_CASE("bench times a sweep as a whole, and leaves out what does not apply") {
  const Workspace here;
  here.write("gpt2/config.json", here.read(fixture("models/gpt2/config.json")));
  const Exit exit = here.run(
      "bench --model gpt2 --random-weights --threads 1 --lengths 60 --sweep --json "
      "--policies h2o:positions=slots,h2o --budgets 50%,20%");
  REQUIRE_MESSAGE(exit.code == 0, exit.err);
  CHECK(contains(exit.err, "h2o:positions=slots does not apply"));
  CHECK(Schema("bench").faults(exit.out) == "");
  const Json result = parse_json(exit.out, "output");
  CHECK(result.at("cells").empty());
  REQUIRE(result.at("sweeps").size() == 1);
  CHECK(result.at("sweeps")[0].at("cells") == 3);
}

TEST_CASE("bench refuses what it cannot do before it times anything") {
  const Workspace here;
  here.write("two.json", R"({"policies": ["h2o"], "extensions": [{"policies": ["tova"]}]})");
  for (const auto& [flags, named] : std::map<std::string, std::string>{
           {"--lengths 5000", "4096"},
           {"--lengths 20", "too short"},
           {"--config two.json", "several grids"},
           {"--sweep --batch 4", "--batch"},
           {"--fit 2G --memory-limit 1G", "--fit"},
       }) {
    const std::string message = here.refuse(kBench + flags);
    CHECK(contains(message, named));
    CHECK(message.find("Timing") == std::string::npos);
  }
}

}  // namespace
}  // namespace kvstress::test
