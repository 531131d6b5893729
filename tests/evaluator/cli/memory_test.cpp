#include <fmt/core.h>

#include "common/text.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

Json sized(const Workspace& space, const std::string& flags) {
  const std::string text = space.succeed("memory --json " + flags);
  CHECK(Schema("memory").faults(text) == "");
  return parse_json(text, "output");
}

std::string example(const std::string& name) {
  return "--model " + std::filesystem::absolute("examples/memory/" + name).string();
}

}  // namespace

TEST_CASE("memory: the Scissorhands paper's caches, for batch 128 at 2,048 tokens in 16 bits") {
  const Workspace space;
  const std::string flags = " --batch 128 --lengths 2048 --kv f16 --fit 640G";
  const Json opt = sized(space, example("opt-175b") + flags);
  CHECK(opt["caches"][0]["cache_bytes"] == 1152 * kGiB);
  CHECK(opt["caches"][0]["largest_batch"] == 34);
  CHECK(opt["weight_bytes"].get<int64_t>() / kGiB == 325);
  CHECK(contains(space.succeed("memory " + example("opt-175b") + flags), "1152 GiB"));

  const Json llama = sized(space, example("llama-65b/config.json") + flags);
  CHECK(llama["model"] == "llama-65b");
  CHECK(llama["caches"][0]["cache_bytes"] == 640 * kGiB);
  CHECK(llama["caches"][0]["variants"]["gqa"]["cache_bytes"] == 80 * kGiB);
  CHECK(llama["caches"][0]["variants"]["mqa"]["cache_bytes"] == 10 * kGiB);
  // Matrices in 16 bits, and the norms in 32.
  const int64_t layer = int64_t{8192} * (4 * 8192 + 3 * 22016);
  const int64_t weights = 2 * (80 * layer + 2 * 32000 * 8192) + 4 * 161 * 8192;
  CHECK(llama["weight_bytes"] == weights);
  CHECK(llama["variants"]["mqa"]["weight_bytes"] ==
        weights - int64_t{2} * 80 * 2 * 8192 * (8192 - 128));

  // The paper prints 950, which does not follow from BLOOM's dimensions.
  CHECK(sized(space, example("bloom-176b") + flags)["caches"][0]["cache_bytes"] == 980 * kGiB);
}

TEST_CASE("memory: it equals what a run measures") {
  const Workspace space;
  const std::string cells =
      " --model tiny --budgets 47t,48t,100t --regimes streaming,after-question "
      "--policies full:kv=f16,full:kv=fp8_e4m3,full:kv=int8,full:kv=int4:kv-group=4,full:kv=kivi2,"
      "full:kv=int4:kv-from=answer,scissorhands:history=90,h2o:kv=bf16,snapkv:kv=int4,"
      "tova:positions=slots";
  space.succeed("run --tasks passkey --lengths 410 --samples 2 --out run" + cells);
  int compared = 0;
  std::map<int, Json> by_length;
  for (const SampleRecord& record : space.stored("run").records) {
    // The last token of a reply is never fed, and a single cut comes before the reply.
    const bool is_cut = record.cell.regime && record.cell.regime != Regime::kStreaming;
    const bool waits =
        record.cell.policy.ends_with("kivi2") || record.cell.policy.ends_with("answer");
    const int tokens = *record.prompt_tokens +
                       (is_cut || waits ? 0 : static_cast<int>(record.output_ids.size()) - 1);
    if (!by_length.contains(tokens)) {
      by_length[tokens] = sized(space, fmt::format("--lengths {}{}", tokens, cells));
    }
    for (const Json& cache : by_length[tokens]["caches"]) {
      if (cache["policy"] != record.cell.policy ||
          (record.cell.budget && (cache["budget"] != *record.cell.budget ||
                                  cache["regime"] != to_string(*record.cell.regime)))) {
        continue;
      }
      INFO(record.cell.name());
      CHECK(cache["sequence"]["peak_bytes"] == record.cache->peak_bytes);
      CHECK(cache["sequence"]["policy_bytes"] == record.cache->policy_bytes);
      ++compared;
    }
  }
  CHECK(compared == 2 * (7 + 4 * 3 * 2));
}

TEST_CASE("memory: before the question, it equals a run at the context's length") {
  const Workspace space;
  const std::string cells =
      " --model tiny --budgets 47t --regimes before-question --policies h2o,snapkv:kv=int4,knorm";
  space.succeed("run --tasks passkey --lengths 410 --samples 1 --out run" + cells);
  const StoredRun run = space.stored("run");
  REQUIRE(run.records.size() == 4);
  for (const SampleRecord& record : run.records) {
    if (record.cell.is_full()) continue;
    constexpr int kHeads = 2 * 2;
    const int64_t context = 47 + *record.evicted / kHeads;
    const Json sequence =
        sized(space, fmt::format("--model tiny --budgets 47t --regimes before-question "
                                 "--policies {} --lengths {}",
                                 record.cell.policy, context))["caches"][1]["sequence"];
    CHECK(sequence["peak_bytes"] == record.cache->peak_bytes);
    CHECK(sequence["policy_bytes"] == record.cache->policy_bytes);
  }
}

