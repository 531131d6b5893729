// RULER's aggregation tasks, `cwe` and `fwe`: the answers are the words that occur most often.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "common/text.h"
#include "tasks/imports/worded_set.h"
#include "tasks/probe_layout.h"
#include "tasks/probe_values.h"
#include "tasks/ruler/generator.h"

namespace kvstress {
namespace {

// One sample's list, which grows with `count`.
struct GrowingList {
  RulerWording wording;
  std::string example;
  std::vector<std::string> answers;
  int least = 0;
  std::function<std::string(int count)> body;
};

using DrawList = std::function<GrowingList(const RulerFrame&, Rng)>;

class ListGenerator final : public RulerGenerator {
 public:
  ListGenerator(RulerFrame frame, DrawList draw)
      : frame_(std::move(frame)), draw_(std::move(draw)) {}

  int least_tokens(int /*index*/, Rng rng) const override {
    const GrowingList list = draw_(frame_, rng);
    return tokens_taken(sample_of_text(text(list, list.least), frame_.format));
  }
  Sample make(int /*index*/, Rng rng) const override {
    const GrowingList list = draw_(frame_, rng);
    const auto text_with = [&](int count) { return text(list, count); };
    return sample_of_text(text_with(count_fitting_items(frame_, list.least, text_with)),
                          frame_.format);
  }
  DataInfo data() const override { return {"generated words", WordPairs::lists_digest()}; }

 private:
  SampleText text(const GrowingList& list, int count) const {
    SampleText text = frame_.text(list.wording, list.example, list.body(count), list.answers);
    text.max_new_tokens =
        std::max(frame_.cap, new_tokens_for(list.answers, frame_.format.tokenizer()));
    return text;
  }

