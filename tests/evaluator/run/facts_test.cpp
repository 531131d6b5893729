#include "evaluator/runners/engine/metadata.h"

#include <set>

#include "tests/support/support.h"

namespace kvstress::test {
namespace {

TEST_CASE("policies draw anew for each seed and sample, and the same when asked again") {
  const PromptFormat format{Tokenizer(fixture("models/llama"))};
  FillerSource filler;
  std::set<uint64_t> draws;
  for (int repeat = 0; repeat < 2; ++repeat) {
    for (int seed = 0; seed < 4; ++seed) {
      const MetadataBuilder finder(format, filler, {}, seed);
      for (int index = 0; index < 5; ++index)
        draws.insert(finder.metadata_of(index, {}, {}).random_seed);
    }
  }
  CHECK(draws.size() == 4 * 5);
}

}  // namespace
}  // namespace kvstress::test
