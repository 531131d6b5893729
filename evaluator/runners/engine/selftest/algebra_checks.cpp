// The operations in which policies score, on parts of buffers and on sizes that suit no vector.
#include <fmt/core.h>

#include "engine/policies/matrix.h"
#include "evaluator/runners/engine/selftest/selftest.h"

namespace kvstress {
namespace {

// The numbers are so coarse that ties and zeros are common, and sums are exact.
std::vector<float> algebra_results(Backend& backend, Rng& rng, int runs, int width) {
  using enum Operation;
  constexpr int kRun = 3;
  const int count = runs * kRun;
  const auto random = [&](int rows, int columns) {
    return Matrix(backend, exact_rows(backend, rows, columns + 2, rng)).columns(1, columns);
  };
  std::vector<float> all;
  const auto note = [&](const Matrix& result) { append_values(all, result.download()); };

  const Matrix x = random(count, width);
  const Matrix others[] = {random(count, width), random(runs, width), random(1, count).as_column()};
  int turn = 0;
  for (const Operation operation :
       {kAdd, kSubtract, kMultiply, kDivide, kHigher, kLower, kHypot, kAbove})
    note(x.with(operation, others[turn++ % 3]));
  note(x.with(kDivide, Matrix::number(backend, 0)));
  for (const Operation operation : {kAdd, kHigher, kLower}) note(x.folded(operation, kRun));
  x.every(kRun, 1) -= Matrix::number(backend, 3);  // Rows with nothing above zero.
  for (const Reduction reduction :
       {Reduction::kSum, Reduction::kHighest, Reduction::kL1, Reduction::kL2})
    note(x.reduced(reduction));
  const Matrix products = x.times(others[0]);
  products.diagonal() *= random(1, 1);
  note(products);
  for (const double sum : backend.algebra().moment_sums(x.columns(0, (width + 9) / 10).rows()))
    all.push_back(static_cast<float>(sum));

  // The first token's queries see nothing.
  std::vector<float> held(width);
  for (float& position : held) position = static_cast<float>(rng.between(5, 6 + runs));
  const Matrix positions(backend, held);
  note(random(count, width).softmax({.scale = 60}));
  note(random(count, width).softmax({3, 2.5F, positions.rows(), 4, kRun, 2}));
  for (const TopRule rule : {TopRule{.limit = width / 5.0},
                             {.limit = width / 4.0, .by_sum = true},
                             {.limit = 2.0 * width, .by_sum = true, .floor = 0.5F}}) {
    note(random(kRun, width).mark_top(rule));
  }
  return all;
}

}  // namespace

std::vector<KernelCheck> algebra_checks(const SelftestOptions& options) {
  std::vector<std::pair<int, int>> shapes = {{3, 131}};
  if (!options.quick) shapes.insert(shapes.end(), {{1, 1}, {5, 259}});
  std::vector<KernelCheck> checks;
  checks.reserve(shapes.size());
  for (const std::pair<int, int>& shape : shapes) {
    checks.push_back({fmt::format("arithmetic of scores, {} wide", shape.second), 1e-5,
                      [=](Backend& backend, Rng& rng) {
                        return algebra_results(backend, rng, shape.first, shape.second);
                      }});
  }
  return checks;
}

}  // namespace kvstress
