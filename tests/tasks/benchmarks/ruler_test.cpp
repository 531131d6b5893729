// RULER's generated tasks.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "tasks/imports/worded_set.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/ruler/generator.h"
#include "tasks/ruler/ruler_task.h"
#include "tests/tasks/benchmarks/loaded.h"

namespace kvstress::test {
namespace {

TEST_CASE("no hyphenated word is part of another") {
  const WordPairs words(Rng(1));
  std::set<std::string> all;
  std::set<std::string> firsts;
  std::set<std::string> lasts;
  for (size_t i = 0; i < 20'000; ++i) {
    const std::vector<std::string> parts = split(words[i], '-');
    all.insert(words[i]);
    firsts.insert(parts.front());
    lasts.insert(parts.back());
  }
  CHECK(all.size() == 20'000);
  int overlaps = 0;
  for (const auto& a : firsts)
    for (const auto& b : firsts) overlaps += a != b && a.ends_with(b);
  for (const auto& a : lasts)
    for (const auto& b : lasts) overlaps += a != b && a.starts_with(b);
  CHECK(overlaps == 0);
}

// The checks below solve each task from its text alone, as a perfect reader would.
std::set<std::string> read_needles(const SampleText& text) {
  std::set<std::string> found;
  const std::vector<std::string_view> words = split_at_spaces(text.context);
  std::map<std::string_view, size_t> told;
  for (size_t i = 2; i + 3 < words.size(); ++i) {
    if (words[i - 2] != "secret" || words[i] != "of" || words[i + 2] != "is") continue;
    ++told[words[i + 1]];
    const std::string_view value = words[i + 3].substr(0, words[i + 3].size() - 1);
    if (count_of(text.answer_prefix, words[i + 1]) > 0) found.emplace(value);
  }
  const auto is_unique = [&](const auto& key) { return key.second == 1 || told.size() == 1; };
  CHECK(std::all_of(told.begin(), told.end(), is_unique));
  return found;
}

std::set<std::string> follow_chain(const SampleText& text) {
  const auto is_digit = [](char32_t c) { return c >= '0' && c <= '9'; };
  std::set<std::string> holders = {std::string(runs_of(text.answer_prefix, is_digit).back()) + "."};
  std::set<std::string> found;
  const std::vector<std::string_view> words = split_at_spaces(text.context);
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    if (words[i] != "=" || !holders.contains(std::string(words[i + 1]))) continue;
    found.emplace(words[i - 1]);
    holders.insert(std::string(words[i - 1]) + ".");
  }
  return found;
}

// Of the context's last paragraph: the words that occur more often than the next after `count`.
std::set<std::string> most_frequent(const SampleText& text, size_t count) {
  const std::string_view context = trim(text.context);
  std::map<std::string_view, int> counts;
  for (const std::string_view word : split_at_spaces(context.substr(context.rfind('\n') + 1))) {
    if (!word.ends_with('.')) ++counts[word];
  }
  std::vector<int> sorted(count + 1);
  for (const auto& entry : counts) sorted.push_back(entry.second);
  std::sort(sorted.rbegin(), sorted.rend());
  std::set<std::string> found;
  for (const auto& entry : counts) {
    if (entry.second > sorted[count]) found.emplace(entry.first);
  }
  return found;
}

void check_solvable(RulerKind kind, const SampleText& text) {
  const std::set<std::string> answers(text.answers.begin(), text.answers.end());
  if (kind == RulerKind::kDocuments) {
    CHECK(contains(text.context, text.answers[0]));
    return;
  }
  CHECK(answers.size() == text.answers.size());
  CHECK((kind == RulerKind::kNeedles     ? read_needles(text)
         : kind == RulerKind::kVariables ? follow_chain(text)
                                         : most_frequent(text, answers.size())) == answers);
}

void check_places(const Sample& sample, const Tokenizer& tokenizer) {
  for (const NeedlePlace& needle : sample.needles) {
    const auto spelled = [&](Span span) {
      const std::span ids = sample.scripts[0].context();
      return tokenizer.decode(ids.subspan(span.begin, span.end - span.begin));
    };
    const std::string sentence =
        sample.text.context.substr(needle.bytes.begin, needle.bytes.end - needle.bytes.begin);
    CHECK(trim(spelled(needle.tokens)) == sentence);
    CHECK(ruler_recall(spelled(needle.answer_tokens), sample.text.answers) > 0);
  }
}

void check_task(std::string_view name, const PromptFormat& format, int length, Rng& rng) {
  const RulerKind kind = *ruler_kind_of(name);
  const bool has_depth = name != "cwe" && name != "fwe";
  std::string spec(name);
  if (has_depth) spec += ":depth=" + rng.pick(split("0,0.3,1,random,random", ','));
  const TaskSetup setup{.format = &format, .length = length, .seed = rng.next(), .samples = 2};
  INFO(spec, " at length ", length, ", seed ", setup.seed);
  const Loaded loaded(spec, setup);
  const Sample sample = loaded[1];
  const SampleText& text = sample.text;

  const int item = kind == RulerKind::kDocuments ? 130 : 70;
  CHECK(tokens_taken(sample) <= length);
  CHECK(tokens_taken(sample) >=
        length - std::max(length / 50,
                          sample.needles.empty() || kind == RulerKind::kDocuments ? item : 0));
  CHECK(sample.warnings.empty() == (kind != RulerKind::kDocuments));  // The fixture's repeat.
  CHECK(sample.needles.empty() != has_depth);
  check_solvable(kind, text);
  check_places(sample, format.tokenizer());
  CHECK(ruler_recall(text.question + text.answer_prefix, text.answers) == 0);
  const std::string reply = " " + join(text.answers, ", ");
  CHECK(format.tokenizer().encode(reply).size() < static_cast<size_t>(text.max_new_tokens));
  CHECK(text.max_new_tokens >= ruler_cap(kind));
  CHECK(values_of(loaded.task->score_reply(text, reply)) == std::vector<double>{1, 1});
  CHECK(sample_of_text(text, format).scripts[0].context() == sample.scripts[0].context());

  const Sample absent = Loaded(spec + ":control=absent", setup)[1];
  CHECK(absent.text.answers == text.answers);
  CHECK(absent.needles.empty());
  CHECK(ruler_recall(absent.text.context, text.answers) == 0);
  CHECK(tokens_taken(absent) <= length);
}

TEST_CASE("RULER's tasks are valid over seeds, lengths, depths, forms and tokenizers") {
  Rng rng(3);
  for (const char* folder : {"tokenizer/byte-level", "tokenizer/metaspace"}) {
    for (const ChatMode mode : {ChatMode::kAuto, ChatMode::kOff}) {
      const PromptFormat format = format_of(fixture(folder), mode);
      for (const std::string_view name : kRulerTasks) {
        for (int round = 0; round < 3; ++round)
          check_task(name, format, rng.between(2800, 4000), rng);
      }
    }
  }
}

TEST_CASE("RULER's tasks are valid with real tokenizers") {
  const auto data = real_data("model-files");
  if (!data) return;
  Rng rng(4);
  for (const char* folder : {"SmolLM2-135M-Instruct", "TinyLlama-1.1B-Chat-v1.0"}) {
    const PromptFormat format = format_of(*data / folder);
    for (const std::string_view name : kRulerTasks) {
      check_task(name, format, rng.between(1500, 4000), rng);
      check_task(name, format, 4096, rng);  // RULER's own first length.
      check_task(name, format, rng.between(5000, 9000), rng);
    }
  }
}

TEST_CASE("RULER's tasks stay valid at 128,000 tokens") {
  Rng rng(5);
  for (const char* name : {"niah_multikey_2", "cwe", "fwe"})
    check_task(name, tiny_chat(), 128'000, rng);
}

TEST_CASE("a length too short for a RULER task names the least, which works") {
  for (const std::string_view name : kRulerTasks) {
    INFO(name);
    const std::string message = load_error(name, {.length = 50, .samples = 3});
    REQUIRE(contains(message, "need at least"));
    const std::vector<std::string_view> words = split_at_spaces(message);
    const auto least = static_cast<int>(parse_integer(words[words.size() - 2]).value());
    const Loaded loaded(name, {.length = least, .samples = 3});
    for (int index = 0; index < 3; ++index) {
      CHECK(tokens_taken(loaded[index]) <= least);
      check_solvable(*ruler_kind_of(name), loaded[index].text);
    }
    CHECK(contains(load_error(name, {.length = least - 1, .samples = 3}), "too short"));
    CHECK(contains(load_error(name, {.window = 1999}), "beyond the model's 1999 positions"));
  }
}

TEST_CASE("RULER's keys set the depth and the difficulty") {
  for (const char* name : {"niah_multikey_2", "qa_1"}) {
    for (const double depth : {0.0, 0.5, 1.0}) {
      const Sample sample = Loaded(fmt::format("{}:depth={}", name, depth), {.length = 6000})[0];
      const double place = sample.needles.at(0).bytes.begin / (1.0 * sample.text.context.size());
      CHECK(std::abs(place - depth) < 0.06);
    }
  }
  const SampleText needles = Loaded("niah_single_1:keys=3:values=2:asked=2:digits=5")[0].text;
  CHECK(count_of(needles.context, "One secret number") == 6);
  CHECK(needles.answers.size() == 4);
  CHECK(needles.answers[0].size() == 5);
  const SampleText chains = Loaded("vt:hops=2:chains=3:example=off")[0].text;
  CHECK(count_of(chains.context, " = ") == 9);
  check_solvable(RulerKind::kVariables, chains);
  const SampleText words = Loaded("cwe:common=3:repeats=9:rare_repeats=2")[0].text;
  CHECK(count_of(words.context, words.answers.at(2)) == 9);
  check_solvable(RulerKind::kFrequentWords, Loaded("fwe:alpha=1.2")[0].text);
  CHECK(contains(load_error("cwe:repeats=4:rare_repeats=4"), "repeats must be above"));
  CHECK(contains(load_error("niah_single_3:digits=5"), "digits needs value=number"));
  CHECK(Loaded("vt:form=completion")[0].text.question.empty());
  CHECK(Loaded("vt", {.length = 3000})[1].text.answers == Loaded("vt:depth=1")[1].text.answers);
}

}  // namespace
}  // namespace kvstress::test
