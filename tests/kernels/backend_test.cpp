// Every SIMD target that this machine has, against the plain loops, on sizes just off the tiles.
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "common/error.h"
#include "kernels/cpu/panel_matrix.h"
#include "kernels/formats/floats.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

MatrixSource random_matrix(int rows, int columns, NumberType type, Rng& rng) {
  auto bytes = std::make_shared<std::vector<std::byte>>(bytes_of(type) * rows * columns);
  for (size_t i = 0; i < bytes->size(); i += bytes_of(type)) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(2 * rng.fraction() - 1));
    // For f16, any bits with an exponent that gives less than 1, subnormal numbers included.
    const auto narrow =
        static_cast<uint16_t>(type == NumberType::kBf16 ? wide >> 16 : rng.next() & 0xBBFF);
    std::memcpy(&(*bytes)[i], type == NumberType::kF32 ? static_cast<const void*>(&wide) : &narrow,
                bytes_of(type));
  }
  return {rows, columns, type, [=](int first, int count, std::byte* out) {
            const size_t row_bytes = bytes_of(type) * columns;
            std::memcpy(out, bytes->data() + first * row_bytes, count * row_bytes);
          }};
}

// AMX's instructions, as Intel's manual describes them.
struct ModelTiles {
  struct Tile {
    int rows;
    uint32_t words[16][16];
  };
  static inline thread_local Tile tiles[8];

  static void configure(const std::array<int, 8>& rows) {
    for (int tile = 0; tile < 8; ++tile) tiles[tile] = {rows[tile]};
  }
  template <int kTile>
  static void zero() {
    tiles[kTile] = {tiles[kTile].rows};
  }
  template <int kTile>
  static void load(const void* from, ptrdiff_t stride) {
    for (int row = 0; row < tiles[kTile].rows; ++row)
      std::memcpy(tiles[kTile].words[row], static_cast<const char*>(from) + row * stride, 64);
  }
  template <int kTile>
  static void store(void* to, ptrdiff_t stride) {
    for (int row = 0; row < tiles[kTile].rows; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, tiles[kTile].words[row], 64);
  }
  template <int kSums, int kLeft, int kRight>
  static void add_products() {
    static_assert(kSums != kLeft && kSums != kRight && kLeft != kRight);
    if (tiles[kSums].rows != tiles[kLeft].rows || tiles[kRight].rows != 16)
      throw std::logic_error("the tiles' shapes do not agree");
    for (int i = 0; i < tiles[kSums].rows * 16; ++i) {
      auto sum = std::bit_cast<float>(tiles[kSums].words[i / 16][i % 16]);
      for (int input = 0; input < 32; ++input) {
        const int shift = input % 2 * 16;
        sum += widen_bf16(tiles[kLeft].words[i / 16][input / 2] >> shift) *
               widen_bf16(tiles[kRight].words[input / 2][i % 16] >> shift);
      }
      tiles[kSums].words[i / 16][i % 16] = std::bit_cast<uint32_t>(sum);
    }
  }
};

