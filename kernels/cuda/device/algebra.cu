// The operations of Algebra, and entries as their input. None uses atomics, so a run repeats.
#include <bit>

#include "kernels/cuda/device/head.cuh"

namespace kvstress::cuda {
namespace {

__device__ float combined(Operation operation, float x, float y) {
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
      return fmaxf(x, y);
    case Operation::kLower:
      return fminf(x, y);
    case Operation::kHypot:
      return sqrtf(x * x + y * y);
    default:
      return x > y ? 1 : 0;
  }
}

__global__ void combine_kernel(Rows x, Operation operation, Rows y, Rows out) {
  const int i = this_column();
  if (i >= x.width) return;
  const float other = y[this_row() / (x.count / y.count)][y.width == 1 ? 0 : i];
  out[this_row()][i] = combined(operation, x[this_row()][i], other);
}

__global__ void fold_kernel(Rows x, Operation operation, Rows out) {
  const int i = this_column();
  if (i >= x.width) return;
  const int length = x.count / out.count;
  const Rows run = x.slice(this_row() * length, length);
  float result = run[0][i];
  for (int next = 1; next < length; ++next) result = combined(operation, result, run[next][i]);
  out[this_row()][i] = result;
}

// For kernels in which a warp takes a row.
dim3 grid_of_warps(int rows) { return {static_cast<unsigned>(ceil_div(rows, kWarps))}; }
__device__ int row_of_this_warp() { return this_row() * kWarps + this_warp(); }

__global__ void slots_kernel(HeadView head, EntryPart part, int first_slot, Rows to) {
  __shared__ float entries[kWarps][kMaxHeadDim];
  const int row = row_of_this_warp();
  if (row >= to.count) return;
  read_entry(head, part, first_slot + row, entries[this_warp()]);
  for (int i = this_lane(); i < to.width; i += kWarp) to[row][i] = entries[this_warp()][i];
}

__global__ void reduce_kernel(Rows x, Reduction reduction, Rows out) {
  const int row = row_of_this_warp();
  if (row >= x.count) return;
  float highest = -FLT_MAX;
  float sum = 0;
  for (int i = this_lane(); i < x.width; i += kWarp) {
    const float number = x[row][i];
    highest = fmaxf(highest, number);
    sum += reduction == Reduction::kL1   ? fabsf(number)
           : reduction == Reduction::kL2 ? number * number
                                         : number;
  }
  const float result = reduction == Reduction::kHighest ? reduce_lanes(highest, Highest())
                                                        : reduce_lanes(sum, Sum());
  if (this_lane() == 0) out[0][row] = reduction == Reduction::kL2 ? sqrtf(result) : result;
}

// A lane reads only what it wrote itself.
__global__ void softmax_kernel(Rows x, SoftmaxRule rule) {
  const int row = row_of_this_warp();
  if (row >= x.count) return;
  const int position = rule.first_position + row / rule.group;
  float* numbers = x[row];
  float highest = -FLT_MAX;
  for (int i = this_lane(); i < x.width; i += kWarp) {
    const int distance =
        rule.positions.count > 0 ? position - static_cast<int>(rule.positions[0][i]) : 0;
    float logit = numbers[i] * rule.scale;
    if (rule.soft_cap > 0) logit = rule.soft_cap * tanhf(logit / rule.soft_cap);
    numbers[i] = distance >= 0 && distance < rule.window ? logit : -INFINITY;
    highest = fmaxf(highest, numbers[i]);
  }
  highest = reduce_lanes(highest, Highest());
  float total = 0;
  for (int i = this_lane(); i < x.width; i += kWarp)
    total += numbers[i] = expf(numbers[i] - highest);
  total = reduce_lanes(total, Sum());
  for (int i = this_lane(); i < x.width; i += kWarp)
    numbers[i] = combined(Operation::kDivide, numbers[i], total);
}

constexpr int kDigitBits = 4;
constexpr int kDigits = 1 << kDigitBits;

// A block takes a row. A rank is a number's bits and then its column, and the lowest that is taken
// is found a digit at a time, from the top.
__global__ void top_kernel(Rows x, TopRule rule, int column_bits) {
  __shared__ double of_thread[kDigits][kThreads + 1];
  __shared__ double of_digit[kDigits];
  float* numbers = x[this_row()];
  const auto rank_of = [&](int i) {
    return uint64_t{std::bit_cast<uint32_t>(numbers[i])} << column_bits | static_cast<unsigned>(i);
  };
  uint64_t lowest = 0;
  double above = 0;
  for (int shift = 32 + column_bits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    for (auto& weights : of_thread) weights[this_thread()] = 0;
    for (int i = this_thread(); i < x.width; i += kThreads) {
      if (!(numbers[i] > rule.floor) || (rank_of(i) ^ lowest) >> shift >> kDigitBits != 0) continue;
      of_thread[(rank_of(i) >> shift) % kDigits][this_thread()] += rule.by_sum ? numbers[i] : 1;
    }
    __syncthreads();
    if (this_thread() < kDigits) {
      double sum = 0;
      for (int thread = 0; thread < kThreads; ++thread) sum += of_thread[this_thread()][thread];
      of_digit[this_thread()] = sum;
    }
    __syncthreads();
    int digit = kDigits - 1;
    for (; digit > 0 && above + of_digit[digit] < rule.limit; --digit) above += of_digit[digit];
    lowest |= static_cast<uint64_t>(digit) << shift;
  }
  for (int i = this_thread(); i < x.width; i += kThreads)
    numbers[i] = numbers[i] > rule.floor && rank_of(i) >= lowest ? 1 : 0;
}

}  // namespace

void read_slots(cudaStream_t stream, HeadView head, EntryPart part, int first_slot, Rows to) {
  launch(stream, grid_of_warps(to.count), slots_kernel, head, part, first_slot, to);
}

void combine_rows(cudaStream_t stream, Rows x, Operation operation, Rows y, Rows out) {
  launch(stream, grid_over(x.count, x.width), combine_kernel, x, operation, y, out);
}

void fold_rows(cudaStream_t stream, Rows x, Operation operation, Rows out) {
  launch(stream, grid_over(out.count, out.width), fold_kernel, x, operation, out);
}

void reduce_rows(cudaStream_t stream, Rows x, Reduction reduction, Rows out) {
  launch(stream, grid_of_warps(x.count), reduce_kernel, x, reduction, out);
}

void softmax_rows(cudaStream_t stream, Rows x, const SoftmaxRule& rule) {
  launch(stream, grid_of_warps(x.count), softmax_kernel, x, rule);
}

void mark_top_of_rows(cudaStream_t stream, Rows x, const TopRule& rule) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(x.width)));
  launch(stream, dim3(x.count), top_kernel, x, rule, round_up(bits, kDigitBits));
}

}  // namespace kvstress::cuda
