// Policies and number types against other implementations. The golden files come from
// kvpress_parity.py, decoding_press.py, method_kinds.py and numpy_policies.py in scripts/golden.
#include <algorithm>
#include <cmath>

#include "common/json.h"
#include "engine/forward/cut_scores.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

constexpr double kLogprobTolerance = 1e-4;
constexpr double kScoreTolerance = 1e-4;  // As a share of the head's largest score.

std::vector<int> ids_in(const Json& object, const char* key) {
  return object.value(key, std::vector<int>());
}

std::vector<Span> spans_in(const Json& object, const char* key) {
  std::vector<Span> spans;
  for (const Json& span : object.value(key, Json::array())) spans.push_back({span[0], span[1]});
  return spans;
}

SampleMetadata metadata_of(const Json& metadata, int vocabulary) {
  TokenizerMetadata tokenizer{.is_special = std::vector<bool>(vocabulary),
                              .filler_counts = ids_in(metadata, "filler_counts"),
                              .repeat_request = ids_in(metadata, "repeat_request"),
                              .resume_request = ids_in(metadata, "resume_request"),
                              .chat_closing = ids_in(metadata, "chat_closing"),
                              .newline = ids_in(metadata, "newline"),
                              .calibration = ids_in(metadata, "calibration")};
  for (const int id : ids_in(metadata, "special_ids")) tokenizer.is_special[id] = true;
  return {.opening_tokens = metadata.value("opening_tokens", 0),
          .needles = spans_in(metadata, "needles"),
          .answers = spans_in(metadata, "answers"),
          .tokenizer = std::make_shared<TokenizerMetadata>(tokenizer)};
}

// Null stands for an entry that stays whatever it scores, or that a sliding window has dropped.
double score_error(const std::vector<float>& found, const Json& expected) {
  REQUIRE(found.size() == expected.size());
  double largest = 1e-30;
  double error = 0;
  for (size_t position = 0; position < found.size(); ++position) {
    if (std::isnan(found[position])) return INFINITY;
    if (expected[position].is_null() != std::isinf(found[position])) return INFINITY;
    if (expected[position].is_null()) continue;
    const double score = expected[position];
    largest = std::max(largest, std::abs(score));
    error = std::max(error, std::abs(score - found[position]));
  }
  return error / largest;
}

void check_cell(Engine& engine, Prompt prompt, const Json& expected) {
  const std::string policy = expected["policy"];
  const std::string budget = expected.value("budget", "100%");
  const std::string regime = expected.value("regime", "before-question");
  INFO(engine.backend().device(), " ", prompt.name, " ", policy, " ", budget, " ", regime);
  const auto logprobs = expected["logprobs"].get<std::vector<double>>();
  prompt.script.steps.back().max_tokens = static_cast<int>(logprobs.size());
  const Compression compression = cell(policy, budget, parse_regime(regime));
  const Outcome outcome = run_cells(engine, {compression}, prompt).at(0);

  if (expected.contains("kept")) CHECK(Json(outcome.kept).dump() == expected["kept"].dump());
  if (expected.contains("evicted")) {
    CHECK(outcome.evicted == expected["evicted"].get<int64_t>());
    CHECK(outcome.evicted_by_ties == expected["evicted_by_ties"].get<int64_t>());
  }
  CHECK(Json(outcome.output_ids).dump() == expected["output_ids"].dump());
  const double tolerance = kLogprobTolerance + expected.value("allowance", 0.0);
  for (size_t i = 0; i < logprobs.size(); ++i) {
    CHECK(std::abs(outcome.logprobs.at(i) - logprobs[i]) <= tolerance);
  }

  if (!expected.contains("scores")) return;
  const std::vector<int>& context = prompt.script.context();
  const std::vector<int> tokens =
      compression.regime == Regime::kAfterQuestion ? prompt.script.turns()[0].prompt() : context;
  const std::vector<HostScores> scores =
      cut_scores(engine, *compression.policy, *outcome.budget_entries, tokens, prompt.metadata,
                 static_cast<int>(tokens.size() - context.size()));
  for (size_t layer = 0; layer < scores.size(); ++layer) {
    for (size_t head = 0; head < scores[layer].size(); ++head) {
      CHECK(score_error(scores[layer][head], expected["scores"].at(layer).at(head)) <=
            kScoreTolerance);
    }
  }
}

