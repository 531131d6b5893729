// Number types: their rounding, their error bounds and their sizes.
#include "common/json.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {

// The golden file comes from scripts/golden/number_types.py.
TEST_CASE("f16, bf16 and both fp8 types round as PyTorch rounds") {
  const Json golden = read_json_file(fixture("kernels/number_types.json"));
  for (const KvType type : {KvType::kF16, KvType::kBf16, KvType::kFp8E4m3, KvType::kFp8E5m2}) {
    const KvFormat format{type};
    const Json& cases = golden.at(std::string(format.name()));
    REQUIRE(cases.size() > 300);
    for (const Json& one : cases) {
      const auto value = std::bit_cast<float>(one[0].get<uint32_t>());
      INFO(std::string(format.name()), " ", value);
      CHECK(narrow_float(format, value) == one[1].get<uint32_t>());
      CHECK(std::bit_cast<uint32_t>(widen_float(format, one[1])) == one[2].get<uint32_t>());
    }
  }
}

TEST_CASE("fp8 divides by its scale first") {
  std::vector<float> numbers = {1000, -8000, 0.5F};
  round_trip({.type = KvType::kFp8E4m3, .scale = 4}, numbers);
  CHECK(numbers == std::vector<float>{1024, -1792, 0.5F});
}

TEST_CASE("integer groups on paper") {
  // Step 1, so halves go to the even code. The short last group has a step of zero.
  std::vector<float> numbers = {-3, 12, -2.5F, -1.5F, 4.25F, 7, 7};
  round_trip({.type = KvType::kInt4, .group = 5}, numbers);
  CHECK(numbers == std::vector<float>{-3, 12, -3, -1, 4, 7, 7});
}

TEST_CASE("an integer type errs by at most half a step, and the rounding of its f16 scales") {
  Rng rng(1);
  for (int trial = 0; trial < 600; ++trial) {
    const KvFormat format{rng.pick(std::array{KvType::kInt8, KvType::kInt4, KvType::kKivi2}),
                          rng.between(1, 70)};
    const double spread = std::pow(10, rng.between(-4, 3));
    const double centre = spread * rng.between(-20, 20);
    std::vector<float> numbers(format.group);
    for (float& number : numbers) number = static_cast<float>(centre + spread * rng.fraction());
    std::vector<float> read = numbers;
    round_trip(format, read);
    const auto [low, high] = std::minmax_element(numbers.begin(), numbers.end());
    const double range = *high - *low;
    const double bound =
        range / ((1 << format.bits()) - 1) / 2 + (std::abs(*low) + range) / 2048 + 8e-6;
    for (size_t i = 0; i < read.size(); ++i) CHECK(std::abs(read[i] - numbers[i]) <= bound);
  }
}

TEST_CASE("no type hides a NaN or an infinity") {
  for (size_t index = 0; index < std::size(kKvTypes); ++index) {
    for (const float bad : {std::nanf(""), INFINITY, -INFINITY}) {
      std::vector<float> numbers = {1, bad, 2};
      round_trip({static_cast<KvType>(index), kKvTypes[index].default_group}, numbers);
      CHECK_FALSE(std::isfinite(numbers[1]));
    }
  }
}

TEST_CASE("bytes count scales and residuals") {
  CHECK(head_bytes({KvType::kF32}, 64, 1) == 512);
  CHECK(head_bytes({KvType::kBf16}, 128, 1) == 512);
  CHECK(head_bytes({KvType::kFp8E5m2}, 64, 1) == 128);
  CHECK(head_bytes({KvType::kInt8, 64}, 64, 1) == 136);
  CHECK(head_bytes({KvType::kInt4, 64}, 128, 1) == 144);
  CHECK(head_bytes({KvType::kInt4, 64}, 81, 1) == 2 * (41 + 8));
  // Of 300 entries, 44 keys and 128 values are f16; the rest take 40 or 24 bytes each.
  CHECK(head_bytes({KvType::kKivi4, 32, 128}, 64, 300) == (256 + 172) * 40 + (44 + 128) * 128);
  CHECK(head_bytes({KvType::kKivi2, 32, 128}, 64, 300) == (256 + 172) * 24 + (44 + 128) * 128);
}

}  // namespace kvstress::test
