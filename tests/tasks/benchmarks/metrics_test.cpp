// How the replies to RULER, LongBench and GSM8K are scored.
#include <sys/resource.h>

#include <set>

#include "common/rng.h"
#include "common/text.h"
#include "datasets/records.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/item_set.h"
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

TEST_CASE("the numbers of a list are no candidates, and a value that ends a sentence is one") {
  const auto matches = [](std::vector<std::string> answers, const char* reply) {
    return make_task("niah_multivalue")
               ->score_reply({.answers = std::move(answers)}, reply)
               .at(1)
               .value == 1;
  };
  for (const char* reply :
       {" 1. 4821 2. 7730", ":\n\n1. 7730\n2. 4821", "They are 1) 4821, 2) 7730",
        "(1) 4821 (2) 7730", "**1.** 4821\n**2.** 7730", "1. 4821\n1. 7730",
        " 4821. And 7730. Not 5."}) {
    CHECK_MESSAGE(matches({"4821", "7730"}, reply), std::string(reply));
  }
  for (const char* reply : {" 1. 5555 2. 4821 3. 7730", " 5555. 4821. 7730.", " 7. 4821 and 7730",
                            "One is 1. Then 4821 and 7730", "1.5, 4821, 7730"}) {
    CHECK_MESSAGE(!matches({"4821", "7730"}, reply), std::string(reply));
  }
  CHECK(matches({"4821"}, "\n1. 4821"));
  CHECK(matches({"1"}, " 1. Remember it."));
  CHECK_FALSE(matches({"7"}, " 1. Or else 7."));
  CHECK(matches({"2", "1"}, "1. 2\n2. 1"));
}

TEST_CASE("a letter is an answer only where the reply chooses it") {
  const auto kvpress = make_task("kvpress:file=unread.jsonl");
  // The letters for which the reply scores, which must be the same in a task of one's own.
  const auto chosen_by = [&](const char* reply) {
    std::string chosen;
    for (const std::string letter : {"A", "B", "C", "D", "I"}) {
      const double score = kvpress->score_reply({.answers = {letter}}, reply).at(0).value;
      CHECK(score_against({&letter, 1}, reply).at(1).value == score);
      if (score > 0) chosen += letter;
    }
    return chosen;
  };
  for (const char* reply :
       {"B", " b", "B.", "(B) cellar", "**B**", "The correct answer is (B)", "I think it is B.",
        "A is tempting, but the answer is B", "Not A. It must be B", "A good guess is B",
        "B\n\nQuestion: (A) x (C) y", "Answer: B, as C is wrong", "答案是B。", "\\boxed{B}"}) {
    CHECK_MESSAGE(chosen_by(reply) == "B", std::string(reply));
  }
  for (const char* reply : {"A", "A) attic", "The answer is A because it says so"}) {
    CHECK_MESSAGE(chosen_by(reply) == "A", std::string(reply));
  }
  for (const char* reply :
       {"", "I cannot tell, based on this text.", "A clear answer is not given.", "I'd pass", "N/A",
        "The answer is a matter of taste", "The answer is B or C", "A, B, C and D", "In the U.S.A.",
        "(A) attic\n(B) cellar\n(C) garage", "It could be B. Or perhaps it is D.", "D-day"}) {
    CHECK_MESSAGE(chosen_by(reply) == "", std::string(reply));
  }
  CHECK(kvpress->score_reply({.answers = {"A", "C"}}, "A and C").at(0).value == 1);
  CHECK(kvpress->score_reply({.answers = {"att"}}, "The Attic").at(0).value == 1);
}

using Words = std::vector<std::string>;

// For one sentence, from the whole table, as the `rouge` package has it.
double plain_rouge_l(const Words& reply, const Words& reference) {
  std::vector longest(reference.size() + 1, std::vector<int>(reply.size() + 1));
  for (size_t i = 1; i <= reference.size(); ++i) {
    for (size_t j = 1; j <= reply.size(); ++j) {
      longest[i][j] = reference[i - 1] == reply[j - 1]
                          ? longest[i - 1][j - 1] + 1
                          : std::max(longest[i - 1][j], longest[i][j - 1]);
    }
  }
  std::set<std::string> common;
  for (size_t i = reference.size(), j = reply.size(); i > 0 && j > 0;) {
    if (reference[i - 1] == reply[j - 1]) {
      common.insert(reference[--i]);
      --j;
    } else {
      --(longest[i - 1][j] > longest[i][j - 1] ? i : j);
    }
  }
  const auto share_of = [&](const Words& words) {
    return static_cast<double>(common.size()) /
           static_cast<double>(std::set(words.begin(), words.end()).size());
  };
  return 2 * share_of(reply) * share_of(reference) / (share_of(reply) + share_of(reference) + 1e-8);
}

Words draw_words(Rng& rng, size_t count, size_t vocabulary) {
  Words words(count);
  for (std::string& word : words) word = std::to_string(rng.below(vocabulary));
  return words;
}

TEST_CASE("rouge_l takes the same subsequence as the whole table gives") {
  Rng rng(9);
  for (int round = 0; round < 150; ++round) {
    const size_t vocabulary = 1 + rng.below(300);
    const Words reply = draw_words(rng, 1 + rng.below(300), vocabulary);
    const Words reference = draw_words(rng, 1 + rng.below(300), vocabulary);
    CHECK(rouge_l(join(reply, " "), join(reference, " ")) ==
          doctest::Approx(plain_rouge_l(reply, reference)).epsilon(1e-12));
  }
}

TEST_CASE("no metric over words takes memory by the square of the text") {
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  Rng rng(2);
  const std::string text = join(draw_words(rng, 20'000, 5000), " ");
  const auto before = peak_kib();
  for (const TextMetric metric : {rouge_l, word_f1, same_words}) {
    CHECK(metric(text, text) == doctest::Approx(1));
  }
  CHECK(peak_kib() - before < 100 << 10);  // The table alone would take 1.5 GiB.
}

}  // namespace
}  // namespace kvstress::test