TEST_CASE("memory: a batch that fits a length fits every length on the way") {
  const Workspace space;
  std::vector<std::string> lengths;
  for (int length = 1; length <= 130; ++length) lengths.push_back(std::to_string(length));
  for (const std::string kv : {"kivi2:kv-residual=64", "kivi4:kv-residual=32", "int4"}) {
    const Json caches =
        sized(space, "--model tiny --kv " + kv + " --lengths " + join(lengths, ","))["caches"];
    int64_t most_held = 0;
    for (const Json& cache : caches) {
      most_held = std::max(most_held, cache["sequence"]["held_bytes"].get<int64_t>());
      INFO(kv, " at ", cache["length"].get<int>());
      CHECK(cache["cache_bytes"].get<int64_t>() >= most_held);
    }
  }
}

TEST_CASE("memory: a quantised cache holds what a run's answer held on average") {
  const Workspace space;
  space.succeed(
      "run --model tiny --tasks passkey --lengths 410 --samples 1 --out run --policies "
      "full:kv=kivi2,full:kv=kivi4:kv-residual=32,full:kv=int4:kv-from=answer,full:kv=int8");
  const StoredRun run = space.stored("run");
  REQUIRE(run.records.size() == 5);
  for (const SampleRecord& record : run.records) {
    std::vector<std::string> steps;
    steps.reserve(record.output_ids.size());
    for (size_t step = 0; step < record.output_ids.size(); ++step) {
      steps.push_back(std::to_string(*record.prompt_tokens + step));
    }
    const Json sizes = sized(space, fmt::format("--model tiny --policies {} --lengths {}",
                                                record.cell.policy, join(steps, ",")));
    double sum = 0;
    for (const Json& cache : sizes["caches"]) {
      if (cache["policy"] == record.cell.policy)
        sum += cache["sequence"]["held_bytes"].get<double>();
    }
    CHECK(sum / static_cast<double>(steps.size()) == record.cache->mean_bytes);
  }
}

TEST_CASE("memory: streaming holds one entry more than its budget, in whole pages") {
  const Workspace space;
  const Json caches = sized(space, "--model tiny --lengths 100 --budgets 47t,48t,100%")["caches"];
  constexpr int kEntry = 2 * 2 * 2 * 8 * 2;  // Keys and values, layers, heads, size, bf16.
  CHECK(caches[0]["sequence"]["held_bytes"] == 100 * kEntry);
  CHECK(caches[0]["cache_bytes"] == 112 * kEntry);
  CHECK(caches[1]["cache_bytes"] == 48 * kEntry);
  CHECK(caches[2]["sequence"]["held_bytes"] == 49 * kEntry);
  CHECK(caches[2]["cache_bytes"] == 64 * kEntry);
  CHECK(caches[3]["sequence"] == caches[0]["sequence"]);
}

TEST_CASE("memory: the largest batch fits, and the next does not") {
  const Workspace space;
  const std::string flags =
      "--model tiny --lengths 500 --policies snapkv --budgets 5x --regimes after-question --fit 3M";
  const int64_t largest = sized(space, flags)["caches"][1]["largest_batch"];
  const Json caches =
      sized(space, fmt::format("{} --batch {},{}", flags, largest, largest + 1))["caches"];
  CHECK(caches[1]["total_bytes"] <= 3 << 20);
  CHECK(caches[3]["total_bytes"] > 3 << 20);
  CHECK(sized(space, example("opt-175b"))["caches"][0]["largest_batch"] == 0);
}

TEST_CASE("memory: in streaming, every sequence of a batch holds its policy's state") {
  const Workspace space;
  const Json sizes =
      sized(space, "--model tiny --lengths 500 --policies scissorhands --budgets 5x --batch 3");
  const Json& cache = sizes["caches"][1];
  const int64_t state = cache["sequence"]["policy_bytes"];
  const int64_t entries = cache["sequence"]["peak_bytes"];
  REQUIRE(state > 0);
  CHECK(cache["total_bytes"] == sizes["weight_bytes"].get<int64_t>() + 3 * (entries + state));
}

TEST_CASE("memory: a config alone will do, and what is stored is shown again") {
  const Workspace space;
  space.write("only/config.json", space.read("tiny/config.json"));
  const std::string table = space.succeed(
      "memory --model only --lengths 64,8192 --kv f16,kivi2 --policies h2o,adakv --out kept");
  CHECK(contains(table, "beyond the model's positions"));
  CHECK(contains(table, "kivi2 combines with no budget"));
  CHECK(contains(table, "adakv does not apply in streaming"));
  for (const std::string& line : lines_of(table)) CHECK(line.size() <= 100);
  CHECK(space.succeed("report kept") == table);
  CHECK(contains(space.succeed("report kept --format html"), "<svg"));

  space.succeed("memory --model only --lengths 100 --out kept");
  const std::string both = space.succeed("report kept");
  CHECK(contains(both, "8192 tokens"));
  CHECK(contains(both, "100 tokens"));
}

TEST_CASE("memory: bad input is refused") {
  const Workspace space;
  space.write("other.json", R"({"model_type": "mamba"})");
  CHECK(contains(space.refuse("memory --model other.json"), "'mamba' is not supported"));
  CHECK(contains(space.refuse("memory --model tiny --kv int3"), "int4"));
  CHECK(contains(space.refuse("memory --model tiny --kv f16:sinks=4"), "--kv"));
  CHECK(contains(space.refuse("memory --model tiny --batch 0"), "--batch"));
  CHECK(contains(space.refuse("memory --model tiny --budgets 20"), "no unit"));
  CHECK(contains(space.refuse("memory --batch 1000000 --lengths 16000000 " + example("opt-175b")),
                 "4 EiB"));
}

}  // namespace kvstress::test
