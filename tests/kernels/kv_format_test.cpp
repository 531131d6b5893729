// Number types: their rounding, their error bounds and their sizes.
#include <map>
#include <numeric>

#include "common/json.h"
#include "kernels/formats/block_format.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

std::vector<float> floats_in(const Json& hex) {
  const auto text = hex.get<std::string>();
  std::vector<float> numbers(text.size() / 8);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] =
        std::bit_cast<float>(static_cast<uint32_t>(std::stoul(text.substr(8 * i, 8), nullptr, 16)));
  return numbers;
}

// The keys and the values that a cache holds of these vectors, after a prompt of three.
std::array<std::vector<float>, 2> read_back(Backend& backend, const KvFormat& format,
                                            std::span<const float> vectors, int size) {
  const int count = static_cast<int>(vectors.size()) / size;
  const Buffer qkv = backend.allocate(count, 3 * size);
  for (int part = 0; part < 3; ++part) backend.upload(vectors, qkv.columns(part * size, size));
  auto cache = backend.make_cache({.query_heads = 1, .kv_heads = 1, .head_dim = size}, {});
  attend(backend, *cache, qkv.first(3), 3);
  cache = cache->fork({.kv = format});
  attend(backend, *cache, qkv.slice(3, count - 3), count);
  return {cache->entries_by_slot(0, EntryPart::kKeys),
          cache->entries_by_slot(0, EntryPart::kValues)};
}

// The vectors in which a number is off by more than that share of the largest.
int differing(std::span<const float> found, std::span<const float> expected, size_t size,
              float share) {
  REQUIRE(found.size() == expected.size());
  int count = 0;
  for (size_t first = 0; first < found.size(); first += size) {
    if (std::isnan(expected[first])) continue;  // The engine's own result is not defined.
    float largest = 0;
    for (const float number : expected.subspan(first, size))
      largest = std::max(largest, std::abs(number));
    count += int{
        !std::ranges::equal(found.subspan(first, size), expected.subspan(first, size),
                            [&](float a, float b) { return std::abs(a - b) <= share * largest; })};
  }
  return count;
}

int64_t bytes_of_head(const KvFormat& format, int head_dim, int entries = 1) {
  return format.in_layer({.head_dim = head_dim, .index = 5, .layers = 9})
      .head_bytes(entries, entries);
}

}  // namespace

// The golden file comes from scripts/golden/deployed_types.py.
TEST_CASE("deployed types read back as their engines' own quantisers have them") {
  const Json golden = read_json_file(fixture("kernels/deployed_types.json"));
  const int size = golden.at("size");
  const std::vector<float> vectors = floats_in(golden.at("vectors"));
  REQUIRE(golden.at("cases").size() == 17);
  for (const Json& one : golden.at("cases")) {
    const std::string type = one.at("type");
    KvFormat format = with_group(type, 32, 4);
    format.run_keys = kv_format_named(one.value("weights", "f32")).keys;
    if (!one.value("rotate", true)) format.rotate = Rotate::kOff;
    if (one.contains("scale")) format.scale = one.at("scale").get<float>();
    for (const auto& backend : all_backends()) {
      INFO(type, " on ", backend->simd());
      const auto [keys, values] = read_back(*backend, format, vectors, size);
      // TurboQuant's keys go through matrix products, whose order of sums is not defined.
      const bool has_products = one.contains("values");
      CHECK(differing(keys, floats_in(one.at("keys")), size, has_products ? 2e-6F : 0) == 0);
      CHECK(differing(values, floats_in(one.at(has_products ? "values" : "keys")), size, 0) == 0);
    }
  }
}

TEST_CASE("the rotation is Sylvester's matrix over the root of its size, on each run") {
  Rng rng(2);
  for (const int size : {2, 4, 64, 128}) {
    std::vector<float> vector(3 * size);
    for (float& number : vector) number = static_cast<float>(rng.fraction());
    std::vector<double> expected(vector.size());
    for (unsigned i = 0; i < vector.size(); ++i) {
      for (unsigned j = i & -size; j <= (i | (size - 1)); ++j)
        expected[i] +=
            vector[j] * (std::popcount(i & j & (size - 1)) % 2 == 0 ? 1 : -1) / std::sqrt(size);
    }
    Rotation{size}.rotate(vector.data(), 3 * size);
    CHECK(largest_error(vector, expected) < 1e-6);
  }
}

