// Every mixture of the task `needle` is a fair probe.
#include <fmt/core.h>

#include "common/text.h"
#include "tests/tasks/prepared.h"

namespace kvstress::test {
namespace {

std::string random_needle(Rng& rng) {
  const auto one_of = [&](const char* values) { return rng.pick(split(values, ',')); };
  std::string spec =
      "needle:value=" + one_of("words,number,uuid,name,code,words:size=3,code:size=2");
  spec += ":wording=" + one_of("bracketed,quoted,aside,record");
  spec += ":haystack=" + one_of("filler,noise,logs,json,code,table,ids");
  spec += ":ask=" + one_of("literal,paraphrase,indirect");
  spec += ":between=" + one_of("nothing,decoys,turns");
  spec += ":depth=" + one_of("random,0,0.5,1");
  if (rng.below(2) == 0)
    spec += ":distractors=3:likeness=" + one_of("others,lookalikes,twins,stale");
  return spec;
}

TEST_CASE("any needle holds its answer once, and with control=absent not at all") {
  Rng rng(3);
  for (int round = 0; round < 150; ++round) {
    const std::string spec = random_needle(rng);
    INFO(spec);
    const TaskSetup setup{.length = 1500, .seed = rng.next(), .samples = 1};
    const Prepared probe(spec, setup);
    const Sample sample = probe[0];
    const std::string& answer = sample.text.answers.at(0);
    const auto times_in = [&](const Sample& one) {
      return count_of(tiny_chat().tokenizer().decode(one.scripts[0].turns()[0].prompt()), answer);
    };
    CHECK(times_in(sample) == 1);
    CHECK(times_in(Prepared(spec + ":control=absent", setup)[0]) == 0);
    CHECK(sample.needles.size() == 1);
    CHECK(sample.warnings.empty());
    const auto score_of = [&](const std::string& reply) {
      return probe.task->score_reply(sample.text, reply).at(0).value;
    };
    CHECK(score_of(answer + "\". And") == 1);
    CHECK(score_of(" " + answer + "].") == 1);
    CHECK(score_of(answer + "7") == 0);
    CHECK(score_of(answer.substr(0, answer.size() - 1)) == 0);
    CHECK(score_of("") == 0);
    CHECK(score_of(answer + " \nThat is all") == 1);
    const bool is_text = !contains(spec, "=number") && !contains(spec, "=uuid");
    for (const char* more :
         {" fern].", " fern", ", fern].", "->fern(oak)\".", ". Fern\"}", ", oak, oak,", ", [oak]]"})
      CHECK(score_of(answer + more) == (is_text && !contains(spec, "=aside") ? 0 : 1));
    for (const char* after : {".", ".\"", ".\nIn]", "], or]"}) CHECK(score_of(answer + after) == 1);
    // An older password must come first, or the last one would not be the answer.
    if (spec.ends_with("stale"))
      CHECK(sample.text.context.rfind("new password") < sample.text.context.find(answer));
  }
}

}  // namespace
}  // namespace kvstress::test
