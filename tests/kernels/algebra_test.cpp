// The operations in which policies score.
#include "kernels/algebra.h"

#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

using Numbers = std::vector<float>;

Buffer rows_of(Backend& backend, int count, const Numbers& numbers) {
  Buffer buffer = backend.allocate(count, static_cast<int>(numbers.size()) / count);
  backend.upload(numbers, buffer);
  return buffer;
}

Numbers every_operation(Backend& backend, Rng& rng, int width) {
  constexpr int kRuns = 47;
  constexpr int kRun = 3;
  Algebra& algebra = backend.algebra();
  const Buffer x = random_rows(backend, kRuns * kRun, width, rng, 4);
  const Buffer out = backend.allocate(x.count, width);
  const Buffer by_row = backend.allocate(1, x.count);
  Numbers all;
  for (int operation = 0; operation <= static_cast<int>(Operation::kAbove); ++operation) {
    for (const Buffer& y :
         {random_rows(backend, kRuns, width, rng), random_rows(backend, x.count, 1, rng)}) {
      algebra.combine(x, static_cast<Operation>(operation), y, out);
      append(all, backend.download(out));
    }
  }
  for (const Operation operation : {Operation::kAdd, Operation::kHigher, Operation::kLower}) {
    algebra.fold(x, operation, out.first(kRuns));
    append(all, backend.download(out.first(kRuns)));
  }
  for (int reduction = 0; reduction <= static_cast<int>(Reduction::kL2); ++reduction) {
    algebra.reduce(x, static_cast<Reduction>(reduction), by_row);
    append(all, backend.download(by_row));
  }
  const Buffer products = backend.allocate(x.count, kRuns);
  backend.linear_part(x, *backend.pack_rows(random_rows(backend, kRuns, width, rng)), 0, products);
  append(all, backend.download(products));
  for (const double sum : algebra.moment_sums(x)) all.push_back(static_cast<float>(sum));

  Numbers positions(width);
  for (float& position : positions) position = static_cast<float>(rng.between(2, kRuns));
  for (const float cap : {0.0F, 5.0F}) {
    const Buffer logits = random_rows(backend, x.count, width, rng);
    algebra.softmax(logits, {9, cap, rows_of(backend, 1, positions), 1, kRun, 20});
    append(all, backend.download(logits));
  }
  for (const bool by_sum : {false, true}) {
    const Buffer marks = random_rows(backend, x.count, width, rng);
    algebra.mark_top(marks, {width / 7.0, by_sum, 0.1F});
    append(all, backend.download(marks));
  }
  return all;
}

}  // namespace

TEST_CASE("the arithmetic of scores matches the reference") {
  for (const int width : {1, 7, 33, 131}) {
    INFO(width);
    check_against_reference(
        5e-5, [&](Backend& backend, Rng& rng) { return every_operation(backend, rng, width); });
  }
}

TEST_CASE("the arithmetic of scores has the same bits on any number of threads") {
  const auto with = [](int threads) {
    Rng rng(1);
    return every_operation(*make_cpu_backend({.threads = threads}), rng, 259);
  };
  CHECK(with(1) == with(3));
}

TEST_CASE("runs, masks, zeros and ties are as the interface says") {
  for (const auto& backend : all_backends()) {
    INFO(backend->simd());
    Algebra& algebra = backend->algebra();
    const Buffer x = rows_of(*backend, 4, {1, 2, 3, 4, 5, 6, 7, 8});
    algebra.combine(x, Operation::kDivide, rows_of(*backend, 2, {0, 2}), x);
    CHECK(backend->download(x) == Numbers{0, 0, 0, 0, 2.5F, 3, 3.5F, 4});

    const Buffer logits = rows_of(*backend, 4, Numbers(12, 7));
    algebra.softmax(
        logits, {.positions = rows_of(*backend, 1, {6, 4, 5}), .first_position = 3, .window = 2});
    CHECK(backend->download(logits) == Numbers{0, 0, 0, 0, 1, 0, 0, 0.5F, 0.5F, 0.5F, 0, 0.5F});

    const auto top = [&](const TopRule& rule) {
      const Buffer row = rows_of(*backend, 1, {2, 4, 0, 2, 1});
      algebra.mark_top(row, rule);
      return backend->download(row);
    };
    CHECK(top({.limit = 2}) == Numbers{0, 1, 0, 1, 0});
    CHECK(top({.limit = 5}) == Numbers{1, 1, 0, 1, 1});
    CHECK(top({.limit = 4, .by_sum = true}) == Numbers{0, 1, 0, 0, 0});
    CHECK(top({.limit = 6.5, .by_sum = true}) == Numbers{1, 1, 0, 1, 0});
    CHECK(top({.limit = 99, .by_sum = true, .floor = 1}) == Numbers{1, 1, 0, 1, 0});
  }
}

}  // namespace kvstress::test