TEST_CASE("llama.cpp's blocks of keys follow the order of channels in a GGUF file") {
  const auto stored = [](std::string_view type, bool gguf_interleaves) {
    std::vector<float> key(32);
    std::iota(key.begin(), key.end(), 0.0F);
    const LayerFormat format =
        kv_format_named(type).in_layer({.head_dim = 32, .gguf_interleaves = gguf_interleaves});
    CHECK_FALSE(format.values.rotation);
    format.keys.rotation.rotate(key.data(), 32);
    return std::vector(key.begin(), key.begin() + 4);
  };
  CHECK(stored("q4_0", true) == std::vector<float>{0, 16, 1, 17});
  CHECK(stored("q4_0", false) == std::vector<float>{0, 1, 2, 3});
  CHECK(stored("nvfp4", true) == std::vector<float>{0, 1, 2, 3});
}

TEST_CASE("each type is rotated as its engine would, unless that is asked for or against") {
  const auto sizes = [](std::string_view type, int head_dim, Rotate rotate = Rotate::kAsItsEngine) {
    KvFormat format = kv_format_named(type);
    format.rotate = rotate;
    const LayerFormat layer = format.in_layer({head_dim});
    return std::vector{layer.keys.rotation.size, layer.values.rotation.size};
  };
  CHECK(sizes("q4_0", 64) == std::vector{64, 64});
  CHECK(sizes("q8_0", 256) == std::vector{256, 64});
  CHECK(sizes("q8_0", 192) == std::vector{64, 64});
  CHECK(sizes("q4_0", 96) == std::vector{1, 1});
  CHECK(sizes("q4_0", 96, Rotate::kOn) == std::vector{32, 32});
  CHECK(sizes("q4_0", 128, Rotate::kOff) == std::vector{1, 1});
  CHECK(sizes("int4_per_token_head", 80) == std::vector{16, 16});
  CHECK(sizes("turboquant_4bit_nc", 128) == std::vector{128, 1});
  CHECK(sizes("turboquant_k8v4", 128) == std::vector{1, 1});
  CHECK(sizes("int4", 128) == std::vector{1, 1});
  CHECK(sizes("int4", 128, Rotate::kOn) == std::vector{128, 128});
  const KvFormat mixed{.keys = kv_format_named("q8_0").keys,
                       .values = kv_format_named("f16").values};
  CHECK_FALSE(mixed.in_layer({64}).values.rotation);
}

TEST_CASE("a head size is refused where the type's engine cannot hold it") {
  const auto holds_heads = [](std::string_view type, int size) {
    return !kv_format_named(type).why_not(size);
  };
  CHECK(kv_format_named("q4_0").why_not(80) ==
        "q4_0 needs a head size that 32 divides, and this model's is 80");
  CHECK_THROWS(kv_format_named("q4_0").in_layer({80}));
  for (const auto& [type, good, bad] : {std::tuple{"iq4_nl", 96, 48},
                                        {"nvfp4", 80, 72},
                                        {"int4_per_token_head", 6, 7},
                                        {"turboquant_4bit_nc", 128, 96},
                                        {"turboquant_k8v4", 96, 7},
                                        {"quanto4", 128, 96}}) {
    CHECK(holds_heads(type, good));
    CHECK_FALSE(holds_heads(type, bad));
  }
}

TEST_CASE("skipped layers have the run's type, and TurboQuant skips two at either end") {
  const auto types = [](const KvFormat& format, int layers, bool in_hybrid = false) {
    std::string initials;
    for (int layer = 0; layer < layers; ++layer)
      initials += format.in_layer({64, layer, layers, layer == 3, in_hybrid}).values.type->name[0];
    return initials;
  };
  KvFormat format = kv_format_named("turboquant_3bit_nc", NumberType::kBf16);
  CHECK(types(format, 6) == "bbttbb");
  CHECK(types(format, 3) == "btb");
  CHECK(types(format, 4, /*in_hybrid=*/true) == "tttt");
  format.keys = format.values = kv_format_named("q4_0").keys;
  format.skipped = {.listed = 0b100, .last = 1};
  CHECK(types(format, 6) == "qqtqqb");
  format.run_keys = format.run_values = kv_format_named("int8").keys;
  format.skipped = {.sliding = true};
  CHECK(types(format, 6) == "qqqiqq");
}

TEST_CASE("only vLLM's names take a checkpoint's scales") {
  LayerTraits layer{.head_dim = 64, .stated_scales = {0.5F, 3}};
  CHECK(kv_format_named("fp8").in_layer(layer).keys.scale == 0.5F);
  CHECK(kv_format_named("nvfp4").in_layer(layer).values.scale == 3);
  layer.stated_scales[0] = 0;
  CHECK(kv_format_named("fp8_e4m3").in_layer(layer).values.scale == 1);
  CHECK_THROWS(kv_format_named("fp8").in_layer(layer));
}