void check_bf16_products(const SimdKernels& simd, const Bf16Dots& dots) {
  ThreadPool threads(2);
  const auto reference = make_reference_backend();
  Rng rng(11);
  for (const int rows : {1, 5, 16, 17, 101}) {
    const int inputs = rng.between(1, 400);
    const int outputs = rng.between(1, 130);
    const int first = rng.between(0, inputs - 1);
    INFO(rows, " x ", inputs, " x ", outputs, ", from input ", first);
    const MatrixSource source = random_matrix(outputs, inputs, NumberType::kBf16, rng);
    const PanelMatrix matrix(source, simd, &dots, threads);
    const Linear weights{reference->pack(source), random_rows(*reference, 1, outputs, rng)};
    const Buffer x = random_rows(*reference, rows, inputs, rng);
    const Buffer rounded = reference->allocate(rows, inputs);
    for (int i = 0; i < rows * inputs; ++i)
      rounded[i / inputs][i % inputs] = rounded_to(FloatType::kBf16, x[i / inputs][i % inputs]);

    const Buffer expected = reference->allocate(rows, outputs);
    reference->linear_part(rounded.columns(0, (inputs - first + 1) / 2), *weights.matrix, first,
                           expected);
    reference->linear(rounded, weights, expected, Store::kAdd);
    const auto in_steps = [&](int step) {
      const Buffer out = reference->allocate(rows, outputs);
      for (int row = 0; row < rows; row += step) {
        const int count = std::min(step, rows - row);
        const Rows own = x.slice(row, count);
        matrix.multiply(own.columns(0, (inputs - first + 1) / 2), first, nullptr,
                        out.slice(row, count), Store::kOverwrite, threads);
        matrix.multiply(own, 0, weights.bias.data, out.slice(row, count), Store::kAdd, threads);
      }
      return reference->download(out);
    };
    CHECK(largest_error(in_steps(rows), reference->download(expected)) <= 5e-5);
    CHECK(in_steps(rows) == in_steps(1));

    matrix.read_row(outputs - 1, x[0], Store::kOverwrite);
    reference->embed(*weights.matrix, std::vector{outputs - 1}, rounded.first(1),
                     Store::kOverwrite);
    CHECK(reference->download(x.first(1)) == reference->download(rounded.first(1)));
    x[0][inputs - 1] = std::bit_cast<float>(~0U);  // A NaN that rounding would carry into a zero.
    CHECK(std::isnan(in_steps(rows)[0]));
  }
}

}  // namespace

TEST_CASE("bf16 products are the reference's of rounded inputs, with the same bits in any batch") {
  const SimdKernels& best = *supported_simd_kernels().front();
  // AMX's panels are those of AVX-512. Its model needs only their width.
  SimdKernels wide = best;
  wide.panel_width = kWidestPanel;
  check_bf16_products(
      wide, {"a model of AMX", std::bind_front(multiply_in_tiles<ModelTiles>, std::cref(wide))});
  if (const std::optional<Bf16Dots> dots = find_bf16_dots(best)) check_bf16_products(best, *dots);
}

TEST_CASE("matrix products and embeddings match the reference") {
  for (const NumberType type : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    for (const int rows : {1, 2, 5, 7, 101}) {
      INFO(std::string(name_of(type)), ", rows ", rows);
      check_against_reference(5e-5, [&](Backend& backend, Rng& rng) {
        const int inputs = rng.between(1, 300);
        const int outputs = rng.between(1, 200);
        Linear weights{backend.pack(random_matrix(outputs, inputs, type, rng))};
        const Buffer x = random_rows(backend, rows, inputs, rng);
        const Buffer out = random_rows(backend, rows, outputs, rng);
        std::vector<int> ids(rows);
        for (int& id : ids) id = rng.between(0, outputs - 1);
        backend.embed(*weights.matrix, ids, x, Store::kAdd);
        backend.linear_part(x.columns(0, inputs / 2 + 1), *weights.matrix, (inputs - 1) / 2, out);
        weights.bias = random_rows(backend, 1, outputs, rng);
        backend.linear(x, weights, out, Store::kAdd);
        return backend.download(out);
      });
    }
  }
}

TEST_CASE("a product's row has the same bits in any batch and on any number of threads") {
  for (const std::string& simd : simd_targets()) {
    std::vector<std::vector<float>> results;
    for (const int step : {203, 1, 4, 31}) {
      const auto backend = make_cpu_backend({.threads = 1 + step % 5, .simd = simd});
      Rng rng(7);
      const Linear weights{backend->pack(random_matrix(131, 167, NumberType::kBf16, rng))};
      const Buffer x = random_rows(*backend, 203, 167, rng);
      const Buffer out = backend->allocate(203, 131);
      for (int first = 0; first < x.count; first += step) {
        const int count = std::min(step, x.count - first);
        backend->linear(x.slice(first, count), weights, out.slice(first, count), Store::kOverwrite);
      }
      results.push_back(backend->download(out));
      CHECK(results.back() == results.front());
    }
  }
}

