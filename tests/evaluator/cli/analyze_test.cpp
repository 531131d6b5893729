// `analyze` as users run it.
#include "common/json.h"
#include "reports/escape.h"
#include "tests/evaluator/cli/program.h"
#include "tests/reports/schema_check.h"

namespace kvstress::test {
namespace {

const std::string kEverything =
    "analyze --model tiny --lengths 64 --samples 3 --weights trained,random --positions 20,-1 "
    "--heads mean,1 --policies h2o,full:kv=int8 --budgets 25%,100% "
    "--regimes streaming,before-question,after-question";

Json finding_of(const Workspace& work, const std::string& command) {
  return parse_json(work.succeed(command + " --json"), "output");
}

// No run of a few words comes twice.
std::string counting_text(int words) {
  std::string text;
  for (int word = 0; word < words; ++word) text += (word > 0 ? " é" : "é") + std::to_string(word);
  return text;
}

TEST_CASE("analyze: a stored variant that has no plot is refused, and not passed over") {
  const Workspace work;
  const Json finding = finding_of(work, "analyze --model tiny --lengths 32 --samples 2");
  for (const std::string field : {"threshold", "heads"}) {
    Json edited = finding;
    edited["results"][0]["persistence"][0][field] = "other";
    work.write("edited.json", edited.dump());
    CHECK(contains(work.refuse("report edited.json"), field + " is \"other\""));
  }
}

TEST_CASE("analyze: all analyses print, obey the schema, and are stored and repeated") {
  const Workspace work;
  const std::string table = work.succeed(kEverything + " --out study --name all");
  for (const char* part :
       {"Persistence by layer, threshold 1/i: tiny, random", "1/t, KV", "|MLP(x)|",
        "from position 63", "Error by position: h2o 25%, before-question", "nothing was compressed",
        "does not apply in after-question"}) {
    CHECK(contains(table, part));
  }
  for (const std::string& line : lines_of(table)) CHECK(display_width(line) <= kTerminalColumns);

  const std::string stored = work.read("study/findings/all.json");
  CHECK(Schema("analysis").faults(stored) == "");
  CHECK(contains(work.read("study/findings/all.svg"), "Divergence from full, by position"));
  CHECK(work.succeed("report study") == table);
  CHECK(contains(work.succeed("report study --format html"), "Attention from position 20"));
  CHECK(work.succeed("analyze --config study/findings/all.json --threads 3 --json") == stored);
}

TEST_CASE("analyze: a stored analysis may spell its ids as list_ids") {
  const Workspace work;
  work.write("old.json", R"({"kind": "analysis",
                             "config": {"models": ["tiny"], "lengths": [16], "list_ids": true}})");
  CHECK(finding_of(work, "analyze --config old.json")["results"][0].contains("passage_ids"));
}

TEST_CASE("analyze: a name with capitals stays readable, and apart from its lower case") {
  const Workspace work;
  const std::string command = "analyze --model tiny --lengths 16 --samples 1 --out study --name ";
  work.succeed(command + "GPT2");
  work.succeed(command + "gpt2");
  const auto files = work.snapshot("study/findings");
  CHECK(files.size() == 4);
  for (const auto& [name, bytes] : files) CHECK(contains(name, "gpt2"));
}

TEST_CASE("analyze: one passage has no intervals, and a lossless budget no error") {
  const Workspace work;
  const Json finding =
      finding_of(work, "analyze --model tiny --lengths 33 --samples 1 --budgets 100% --bin 1");
  CHECK(Schema("analysis").faults(finding.dump()) == "");
  const Json& result = finding["results"][0];
  CHECK(result["mlp"]["all_layers"]["cosine"]["low"].is_null());
  CHECK(result["errors"][0]["positions"].size() == 33);
  CHECK(result["errors"][0]["overall"]["kl_divergence"]["value"] == 0);
  CHECK(result["errors"][0]["overall"]["error"]["value"] == 0);
}

TEST_CASE("analyze: an analysis's flags turn it on, unless others are named") {
  const Workspace work;
  const std::string command = "analyze --model tiny --lengths 16 --samples 1 --regimes streaming";
  CHECK(finding_of(work, command)["results"][0].contains("errors"));
  CHECK(contains(work.run(command + " --analyses mlp").err, "no effect without error"));
}

TEST_CASE("analyze: checkpoints read the same passages and share one random control") {
  const Workspace work;
  for (const char* name : {"a/last", "b/last", "step3"}) {
    std::filesystem::create_directories(work.path(name).parent_path());
    work.copy_model(name);
  }
  work.write("study.json", R"({"models": ["a/last", "b/last", "step3"], "lengths": 32, "samples": 2,
                               "weights": ["trained", "random"]})");
  const Json results = finding_of(work, "analyze --config study.json")["results"];
  std::vector<std::string> labels;
  for (const Json& result : results) {
    labels.push_back(result["label"]);
    CHECK(result["passages_sha256"] == results[0]["passages_sha256"]);
  }
  CHECK(labels == std::vector<std::string>{"a/last", "b/last", "step3", "last, random"});
  CHECK(results[0]["mlp"] == results[2]["mlp"]);
  CHECK(results[0]["mlp"] != results[3]["mlp"]);
  CHECK(contains(work.succeed("analyze --config study.json --weights random,trained --format svg"),
                 "0: last, random"));

