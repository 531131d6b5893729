// Perplexity on running text.
#include <algorithm>
#include <set>

#include "common/error.h"
#include "tests/tasks/standard/loaded_task.h"

namespace kvstress::test {
namespace {

TaskSetup of_length(int length) {
  TaskSetup setup = plain_setup();
  setup.length = length;
  return setup;
}

TEST_CASE("perplexity scores each token of the text once") {
  const DataDir data(
      {{"docs.jsonl", "{\"body\": \"The first text.\"}\n{\"body\": \"And one more.\"}\n"},
       {"book.txt", "The first text.\r\n\r\nAnd one more.\r\n"}});
  const Tokenizer& tokenizer = plain_setup().format->tokenizer();
  const std::string records =
      "perplexity:column=body:file=" + (data.path() / "docs.jsonl").string();
  for (const std::string& spec :
       {records, "perplexity:file=" + (data.path() / "book.txt").string()}) {
    for (size_t length = 2; length < 12; ++length) {
      const LoadedTask prepared(spec, of_length(length));
      std::vector<int> scored;
      for (int item = 0; item < prepared.set->size(); ++item) {
        const Sample sample = prepared.of_item(item);
        const std::vector<int>& ids = sample.scripts.at(0).context();
        CHECK(ids[0] == tokenizer.conditioning_id());
        CHECK((ids.size() == length) == sample.warnings.empty());
        scored.insert(scored.end(), ids.begin() + 1, ids.end());
      }
      CHECK(scored == tokenizer.encode("The first text.\n\nAnd one more."));
    }
  }
  const LoadedTask apart(records + ":documents=apart", of_length(100));
  CHECK(apart.of_item(1).text.context == "And one more.");
  CHECK(LoadedTask(records + ":documents=apart", of_length(3)).of_item(1).warnings.size() == 1);
  CHECK(contains(refusal(records, of_length(2049)), "beyond the model's 2048 positions"));
  CHECK(contains(refusal(records, of_length(1)), "the least is 2"));
}

TEST_CASE("perplexity is reported by position and after the first eviction") {
  const DataDir data(Files{{"book.txt", "Some text."}});
  const LoadedTask prepared("perplexity:file=" + (data.path() / "book.txt").string(),
                            of_length(130));
  Response response;
  for (int position = 1; position < 130; ++position) {
    response.tokens.push_back(position < 100 ? TokenScore{-1, 0, true, false, -1}
                                             : TokenScore{-3, 0.5, position % 3 != 0, true, -2});
  }
  std::set<std::string> declared;
  for (const MetricDescription& metric : prepared.task->metrics()) declared.insert(metric.name);
  std::vector<std::string> scores;
  for (const Score& score : prepared.set->score(prepared.set->sample(0), {&response, 1})) {
    CHECK(declared.contains(score.metric));
    scores.push_back(fmt::format("{} {:.3g}/{:g}", score.metric, score.value, score.weight));
  }
  CHECK(join(scores, ", ") ==
        "perplexity -189/129, kl_divergence 15/129, top_token_agreement 0.922/129, "
        "perplexity@after_eviction -90/30, kl_divergence@after_eviction 15/30, "
        "top_token_agreement@after_eviction 0.667/30, full_perplexity@after_eviction -60/30, "
        "perplexity@0-63 -63/63, kl_divergence@0-63 0/63, top_token_agreement@0-63 1/63, "
        "perplexity@64-127 -120/64, kl_divergence@64-127 14/64, "
        "top_token_agreement@64-127 0.859/64, perplexity@128-255 -6/2, "
        "kl_divergence@128-255 1/2, top_token_agreement@128-255 0.5/2");
}

TEST_CASE("perplexity says when it read only the start of a text") {
  const DataDir data({{"big.txt", std::string(1 << 20, '\n') + "x\n"},
                      {"c4/c4-validation.00000-of-00008.json",
                       "{\"text\": \"" + std::string(1 << 20, '1') + "\"}\n{\"text\": \"x\"}\n"}});
  TaskSetup setup = of_length(64);
  setup.data_dir = data.path();
  const LoadedTask c4("perplexity:mebibytes=1:documents=apart", setup);
  CHECK(c4.set->data().items == 1);
  CHECK(contains(warnings_of(c4), "Only the first 1 MiB"));
  CHECK(c4.set->data().official_items == 364608);
  const std::string blank = "perplexity:mebibytes=1:file=" + (data.path() / "big.txt").string();
  CHECK(contains(refusal(blank, setup), "big.txt: there is no text"));
}

}  // namespace
}  // namespace kvstress::test
