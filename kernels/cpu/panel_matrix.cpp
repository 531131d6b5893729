#include "kernels/cpu/panel_matrix.h"

#include <cassert>
#include <cstring>

namespace kvstress {
namespace {

constexpr size_t kReadBytes = size_t{4} << 20;
// These rows of x stay in a core's own cache while the panels pass by.
constexpr int kProductRows = 16 * kRegisterRows;

}  // namespace

PanelMatrix::PanelMatrix(const MatrixSource& source, const SimdKernels& simd, const Bf16Dots* dots,
                         ThreadPool& threads)
    : simd_(simd), dots_(source.type == NumberType::kBf16 ? dots : nullptr) {
  outputs = source.rows;
  inputs = source.columns;
  type = source.type;
  bytes = static_cast<int64_t>(panel_bytes() * panels());
  memory_ = allocate_host_bytes(bytes);

  const size_t row_bytes = bytes_of(type) * inputs;
  const int step = std::clamp(static_cast<int>(kReadBytes / panel_bytes()), 1, panels());
  std::vector<std::byte> rows(row_bytes * simd_.panel_width * step);
  for (int first = 0; first < panels(); first += step) {
    const int first_row = first * simd_.panel_width;
    const int row_count = std::min(step * simd_.panel_width, outputs - first_row);
    source.read_rows(first_row, row_count, rows.data());
    std::fill(rows.data() + row_bytes * row_count, rows.data() + rows.size(), std::byte{0});
    threads.run(std::min(step, panels() - first), [&](int index) {
      const std::byte* own_rows = rows.data() + row_bytes * simd_.panel_width * index;
      if (type == NumberType::kF32) {
        fill_panel<uint32_t>(first + index, own_rows);
      } else {
        fill_panel<uint16_t>(first + index, own_rows);
      }
    });
  }
}

size_t PanelMatrix::panel_bytes() const {
  return bytes_of(type) * round_up(inputs, dots_ != nullptr ? kBf16Inputs : 1) * simd_.panel_width;
}

std::byte* PanelMatrix::panel(int index) const {
  return static_cast<std::byte*>(memory_.get()) + panel_bytes() * index;
}

// Two bf16 weights share a 32-bit lane. For a dot product they are of neighbouring inputs, and
// otherwise of two vectors of outputs.
size_t PanelMatrix::place_of_output(int output) const {
  const int column = output % simd_.panel_width;
  if (type != NumberType::kBf16) return column;
  if (dots_ != nullptr) return 2 * column;
  const int in_pair = column % (2 * simd_.lanes);
  return column - in_pair + 2 * (in_pair % simd_.lanes) + in_pair / simd_.lanes;
}

size_t PanelMatrix::place_of_input(size_t input) const {
  const size_t in_lane = dots_ != nullptr ? input % 2 : 0;
  return (input - in_lane) * simd_.panel_width + in_lane;
}

template <typename Bits>
void PanelMatrix::fill_panel(int index, const std::byte* rows) {
  constexpr int kStretch = 64;  // Of inputs, so that the transposition stays in the nearest cache.
  const size_t size = inputs;
  auto* packed = reinterpret_cast<Bits*>(panel(index));
  std::fill(packed + place_of_input(size - size % 2), packed + panel_bytes() / sizeof(Bits), 0);
  for (size_t first = 0; first < size; first += kStretch) {
    const size_t count = std::min<size_t>(kStretch, size - first);
    size_t places[kStretch];
    for (size_t i = 0; i < count; ++i) places[i] = place_of_input(first + i);
    for (int output = 0; output < simd_.panel_width; ++output) {
      Bits* column = packed + place_of_output(output);
      const std::byte* row = rows + sizeof(Bits) * (output * size + first);
      for (size_t i = 0; i < count; ++i)
        std::memcpy(column + places[i], row + sizeof(Bits) * i, sizeof(Bits));
    }
  }
}

void PanelMatrix::read_row(int output, float* out, Store store) const {
  const std::byte* weights = panel(output / simd_.panel_width);
  const size_t place = place_of_output(output);
  for (int i = 0; i < inputs; ++i) {
    const float weight = widen(type, weights, place + place_of_input(i));
    out[i] = store == Store::kAdd ? out[i] + weight : weight;
  }
}

Rows PanelMatrix::as_bf16_pairs(Rows x, int zeros_before, ThreadPool& threads) const {
  thread_local Scratch memory;
  const int pairs = round_up(zeros_before + x.width, kBf16Inputs) / 2;
  const Rows narrow = memory.rows(x.count, pairs);
  threads.run_in_steps(x.count, kBf16Rows, [&](int row) {
    auto* numbers = reinterpret_cast<uint16_t*>(narrow[row]);
    std::fill_n(numbers, zeros_before, 0);
    simd_.narrow_to_bf16(x[row], x.width, numbers + zeros_before);
    std::fill(numbers + zeros_before + x.width, numbers + 2 * pairs, 0);
  });
  return narrow;
}

void PanelMatrix::multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                           ThreadPool& threads) const {
  assert(first_input + x.width <= inputs && out.width == outputs && x.count == out.count);
  const int zeros_before = dots_ != nullptr ? first_input % kBf16Inputs : 0;
  if (dots_ != nullptr) x = as_bf16_pairs(x, zeros_before, threads);

  const int blocks = ceil_div(x.count, kProductRows);
  const int groups = ceil_div(x.count, kRegisterRows);
  threads.run(blocks * panels(), [&](int item) {
    const int block = item / panels();
    const int first_row = groups * block / blocks * kRegisterRows;
    const int rows = std::min(x.count, groups * (block + 1) / blocks * kRegisterRows) - first_row;
    const int index = item % panels();
    const int first = index * simd_.panel_width;
    const PanelProduct product{
        .x = x.slice(first_row, rows),
        .panel = panel(index) + bytes_of(type) * place_of_input(first_input - zeros_before),
        .type = type,
        .bias = bias != nullptr ? bias + first : nullptr,
        .out =
            out.slice(first_row, rows).columns(first, std::min(simd_.panel_width, outputs - first)),
        .store = store,
    };
    if (dots_ != nullptr) return dots_->multiply_panel(product);
    simd_.multiply_panel(product);
  });
}

}  // namespace kvstress
