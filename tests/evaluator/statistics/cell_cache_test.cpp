#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

TEST_CASE("a cell's peaks are the largest of any sample's, wherever that sample stands") {
  constexpr int kSamples = 3;
  for (int largest = 0; largest < kSamples; ++largest) {
    const auto set_bytes = [&](SampleRecord& record) {
      record.cache->peak_bytes = record.sample == largest ? 700 : 200;
      record.cache->policy_bytes = record.sample == largest ? 50 : 10;
    };
    const StoredRun run = MadeUpRun::with_flips(kSamples, 0, 0).change("h2o", set_bytes).done();
    const CellCache cache = *run.report.find_cell(uuid_cell("h2o"))->cache;
    CHECK(cache.use.peak_bytes == 700);
    CHECK(cache.use.policy_bytes == 50);
    CHECK(cache.shown_bytes == 750);
    CHECK(cache.ratio_to_full == 0.75);
  }
}

}  // namespace
}  // namespace kvstress::test