  RulerFrame frame_;
  DrawList draw_;
};

RulerDesign listing(const DrawList& draw) {
  return [=](const RulerFrame& frame, const TaskSetup& /*setup*/) {
    return std::make_unique<ListGenerator>(frame, draw);
  };
}

// Words `first` to `first + count` of a WordPairs, each `repeats` times.
struct WordRange {
  int first = 0;
  int count = 0;
  int repeats = 0;
};

std::vector<std::string> spell(const WordPairs& words, WordRange range) {
  std::vector<std::string> spelled;
  spelled.reserve(range.count);
  for (int i = 0; i < range.count; ++i) spelled.push_back(words[range.first + i]);
  return spelled;
}

std::string numbered_list(const WordPairs& words, WordRange common, WordRange rare, Rng rng) {
  std::vector<int> entries;
  for (const WordRange range : {common, rare}) {
    for (int i = 0; i < range.count; ++i)
      entries.insert(entries.end(), range.repeats, range.first + i);
  }
  rng.shuffle(entries);
  std::string list;
  for (size_t i = 0; i < entries.size(); ++i) {
    list += fmt::format("{}{}. {}", i == 0 ? "" : " ", i + 1, words[entries[i]]);
  }
  return list;
}

struct CommonWordShape {
  int common = 0;
  std::optional<int> repeats;
  std::optional<int> rare_repeats;
  bool example = true;
};

GrowingList draw_common_words(const CommonWordShape& shape, const RulerFrame& frame, Rng rng) {
  constexpr int kLongFrom = 4096;
  const bool is_long = frame.length >= kLongFrom;
  const int n = shape.common;
  const WordPairs words(rng.derive("words"));
  WordRange common{0, n, shape.repeats.value_or(is_long ? 30 : 6)};
  GrowingList list{
      .wording =
          RulerWording{"In this numbered list, a few words come up far more often than the rest.",
                       fmt::format("Which {} words come up most often?", n),
                       fmt::format("The {} most frequent words of the list are:", n)},
      .answers = spell(words, common),
      .least = n};
  if (shape.example) {
    // RULER lengthens the example with the list. A pair of words takes more tokens than one of
    // RULER's, so both would not fit at first.
    const bool is_long_example = frame.length >= 2 * kLongFrom;
    const WordRange shown{n, n, is_long_example ? 10 : 3};
    const WordRange others{2 * n, is_long_example ? 3 * n : n, is_long_example ? 3 : 1};
    list.example =
        frame.solved(list.wording, numbered_list(words, shown, others, rng.derive("example")),
                     spell(words, shown));
  }
  if (frame.absent) common.repeats = 0;
  const int rare_repeats = shape.rare_repeats.value_or(is_long ? 3 : 1);
  list.body = [=](int count) {
    return numbered_list(words, common, {5 * n, count, rare_repeats}, rng);
  };
  return list;
}

// Riemann's, by a short sum and Euler and Maclaurin's estimate of the rest.
double zeta(double alpha) {
  constexpr int kTerms = 100;
  double sum = 0;
  for (int k = 1; k < kTerms; ++k) sum += std::pow(k, -alpha);
  return sum + std::pow(kTerms, -alpha) * (kTerms / (alpha - 1) + 0.5 + alpha / (12 * kTerms));
}

// Rank k of `count` words occurs count / (k^alpha zeta(alpha)) times, rounded down.
GrowingList draw_frequent_words(double alpha, const RulerFrame& frame, Rng rng) {
  constexpr int kLeastWords = 32;
  constexpr int kAsked = 3;
  const size_t size = std::max(kLeastWords, (frame.length - frame.cap) / 50);
  std::vector<std::string> ranked = {"..."};
  std::unordered_set<std::string> seen;
  for (Rng letters = rng.derive("words"); ranked.size() < size;) {
    std::string word = ascii_lower(draw_letters(letters, 6));
    if (seen.insert(word).second) ranked.push_back(std::move(word));
  }
  const auto share = [alpha, sum = zeta(alpha)](size_t rank) {
    return std::pow(rank, -alpha) / sum;
  };
  const auto body = [=, absent = frame.absent](int count) {
    std::vector<std::string> entries;
    for (size_t rank = 1; rank <= ranked.size(); ++rank) {
      if (absent && rank > 1 && rank <= kAsked + 1) continue;
      entries.insert(entries.end(), static_cast<size_t>(count * share(rank)), ranked[rank - 1]);
    }
    Rng(rng).shuffle(entries);
    return join(entries, " ");
  };
  return {.wording = {"This text is made of code words and dots. Count how often each word occurs.",
                      "Leaving out the dots, which three code words occur most often?",
                      "The three most frequent code words are:"},
          .answers = {ranked.begin() + 1, ranked.begin() + 1 + kAsked},
          // From here on, the last answer occurs more often than the word after it.
          .least = static_cast<int>(1 / (share(kAsked + 1) - share(kAsked + 2))) + 1,
          .body = body};
}

}  // namespace

RulerDesign design_common_words(Options& options) {
  CommonWordShape shape;
  shape.common = options.integer("common", 10, 2, 100, "how many words are asked for");
  shape.repeats = options.optional_integer("repeats", "30, or 6 below length 4096", 2, 1000,
                                           "how often each of them occurs");
  shape.rare_repeats = options.optional_integer("rare_repeats", "3, or 1 below length 4096", 1, 999,
                                                "how often every other word occurs");
  shape.example = options.flag("example", true, "a solved example comes first");
  const int rare_at_most = shape.rare_repeats.value_or(3);
  if (shape.repeats.value_or(6) <= rare_at_most) {
    options.refuse("repeats must be above rare_repeats at every length; give both");
  }
  return listing(
      [=](const RulerFrame& frame, Rng rng) { return draw_common_words(shape, frame, rng); });
}

RulerDesign design_frequent_words(Options& options) {
  const double alpha =
      options.real("alpha", 2, 1.2, 4, "how fast counts fall with rank; less is harder");
  return listing(
      [=](const RulerFrame& frame, Rng rng) { return draw_frequent_words(alpha, frame, rng); });
}

}  // namespace kvstress