TEST_CASE("norms, activations and rotation match the reference") {
  for (const int size : {2, 18, 64, 130}) {
    INFO("size ", size);
    for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
      check_against_reference(2e-5, [&](Backend& backend, Rng& rng) {
        Norm norm{kind, 0.01F, random_rows(backend, 1, size, rng)};
        if (kind == NormKind::kLayer) norm.bias = random_rows(backend, 1, size, rng);
        const Buffer x = random_rows(backend, 3, 2 * size, rng);
        backend.normalize(x, norm, x);
        return backend.download(x);
      });
    }
    for (const Activation activation :
         {Activation::kSilu, Activation::kRelu, Activation::kGeluErf, Activation::kGeluTanh}) {
      for (const float scale : {4.0F, 200.0F}) {
        check_against_reference(2e-6, [&](Backend& backend, Rng& rng) {
          const Buffer x = random_rows(backend, 3, size, rng, scale);
          backend.activate(x, activation, /*gated=*/size == 18 && scale < 10);
          return backend.download(x);
        });
      }
    }
    check_against_reference(1e-6, [&](Backend& backend, Rng& rng) {
      RotaryTable table(std::vector<float>(std::max(1, size / 3), 0.37F));
      table.reserve(1000);
      const Buffer heads = random_rows(backend, 3, 2 * size, rng);
      backend.rotate(heads, size, table, std::vector{0, 1, 999}, 1.25F);
      return backend.download(heads);
    });
  }
}

TEST_CASE("predictions match the reference") {
  for (const int vocabulary : {3, 17, 2049}) {
    check_against_reference(1e-5, [&](Backend& backend, Rng& rng) {
      const Buffer logits = random_rows(backend, 4, vocabulary, rng, 20);
      const Buffer reference = random_rows(backend, 4, vocabulary, rng, 20);
      std::vector<float> results;
      for (const Prediction& prediction :
           backend.predict(logits, std::vector{0, 1, 2, 1}, std::vector{1}, reference)) {
        results.insert(results.end(), {static_cast<float>(prediction.token), prediction.logprob,
                                       prediction.target_logprob, prediction.divergence});
      }
      return results;
    });
  }
}

TEST_CASE("the lowest id wins a tie, barred ids never do, and bad logits are noticed") {
  for (const auto& backend : all_backends()) {
    const Buffer logits = backend->allocate(1, 37);
    const auto predict = [&](float last, const std::vector<int>& barred) {
      std::vector<float> values(37);
      values[5] = values[20] = 3;
      values[36] = last;
      backend->upload(values, logits);
      return backend->predict(logits, std::vector{0}, barred, logits)[0];
    };
    CHECK(predict(0, {}).token == 5);
    CHECK(predict(0, {}).logprob == doctest::Approx(3 - std::log(2 * std::exp(3) + 35)));
    CHECK(predict(0, {}).divergence == 0);
    CHECK(predict(0, {5}).token == 20);
    CHECK(predict(0, {}).finite);
    CHECK_FALSE(predict(std::nanf(""), {}).finite);
    CHECK_FALSE(predict(std::numeric_limits<float>::infinity(), {}).finite);
    CHECK_FALSE(predict(-std::numeric_limits<float>::infinity(), {}).finite);
  }
}

TEST_CASE("threads run each task once, and pass on its error") {
  const auto backend = make_cpu_backend({.threads = 5});
  for (int count = 0; count < 200; ++count) {
    std::vector<int> calls(count);
    backend->for_each(count, [&](int index) { ++calls[index]; });
    CHECK(calls == std::vector<int>(count, 1));
  }
  const auto fail_once = [](int index) {
    if (index == 63) throw Error("task {}", index);
  };
  CHECK(error_of([&] { backend->for_each(64, fail_once); }) == "task 63");
  CHECK(error_of([&] { backend->for_each(63, fail_once); }) == "(no error)");
}

TEST_CASE("an unknown SIMD target lists those that there are") {
  CHECK(contains(error_of([] { make_cpu_backend({.simd = "mmx"}); }), simd_targets().front()));
}

}  // namespace kvstress::test
