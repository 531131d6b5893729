// Requests and scores against lm-eval's. scripts/golden/standard_tasks.py made the digests.
#include <algorithm>
#include <map>
#include <numeric>

#include "common/digest.h"
#include "common/error.h"
#include "common/text.h"
#include "common/unicode.h"
#include "datasets/records.h"
#include "tasks/standard/python_text.h"
#include "tests/tasks/standard/loaded_task.h"

namespace kvstress::test {
namespace {

std::string listed(const std::vector<int>& ids) {
  std::string text;
  for (const int id : ids) text.append(text.empty() ? "" : ",").append(std::to_string(id));
  return text;
}

std::string digest_of(const SampleSet& set) {
  Digest digest;
  for (int i = 0; i < set.size(); ++i) {
    const Sample sample = set.sample(i);
    std::vector<Response> responses;
    for (const Script& request : sample.scripts) {
      Response& response = responses.emplace_back();
      for (const Choice& choice : request.choices()) {
        digest.add(listed(choice.context) + "|" + listed(choice.continuation) + "\n");
        const int made_up = std::accumulate(choice.continuation.begin(), choice.continuation.end(),
                                            choice.context.back()) %
                            23;
        response.choices.push_back({-1.0 - made_up, made_up % 2 == 0});
      }
    }
    std::vector<Score> scores = set.score(sample, responses);
    std::sort(scores.begin(), scores.end(),
              [](const Score& a, const Score& b) { return a.metric < b.metric; });
    for (const Score& score : scores) {
      digest.add(fmt::format("{} {} {:.0f}/{:.0f}\n", *sample.item, score.metric, score.value,
                             score.weight));
    }
  }
  return digest.finish();
}

void check_golden(bool real, const std::filesystem::path& data_dir,
                  const std::filesystem::path& tokenizers) {
  std::map<std::string, PromptFormat> formats;
  int checked = 0;
  for (const Record& golden : read_records({fixture("standard/lm_eval.jsonl")})) {
    if (golden.flag("real") != real) continue;
    const std::filesystem::path folder = tokenizers / golden.text("tokenizer");
    if (!formats.contains(folder)) formats.try_emplace(folder, Tokenizer(folder), folder);
    const LoadedTask prepared(golden.text("task"), {.format = &formats.at(folder),
                                                    .chat_forced = golden.flag("chat"),
                                                    .window = int(golden.integer("window")),
                                                    .data_dir = data_dir,
                                                    .fewshot = golden.integer("fewshot"),
                                                    .samples = golden.integer("samples")});
    INFO(golden.place());
    CHECK(digest_of(*prepared.set) == golden.text("sha256"));
    ++checked;
  }
  CHECK(checked >= 40);
}

TEST_CASE("awkward records give lm-eval's token ids and scores") {
  check_golden(false, fixture("standard/data"), fixture("tokenizer").parent_path());
}

TEST_CASE("the real splits give lm-eval's token ids and scores") {
  if (const auto piqa = real_data("piqa")) {
    check_golden(true, piqa->parent_path(), piqa->parent_path());
  }
}

TEST_CASE("of the real splits only HellaSwag's is partial") {
  const auto piqa = real_data("piqa");
  if (!piqa) return;
  const std::vector<std::string> specs = {"zero-shot", "wikitext"};
  for (const std::string& spec : expand_suites(specs)) {
    const LoadedTask prepared(spec, plain_setup(piqa->parent_path()));
    INFO(spec);
    const DataInfo data = prepared.set->data();
    CHECK((data.items == data.official_items) == (spec != "hellaswag"));
  }
}

TEST_CASE("text operations follow Python's") {
  CHECK(count_characters("é語😀") == 3);
  CHECK(python::strip("\u00a0\x1f a\u200b\u2003\n") == "a\u200b");
  CHECK(python::strip(" \n").empty());
  CHECK(python::count_pieces_between_spaces(" a \n b ") == 4);
  CHECK(python::replace("a   b", "  ", " ") == "a  b");
  CHECK(capitalized("the USA's Émile") == "The usa's émile");
  CHECK(capitalized("ßX") == "Ssx");
  CHECK(capitalized("ﬁn") == "Fin");
  CHECK(capitalized("ǆ") == "ǅ");
  CHECK(capitalized("ŉ") == "ʼN");
  CHECK(capitalized("ᾲ") == "\u1FBA\u0345");
  CHECK(to_lower("İ") == "i\u0307");
  CHECK(to_lower("ΟΔΟΣ. Σ ΑΣ'Α") == "οδος. σ ασ'α");
}

}  // namespace
}  // namespace kvstress::test
