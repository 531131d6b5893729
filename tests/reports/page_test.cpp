// What the page is given to draw. tests/screens has it drawn, in a browser.
#include "common/json.h"
#include "common/lists.h"
#include "common/rng.h"
#include "common/text.h"
#include "reports/writers/html/failure_texts.h"
#include "reports/writers/writers.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

Json page_data(const MadeUpRun& made, const ReportOptions& options = {}) {
  const std::string page = write_html(std::vector{made.done()}, options);
  const size_t start = page.find('>', page.find("id=\"cell-data\"")) + 1;
  return parse_json(page.substr(start, page.find("</script>", start) - start), "the page");
}

std::vector<int> samples_listed(const Json& cell) {
  std::vector<int> samples;
  for (const Json& failure : cell["failures"]) samples.push_back(failure["sample"].get<int>());
  return samples;
}

TEST_CASE("a cell's largest losses are listed first, whichever way its metric points") {
  MadeUpRun shares;
  shares.add(uuid_cell("full"), {0, 1, 1, 1, 0}).add(uuid_cell("h2o"), {0, 0.5, 1, 0, 1});
  const Json cells = page_data(shares)["cells"];
  CHECK(samples_listed(cells[0]) == std::vector{0, 4});
  CHECK(samples_listed(cells[1]) == std::vector{3, 1, 0});

  MadeUpRun texts;
  texts.run.report.tasks[0].metrics = {{"perplexity", MetricKind::kPerplexity, false}};
  texts.add(uuid_cell("full"), {-2, -2, -2, -900}).add(uuid_cell("h2o"), {-3, -1, -4, -901});
  CHECK(samples_listed(page_data(texts)["cells"][1]) == std::vector{2, 0});
}

TEST_CASE("replies part between characters, in the repeat that lost") {
  MadeUpRun made = MadeUpRun::with_flips(1, 1, 0);
  const auto draw = [&](const char* policy, const char* second, double score) {
    made.change(policy, [&](SampleRecord& record) {
      record.repeats = {{.output = "same", .scores = {{"exact_match", 1}, {"contains", 1}}},
                        {.output = second, .scores = {{"exact_match", score}, {"contains", 1}}}};
    });
  };
  // The two differ only in their last byte.
  draw("full", "a\u4e2d", 1);
  draw("h2o", "a\u4e2e", 0);
  const Json failure = page_data(made)["cells"][1]["failures"][0];
  CHECK(dump_json(failure["replies"][0]["pieces"]) ==
        "[[\"plain\",\"a\"],[\"parted\",\"\u4e2d\"]]");
  CHECK(dump_json(failure["replies"][1]["pieces"]) ==
        "[[\"plain\",\"a\"],[\"parted\",\"\u4e2e\"]]");
  CHECK(contains(failure["heading"].get<std::string>(), "repeat 2 of 2"));
}

TEST_CASE("prompts are made once each and within a limit, and go with their samples") {
  MadeUpRun made = MadeUpRun::with_flips(5, 5, 0);
  made.add(uuid_cell("tova"), {1, 0, 0, 0, 0});
  for (SampleRecord& record : made.run.records) record.prompt_tokens = 1'000'000;
  size_t asked = 0;
  const auto find = [&](const StoredRun& /*run*/, std::span<const SampleRecord* const> records) {
    asked += records.size();
    return list_of(records, [](const SampleRecord* record) {
      return ShownPrompt{{{TextPiece::kPlain, std::to_string(record->sample)}}};
    });
  };
  const Json data = page_data(made, {.find_prompts = find});
  CHECK(asked == 3);
  for (const Json& cell : data["cells"]) {
    for (const Json& failure : cell["failures"]) {
      const Json& prompt = data["prompts"][failure["prompt"].get<size_t>()];
      const int sample = failure["sample"].get<int>();
      CHECK(contains(dump_json(prompt), sample < 3 ? '"' + std::to_string(sample) + '"' : "limit"));
    }
  }
}

TEST_CASE("a text that is too long keeps its ends, and counts what it loses") {
  Rng rng(5);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<TextPiece> pieces(rng.between(1, 5));
    for (TextPiece& piece : pieces) {
      for (int n = rng.between(1, 900); n > 0; --n)
        append_utf8(piece.text, rng.between(0x61, 0x62) << rng.between(0, 1) * 8);
    }
    const Json shown = pieces_json(pieces, 2000);
    size_t bytes = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto start = shown[i][1].get<std::string>();
      const bool is_cut = shown[i].size() > 2;
      const std::string end = is_cut ? shown[i][3].get<std::string>() : "";
      REQUIRE((pieces[i].text.starts_with(start) && pieces[i].text.ends_with(end)));
      REQUIRE(count_characters(start + end) + (is_cut ? shown[i][2].get<size_t>() : 0) ==
              count_characters(pieces[i].text));
      bytes += start.size() + end.size();
    }
    REQUIRE(bytes <= 2000);
  }
}

}  // namespace
}  // namespace kvstress::test
