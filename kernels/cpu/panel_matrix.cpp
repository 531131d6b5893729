#include "kernels/cpu/panel_matrix.h"

#include <cassert>
#include <cstring>

#include "kernels/host/host_backend.h"

namespace kvstress {
namespace {

constexpr size_t kReadBytes = size_t{4} << 20;
// These rows of x stay in a core's own cache while the panels pass by.
constexpr int kProductRows = 16 * kRegisterRows;

}  // namespace

PanelMatrix::PanelMatrix(const MatrixSource& source, const SimdKernels& simd, ThreadPool& threads)
    : simd_(simd) {
  outputs = source.rows;
  inputs = source.columns;
  type = source.type;
  bytes = static_cast<int64_t>(panel_bytes() * panels());
  memory_ = allocate_host_bytes(bytes);

  const int step = std::clamp(static_cast<int>(kReadBytes / panel_bytes()), 1, panels());
  std::vector<std::byte> rows(panel_bytes() * step);
  for (int first = 0; first < panels(); first += step) {
    const int first_row = first * simd_.panel_width;
    const int row_count = std::min(step * simd_.panel_width, outputs - first_row);
    source.read_rows(first_row, row_count, rows.data());
    std::fill(rows.data() + bytes_of(type) * inputs * row_count, rows.data() + rows.size(),
              std::byte{0});
    threads.run(std::min(step, panels() - first), [&](int index) {
      const std::byte* own_rows = rows.data() + panel_bytes() * index;
      if (type == NumberType::kF32) {
        fill_panel<uint32_t>(first + index, own_rows);
      } else {
        fill_panel<uint16_t>(first + index, own_rows);
      }
    });
  }
}

std::byte* PanelMatrix::panel(int index) const {
  return static_cast<std::byte*>(memory_.get()) + panel_bytes() * index;
}

// bf16 interleaves two vectors of outputs, one in the low halves of the lanes and one in the high.
int PanelMatrix::place_in_panel(int output) const {
  const int column = output % simd_.panel_width;
  if (type != NumberType::kBf16) return column;
  const int in_pair = column % (2 * simd_.lanes);
  return column - in_pair + 2 * (in_pair % simd_.lanes) + in_pair / simd_.lanes;
}

template <typename Bits>
void PanelMatrix::fill_panel(int index, const std::byte* rows) {
  constexpr int kStretch = 64;  // Of inputs, so that the transposition stays in the nearest cache.
  const size_t width = simd_.panel_width;
  const size_t size = inputs;
  auto* packed = reinterpret_cast<Bits*>(panel(index));
  for (size_t first = 0; first < size; first += kStretch) {
    for (size_t output = 0; output < width; ++output) {
      Bits* column = packed + place_in_panel(static_cast<int>(output));
      for (size_t i = first; i < std::min(size, first + kStretch); ++i) {
        std::memcpy(column + i * width, rows + sizeof(Bits) * (output * size + i), sizeof(Bits));
      }
    }
  }
}

void PanelMatrix::read_row(int output, float* out, Store store) const {
  const std::byte* weights = panel(output / simd_.panel_width);
  const size_t place = place_in_panel(output);
  for (int i = 0; i < inputs; ++i) {
    const float weight = widen(type, weights, static_cast<size_t>(i) * simd_.panel_width + place);
    out[i] = store == Store::kAdd ? out[i] + weight : weight;
  }
}

void PanelMatrix::multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                           ThreadPool& threads) const {
  assert(first_input + x.width <= inputs && out.width == outputs && x.count == out.count);
  const int blocks = ceil_div(x.count, kProductRows);
  const int groups = ceil_div(x.count, kRegisterRows);
  threads.run(blocks * panels(), [&](int item) {
    const int block = item / panels();
    const int first_row = groups * block / blocks * kRegisterRows;
    const int rows = std::min(x.count, groups * (block + 1) / blocks * kRegisterRows) - first_row;
    const int index = item % panels();
    const int first = index * simd_.panel_width;
    simd_.multiply_panel({
        .x = x.slice(first_row, rows),
        .panel = panel(index) + bytes_of(type) * simd_.panel_width * first_input,
        .type = type,
        .bias = bias != nullptr ? bias + first : nullptr,
        .out =
            out.slice(first_row, rows).columns(first, std::min(simd_.panel_width, outputs - first)),
        .store = store,
    });
  });
}

}  // namespace kvstress