// The golden file comes from scripts/golden/number_types.py.
TEST_CASE("f16, bf16 and both fp8 types round as PyTorch rounds") {
  const Json golden = read_json_file(fixture("kernels/number_types.json"));
  for (const std::string name : {"f16", "bf16", "fp8_e4m3", "fp8_e5m2"}) {
    const FloatType format = kv_format_named(name).keys->floats;
    const Json& cases = golden.at(name);
    REQUIRE(cases.size() > 300);
    for (const Json& one : cases) {
      const auto value = std::bit_cast<float>(one[0].get<uint32_t>());
      INFO(name, " ", value);
      CHECK(narrow_float(format, value) == one[1].get<uint32_t>());
      CHECK(std::bit_cast<uint32_t>(widen_float(format, one[1])) == one[2].get<uint32_t>());
    }
  }
}

TEST_CASE("fp8 divides by its scale first") {
  std::vector<float> numbers = {1000, -8000, 0.5F};
  round_trip(KvFormat{.keys = kv_format_named("fp8_e4m3").keys, .scale = 4}.in_layer({3}).keys,
             numbers);
  CHECK(numbers == std::vector<float>{1024, -1792, 0.5F});
}

TEST_CASE("integer groups on paper") {
  // Step 1, so halves go to the even code. The short last group has a step of zero.
  std::vector<float> numbers = {-3, 12, -2.5F, -1.5F, 4.25F, 7, 7};
  round_trip(with_group("int4", 5).in_layer({7}).keys, numbers);
  CHECK(numbers == std::vector<float>{-3, 12, -3, -1, 4, 7, 7});
}

TEST_CASE("an integer type errs by at most half a step, and the rounding of its f16 scales") {
  Rng rng(1);
  for (int trial = 0; trial < 600; ++trial) {
    const char* type = rng.pick(std::array{"int8", "int4", "kivi2"});
    const VectorFormat format = with_group(type, rng.between(1, 70)).in_layer({70}).values;
    const double spread = std::pow(10, rng.between(-4, 3));
    const double centre = spread * rng.between(-20, 20);
    std::vector<float> numbers(format.block);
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
  for (const KvType& type : kv_types()) {
    const LayerFormat format = kv_format_named(type.name).in_layer({64});
    for (const float bad : {std::nanf(""), INFINITY, -INFINITY}) {
      for (const VectorFormat& part : {format.keys, format.values}) {
        std::vector<float> numbers = {1, bad, 2};
        round_trip(part, numbers);
        CHECK_FALSE(std::isfinite(numbers[1]));
      }
    }
  }
}

TEST_CASE("bytes count scales and residuals") {
  // The deployed types' are those of ggml's blocks and of vLLM's pages.
  const std::map<std::string, int> at_128 = {{"f32", 1024},
                                             {"bf16", 512},
                                             {"fp8_e5m2", 256},
                                             {"int8", 272},
                                             {"int4", 144},
                                             {"q8_0", 272},
                                             {"q5_1", 192},
                                             {"q5_0", 176},
                                             {"q4_1", 160},
                                             {"q4_0", 144},
                                             {"iq4_nl", 144},
                                             {"fp8", 256},
                                             {"fp8_per_token_head", 264},
                                             {"int8_per_token_head", 264},
                                             {"int4_per_token_head", 136},
                                             {"nvfp4", 144},
                                             {"turboquant_k8v4", 196},
                                             {"turboquant_4bit_nc", 134},
                                             {"turboquant_k3v4_nc", 118},
                                             {"turboquant_3bit_nc", 102}};
  for (const auto& [type, bytes] : at_128)
    CHECK(bytes_of_head(kv_format_named(type), 128) == bytes);
  CHECK(bytes_of_head(kv_format_named("int4"), 81) == 2 * (41 + 8));
  // Of 300 entries, 44 keys and 128 values are f16; the rest take 40 or 24 bytes each.
  CHECK(bytes_of_head(kv_format_named("kivi4"), 64, 300) == (256 + 172) * 40 + (44 + 128) * 128);
  CHECK(bytes_of_head(kv_format_named("kivi2"), 64, 300) == (256 + 172) * 24 + (44 + 128) * 128);
  // It is sized with its residual full. After a prompt of 100, 72 of 300 entries are in it.
  LayerFormat quanto = kv_format_named("quanto4", NumberType::kBf16).in_layer({64});
  CHECK(quanto.head_bytes(300, 300) == 172 * 72 + 128 * 256);
  quanto.start = 100;
  CHECK(quanto.head_bytes(300, 300) == 228 * 72 + 72 * 256);
}

}  // namespace kvstress::test