  std::filesystem::remove(work.path("step3/model.safetensors"));
  CHECK(finding_of(
            work,
            "analyze --config study.json --model step3 --weights random")["results"][0]["mlp"] ==
        results[3]["mlp"]);
}

TEST_CASE("analyze: passages are disjoint pieces of the text, whatever its size") {
  const Workspace work;
  for (const int words : {40, 300, 5000}) {
    INFO(words);
    work.write("text.txt", counting_text(words));
    const auto whole =
        parse_json(work.succeed("tokenize --model tiny", {counting_text(words)}), "ids")
            .get<std::vector<int>>();
    const std::string command =
        "analyze --model tiny --text text.txt --analyses mlp --ids --lengths 40";
    const auto starts = [&](const std::string& flags) {
      const Json passages = finding_of(work, command + flags)["results"][0]["passage_ids"];
      std::vector<ptrdiff_t> found;
      for (const std::vector<int> ids : passages) {
        REQUIRE(ids.size() == 40);
        const auto at = std::search(whole.begin(), whole.end(), ids.begin() + 1, ids.end());
        REQUIRE(at != whole.end());
        if (!found.empty()) CHECK(at - whole.begin() >= found.back() + 39);
        found.push_back(at - whole.begin());
      }
      return found;
    };
    CHECK(starts(" --samples 3").at(0) <= 1);
    CHECK(starts(" --samples 4").size() == 4);
    CHECK(starts(" --samples 4") != starts(" --samples 4 --seed 1"));
    CHECK(starts("").size() == std::min<size_t>(8, whole.size() / 39));
  }
}

TEST_CASE("analyze: bad input is refused with its cause") {
  const Workspace work;
  work.write("short.txt", "0123456789");
  work.write("typo.json", R"({"layer": 1})");
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"--text short.txt",
            "short.txt is too short: it has 10 tokens, and a passage of length 1024 needs"},
           {"--text short.txt --lengths 8 --samples 3", "3 passages of length 8 need"},
           {"--text missing.txt", "missing.txt"},
           {"--lengths 7", "--lengths"},
           {"--lengths 5000", "beyond the 4096 positions"},
           {"--lengths 64 --positions 64", "a passage has 64 positions"},
           {"--layers 2", "has 2 layers"},
           {"--heads -5", "has 4 heads"},
           {"--heads first", "all or mean"},

           {"--analyses cosine", "persistence"},
           {"--policies full", "no policy to hold against full"},
           {"--regimes after-question", "no question"},
           {"--revisions step1", "Hugging Face id"},
           {"--models tiny", "not both"},
           {"--memory-limit 10M", "--memory-limit"},
           // The memory is checked before the text is cut, or this would be called too short.
           {"--text short.txt --lengths 16777216 --beyond-window --samples 1 --memory-limit 1G",
            "does not fit in the memory limit"},
           {"--config typo.json", "did you mean layers"}}) {
    CHECK(contains(work.refuse("analyze --model tiny " + flags), message));
  }
}

TEST_CASE("analyze: too many cells or tokens over all lengths are refused before any is made") {
  const Workspace work;
  std::string lengths = "analyze --model tiny --lengths 8";
  std::string budgets = " --budgets 8t";
  for (int i = 9; i < 400; ++i) {
    lengths.append(",").append(std::to_string(i));
    budgets.append(",").append(std::to_string(i)).append("t");
  }
  CHECK(contains(work.refuse(lengths + budgets), "limit of 100000 cells"));
  CHECK(contains(work.refuse(lengths + " --samples 2000"), "100000000 tokens in all"));
}

TEST_CASE("analyze: a NaN in the weights is an error in every analysis") {
  const Workspace work;
  work.copy_model("broken");
  std::string weights = work.read("broken/model.safetensors");
  std::fill(weights.begin() + std::ssize(weights) / 2, weights.end(), '\xff');
  work.write("broken/model.safetensors", weights);
  for (const char* analysis : {"persistence", "mlp", "maps", "error"}) {
    const std::string message =
        work.refuse(std::string("analyze --model broken --lengths 32 --analyses ") + analysis);
    CHECK(contains(message, "NaN"));
    CHECK(contains(message, "broken, passage 1 of"));
  }
}

}  // namespace
}  // namespace kvstress::test
