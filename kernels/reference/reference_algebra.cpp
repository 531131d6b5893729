// Each operation as its formula reads, in double.
#include "kernels/reference/reference_algebra.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvstress {
namespace {

double result_of(Operation operation, double x, double y) {
  switch (operation) {
    case Operation::kAdd:
      return x + y;
    case Operation::kSubtract:
      return x - y;
    case Operation::kMultiply:
      return x * y;
    case Operation::kDivide:
      return y == 0 ? 0 : x / y;
    case Operation::kHigher:
      return std::max(x, y);
    case Operation::kLower:
      return std::min(x, y);
    case Operation::kHypot:
      return std::hypot(x, y);
    case Operation::kAbove:
      break;
  }
  return x > y ? 1 : 0;
}

class ReferenceAlgebra final : public Algebra {
 public:
  // So few that the tests' short prompts take several blocks.
  int rows_at_a_time(int /*width*/) const override { return 13; }

  void combine(Rows x, Operation operation, Rows y, Rows out) override {
    for (int row = 0; row < x.count; ++row) {
      const float* other = y[row / (x.count / y.count)];
      for (int i = 0; i < x.width; ++i)
        out[row][i] = static_cast<float>(result_of(operation, x[row][i], other[i % y.width]));
    }
  }

  void fold(Rows x, Operation operation, Rows out) override {
    for (int row = 0; row < out.count; ++row) {
      const int length = x.count / out.count;
      const Rows run = x.slice(row * length, length);
      for (int i = 0; i < x.width; ++i) {
        double result = run[0][i];
        for (int next = 1; next < length; ++next)
          result = result_of(operation, result, run[next][i]);
        out[row][i] = static_cast<float>(result);
      }
    }
  }

  void reduce(Rows x, Reduction reduction, Rows out) override {
    const Operation operation = reduction == Reduction::kHighest ? Operation::kHigher
                                : reduction == Reduction::kL2    ? Operation::kHypot
                                                                 : Operation::kAdd;
    for (int row = 0; row < x.count; ++row) {
      double result = reduction == Reduction::kHighest ? -INFINITY : 0;
      for (const float number : std::span(x[row], x.width)) {
        result =
            result_of(operation, result, reduction == Reduction::kL1 ? std::abs(number) : number);
      }
      out[0][row] = static_cast<float>(result);
    }
  }

  void softmax(Rows x, const SoftmaxRule& rule) override {
    for (int row = 0; row < x.count; ++row) {
      const int position = rule.first_position + row / rule.group;
      std::vector<double> weights(x.width, -INFINITY);
      double highest = std::numeric_limits<double>::lowest();
      for (int i = 0; i < x.width; ++i) {
        const int distance =
            rule.positions.count > 0 ? position - static_cast<int>(rule.positions[0][i]) : 0;
        if (distance < 0 || distance >= rule.window) continue;
        weights[i] = double{x[row][i]} * rule.scale;
        if (rule.soft_cap > 0) weights[i] = rule.soft_cap * std::tanh(weights[i] / rule.soft_cap);
        highest = std::max(highest, weights[i]);
      }
      double total = 0;
      for (double& weight : weights) total += weight = std::exp(weight - highest);
      for (int i = 0; i < x.width; ++i)
        x[row][i] = static_cast<float>(result_of(Operation::kDivide, weights[i], total));
    }
  }

  void mark_top(Rows x, const TopRule& rule) override {
    for (int row = 0; row < x.count; ++row) {
      std::vector<int> order(x.width);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, std::greater(), [&](int i) { return std::pair(x[row][i], i); });
      double reached = 0;
      for (const int i : order) {
        const bool is_taken = x[row][i] > rule.floor && reached < rule.limit;
        reached += rule.by_sum ? x[row][i] : 1;
        x[row][i] = is_taken ? 1 : 0;
      }
    }
  }

  std::vector<double> moment_sums(Rows x) override {
    std::vector<double> sums(moment_count(x.width));
    for (int row = 0; row < x.count; ++row) {
      auto product = sums.begin() + x.width;
      for (int i = 0; i < x.width; ++i) {
        sums[i] += x[row][i];
        for (int j = 0; j <= i; ++j) *product++ += double{x[row][i]} * x[row][j];
      }
    }
    return sums;
  }
};

}  // namespace

std::unique_ptr<Algebra> make_reference_algebra() { return std::make_unique<ReferenceAlgebra>(); }

}  // namespace kvstress
