#include "kernels/cpu/cpu_algebra.h"

#include <algorithm>
#include <bit>

namespace kvstress {

template <typename Task>
void CpuAlgebra::for_each(int count, int64_t floats_each, const Task& task) {
  constexpr int64_t kWorthAThread = 1 << 14;
  threads_.run_in_steps(count, static_cast<int>(kWorthAThread / (floats_each + 1) + 1), task);
}

// A block stays in a core's own cache from one operation to the next.
int CpuAlgebra::rows_at_a_time(int width) const { return rows_in_block(1 << 17, width); }

void CpuAlgebra::combine(Rows x, Operation operation, Rows y, Rows out) {
  const int run = x.count / y.count;
  for_each(x.count, x.width, [&](int row) {
    simd_.combine_row(x[row], operation, std::span(y[row / run], y.width),
                      std::span(out[row], x.width));
  });
}

void CpuAlgebra::fold(Rows x, Operation operation, Rows out) {
  const int length = x.count / out.count;
  for_each(out.count, int64_t{length} * x.width, [&](int row) {
    const Rows run = x.slice(row * length, length);
    std::copy_n(run[0], x.width, out[row]);
    for (int next = 1; next < length; ++next) {
      simd_.combine_row(out[row], operation, std::span(run[next], x.width),
                        std::span(out[row], x.width));
    }
  });
}

void CpuAlgebra::reduce(Rows x, Reduction reduction, Rows out) {
  for_each(x.count, x.width,
           [&](int row) { out[0][row] = simd_.reduce_row(std::span(x[row], x.width), reduction); });
}

void CpuAlgebra::softmax(Rows x, const SoftmaxRule& rule) {
  for_each(x.count, x.width, [&](int row) {
    simd_.softmax_row(std::span(x[row], x.width), rule, rule.first_position + row / rule.group);
  });
}

// Each round halves the ranks that are in doubt, so no row is sorted.
void CpuAlgebra::mark_top(Rows x, const TopRule& rule) {
  for_each(x.count, x.width, [&](int row) {
    // The bits of positive floats order as the floats do.
    thread_local std::vector<uint64_t> ranks;
    ranks.resize(x.width);
    auto end = ranks.begin();
    for (int i = 0; i < x.width; ++i) {
      *end = uint64_t{std::bit_cast<uint32_t>(x[row][i])} << 32 | static_cast<uint32_t>(i);
      end += int{x[row][i] > rule.floor};
    }
    auto taken = ranks.begin();
    for (double reached = 0; taken < end;) {
      const auto middle = taken + (end - taken) / 2;
      std::nth_element(taken, middle, end, std::greater());
      const auto weight = [&](uint64_t rank) {
        return rule.by_sum ? x[row][static_cast<uint32_t>(rank)] : 1;
      };
      double above = reached;
      for (const uint64_t rank : std::span(taken, middle)) above += weight(rank);
      if (above >= rule.limit) {
        end = middle;
      } else {
        reached = above + weight(*middle);
        taken = middle + 1;
      }
    }
    std::fill_n(x[row], x.width, 0.0F);
    for (const uint64_t rank : std::span(ranks.begin(), taken))
      x[row][static_cast<uint32_t>(rank)] = 1;
  });
}

std::vector<double> CpuAlgebra::moment_sums(Rows x) {
  MomentSums moments(x.width);
  for (int row = 0; row < x.count; ++row) moments.add(std::span(x[row], x.width));
  return moments.sums();
}

}  // namespace kvstress
