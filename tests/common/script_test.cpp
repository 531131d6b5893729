#include "common/script.h"
#include "common/rng.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

using Ids = std::vector<int>;

TEST_CASE("each turn of a conversation sees what its history says") {
  const std::vector<Ids> questions = {{3}, {4, 5}, {6}};
  const auto prompts = [&](History history) {
    const Script script = Script::conversation(history, {1, 2}, questions, 7);
    std::vector<Ids> all;
    for (const Turn& turn : script.turns()) all.push_back(turn.prompt());
    return all;
  };
  CHECK(prompts(History::kGold) ==
        std::vector<Ids>{{1, 2, 3}, {1, 2, 3, 4, 5}, {1, 2, 3, 4, 5, 6}});
  CHECK(prompts(History::kContextOnly) == std::vector<Ids>{{1, 2, 3}, {1, 2, 4, 5}, {1, 2, 6}});

  const Script gap = Script::conversation(History::kOwnText, {1, 2}, {questions.data(), 2}, 7, 30);
  CHECK(gap.turns()[1].follows_reply());
  CHECK(gap.turns()[1].cut_at(Regime::kBeforeQuestion) == 2);
  CHECK(gap.turns()[1].cut_at(Regime::kAfterQuestion) == 3);
  CHECK(gap.longest() == 2 + 1 + 30 + 2 + 7);
}

TEST_CASE("a script gives back the parts that it was made from") {
  Rng rng(1);
  const auto ids = [&](int least) {
    Ids drawn(rng.between(least, 4));
    for (int& id : drawn) id = rng.between(0, 9);
    return drawn;
  };
  for (int trial = 0; trial < 200; ++trial) {
    const Ids context = ids(0);
    const std::vector<Ids> questions = {ids(0), ids(1)};
    const auto history = static_cast<History>(rng.between(1, 3));
    const Script talk = Script::conversation(history, context, questions, 5, 2);
    CHECK(talk.kind() == RequestKind::kGenerate);
    CHECK(talk.context() == context);
    CHECK(talk.questions() == questions);
    CHECK(talk.history() == history);
    CHECK(talk.max_new_tokens() == 5);

    const std::vector<Choice> choices = {{ids(1), ids(1)}, {ids(1), ids(1)}};
    const Script quiz = Script::of_choices(choices);
    CHECK(quiz.kind() == RequestKind::kScore);
    CHECK(quiz.choices().at(1).context == choices[1].context);
    CHECK(quiz.choices().at(1).continuation == choices[1].continuation);
    CHECK(!quiz.has_cut(Regime::kAfterQuestion));
  }
}

}  // namespace
}  // namespace kvstress::test