void check_golden(const std::string& file) {
  const Json golden = read_json_file(fixture(file));
  REQUIRE_FALSE(golden["cases"].empty());
  for (const Json& example : golden["cases"]) {
    const std::string model = example["model"];
    const ModelConfig config = load_model_config(fixture("models") / model);
    const ModelWeights weights = open_model_weights(fixture("models") / model, config);
    Engine reference(config, weights, make_reference_backend());
    Engine cpu(config, weights, make_cpu_backend({.threads = 1}));
    const Prompt prompt{.name = model,
                        .script = Script::generation(ids_in(example, "context_ids"),
                                                     ids_in(example, "question_ids"), 0),
                        .metadata = metadata_of(example["facts"], config.vocab_size)};
    for (const Json& expected : example["cells"]) {
      check_cell(reference, prompt, expected);
      check_cell(cpu, prompt, expected);
    }
  }
}

}  // namespace

TEST_CASE("policies score and keep as kvpress does, and then say the same") {
  check_golden("policies/kvpress.json");
}

TEST_CASE("decoding keeps what kvpress's DecodingPress keeps on the same schedule") {
  check_golden("policies/decoding_press.json");
}

TEST_CASE("the recent scorers equal kvpress, or references written from their authors' code") {
  check_golden("policies/recent.json");
}

TEST_CASE("quest, cam, think and merging say what other implementations do") {
  check_golden("policies/kinds.json");
}

TEST_CASE("the other policies and the number types equal their definitions in NumPy") {
  check_golden("policies/numpy.json");
}

TEST_CASE("random scores are uniform, never change, and differ by seed, layer and head") {
  constexpr int kTokens = 600;
  Engine engine = tiny_engine(tiny_config(2), {.threads = 1});
  const std::vector<int> tokens = random_prompt(kTokens, 0, 0, 0).script.context();
  const auto scores_of = [&](const char* policy, int count, uint64_t seed) {
    return cut_scores(engine, Policy(policy), 1, std::span(tokens).first(count),
                      tiny_metadata(seed));
  };
  const std::vector<HostScores> scores = scores_of("random", kTokens, 1);
  const std::vector<float>& first = scores[0][0];
  for (std::vector<float> head : {first, scores[0][1], scores[1][0], scores[1][1]}) {
    std::sort(head.begin(), head.end());
    double distance = 0;
    for (int rank = 0; rank < kTokens; ++rank) {
      distance = std::max(distance, std::abs(head[rank] - (rank + 0.5) / kTokens));
    }
    CHECK(distance < 1.95 / std::sqrt(kTokens));  // Kolmogorov's bound at p = 0.001.
  }
  // Independent scores agree on which is higher half of the time, give or take 4 deviations.
  for (const std::vector<float>& other :
       {scores[0][1], scores[1][0], scores_of("random", kTokens, 2)[0][0]}) {
    int agreements = 0;
    for (int i = 0; i < kTokens; ++i) agreements += int{(first[i] > 0.5F) == (other[i] > 0.5F)};
    CHECK(std::abs(agreements - kTokens / 2) < 2 * std::sqrt(kTokens));
  }
  CHECK(scores_of("random", 9, 1)[0][0] == std::vector(first.begin(), first.begin() + 9));
  const std::vector<HostScores> shared = scores_of("random:shared=on", 9, 1);
  CHECK(shared == std::vector(2, HostScores(2, shared[0][0])));
}

}  // namespace kvstress::test
