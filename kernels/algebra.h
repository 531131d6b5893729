// Arithmetic on a back end's buffers, in which policies are written so that keys, values and
// attention stay where they are. Products are Backend::pack_rows() and linear_part().
//
// Rows may have any stride. On the CPU no result depends on the number of threads.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <vector>

#include "kernels/layer_cache.h"

namespace kvstress {

// Of two numbers. A division by zero gives 0, and kAbove gives 1 or 0.
enum class Operation { kAdd, kSubtract, kMultiply, kDivide, kHigher, kLower, kHypot, kAbove };

// Of a row.
enum class Reduction { kSum, kHighest, kL1, kL2 };

struct SoftmaxRule {
  float scale = 1;
  float soft_cap = 0;  // As in AttentionShape.
  // One row with each column's position, or none. Then row r is a query at first_position +
  // r / group, and gives 0 to what comes after it or lies behind its window.
  Rows positions;
  int first_position = 0;
  int group = 1;
  int window = INT_MAX;
};

// The fewest of a row's highest numbers that reach `limit`, by their sum or by their count. Of two
// equal ones the later column comes first.
struct TopRule {
  double limit = 1;
  bool by_sum = false;
  float floor = 0;  // Only numbers above it take part. It is not negative.
};

class Algebra {
 public:
  virtual ~Algebra() = default;

  // How many rows of this width to make at a time, where all of them would be too many.
  virtual int rows_at_a_time(int width) const = 0;

  // out = x op y, and `out` may be `x`. A y of one column stands for all columns. With fewer rows
  // than x, each stands for a run of x.count / y.count.
  virtual void combine(Rows x, Operation operation, Rows y, Rows out) = 0;
  // Each row of `out` is a run of x.count / out.count rows, combined by kAdd, kHigher or kLower.
  virtual void fold(Rows x, Operation operation, Rows out) = 0;
  // `out` is one row, with a number for each row of x.
  virtual void reduce(Rows x, Reduction reduction, Rows out) = 0;
  // These two work on each row, in place. Marks are 1 and 0.
  virtual void softmax(Rows x, const SoftmaxRule& rule) = 0;
  virtual void mark_top(Rows x, const TopRule& rule) = 0;
  // Of the rows, in double and on the host, as moments_of() takes them.
  virtual std::vector<double> moment_sums(Rows x) = 0;
};

constexpr int kLeastBlockRows = 64;
constexpr int kDeviceBlockFloats = 1 << 24;

constexpr int rows_in_block(int floats, int width) {
  return std::max(1, floats / kLeastBlockRows / std::max(1, width)) * kLeastBlockRows;
}

// The most that a built-in policy takes on a GPU to score a layer whose heads hold `entries`,
// beside the scores: a few copies of one head's keys or values, of a block, and of single rows.
inline int64_t scoring_scratch_bytes(const AttentionShape& shape, int entries) {
  const int64_t block_rows = std::max(kLeastBlockRows, shape.group());
  const int64_t block = std::max<int64_t>(kDeviceBlockFloats, block_rows * entries);
  const int64_t floats_an_entry = 4 * shape.head_dim + 16 + 2 * shape.group();
  return int64_t{sizeof(float)} * (3 * block + floats_an_entry * entries);
}

}  // namespace kvstress
