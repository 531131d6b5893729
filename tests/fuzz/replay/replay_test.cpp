// Keeps the harnesses in working order, and the faults that they found fixed.
#include "common/files.h"
#include "common/json.h"
#include "reports/findings/finding.h"
#include "tests/fuzz/harnesses.h"
#include "tests/fuzz/json_mutation.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

TEST_CASE("an input unpacks to the files that were packed, inside one folder") {
  const Files files = {{"a.json", "{}\n"}, {"empty", ""}, {"raw", std::string("\0\n--\xFF", 5)}};
  CHECK(unpack(pack(files)) == files);
  CHECK(unpack(pack({{"../a", "x"}, {"/a", "x"}, {"..", "x"}})).empty());
}

TEST_CASE("every harness accepts its seeds") {
  for (const auto& entry : kHarnesses) {
    const std::vector<Files> seeds = entry.second->seeds();
    CHECK(!seeds.empty());
    for (const Files& seed : seeds) {
      INFO(std::string(entry.first), pack(seed).substr(0, 300));
      CHECK(entry.second->run(seed));
    }
  }
}

TEST_CASE("seeds that are cut or changed keep the harnesses' properties") {
  const auto cut_in_half = [](std::string& bytes) { bytes.resize(bytes.size() / 2); };
  for (const auto& entry : kHarnesses) {
    const std::vector<Files> seeds = entry.second->seeds();
    Rng rng(0);
    int refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      Files files = seeds[rng.below(seeds.size())];
      std::string& content = std::next(files.begin(), rng.below(files.size()))->second;
      if (!mutate_json(content, rng, {}, cut_in_half)) cut_in_half(content);
      INFO(std::string(entry.first), pack(files).substr(0, 2000));
      CHECK_NOTHROW(refused += entry.second->run(files) ? 0 : 1);
    }
    CHECK(refused > 0);
  }
}

// Each field in turn, so that every reader throws at every point of an initialiser.
TEST_CASE("a finding that lacks any one field is refused or drawn") {
  for (const auto& file : read_folder(test::fixture("findings"))) {
    const Json whole = parse_json(file.second, file.first);
    int refused = 0;
    for (const auto& member : whole.items()) {
      Json part = whole;
      part.erase(member.key());
      refused += accepts([&] { draw_finding({file.first, dump_json(part)}); }) ? 0 : 1;
    }
    CHECK(refused > 2);
  }
}

TEST_CASE("inputs that once found a fault keep the harnesses' properties") {
  int replayed = 0;
  for (const auto& entry : kHarnesses) {
    const auto folder = std::filesystem::path("tests/fuzz/faults") / entry.first;
    if (!std::filesystem::exists(folder)) continue;
    for (const auto& input : read_folder(folder)) {
      INFO((folder / input.first).string());
      CHECK_NOTHROW(entry.second->run(unpack(input.second)));
      ++replayed;
    }
  }
  CHECK(replayed > 0);
}

}  // namespace
}  // namespace kvstress::fuzz
