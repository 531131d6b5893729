// How the replies to RULER, LongBench and GSM8K are scored.
#include "datasets/records.h"
#include "tests/tasks/benchmarks/loaded.h"

namespace kvstress::test {
namespace {

TEST_CASE("metrics equal the scorers of RULER, LongBench and lm-eval") {
  int cases = 0;
  for (const Record& line : read_records({fixture("benchmarks/metrics.jsonl")})) {
    INFO(line.place());
    SampleText text{.answers = line.texts("answers")};
    if (line.has("classes")) text.classes = line.texts("classes");
    const auto scores = make_task(line.text("task"))->score_reply(text, line.text("prediction"));
    const std::vector<Record> expected = line.items("scores");
    for (size_t i = 0; i < expected.size(); ++i) {
      CHECK(scores.at(i).value == doctest::Approx(expected[i].real()).epsilon(1e-12));
    }
    ++cases;
  }
  CHECK(cases > 700);
}

TEST_CASE("RULER's exact match takes the first candidates of the answers' form") {
  const auto scores = [](const char* task, std::vector<std::string> answers, const char* reply) {
    return values_of(make_task(task)->score_reply({.answers = std::move(answers)}, reply));
  };
  using Values = std::vector<double>;
  CHECK(scores("niah_multivalue", {"1234", "5678"}, " 5678 and 1234, 9") == Values{1, 1});
  CHECK(scores("niah_multivalue", {"1234", "5678"}, " 9, 5678 and 1234") == Values{1, 0});
  CHECK(scores("vt", {"ABCDE", "FGHIJ"}, " these: FGHIJ, ABCDE.") == Values{1, 1});
  CHECK(scores("vt", {"ABCDE", "FGHIJ"}, " ZZZZZ, ABCDE") == Values{0.5, 0});
  CHECK(scores("cwe", {"odd-fox", "shy-owl"}, " 1. shy-owl - 2. Odd-Fox") == Values{1, 1});
  CHECK(scores("cwe", {"fox", "owl"}, " fox") == Values{0.5});
  CHECK(scores("qa_1", {"Paris", "the capital"}, " Capital.\nQuestion") == Values{0, 1});
}

}  // namespace
}  // namespace kvstress::test
