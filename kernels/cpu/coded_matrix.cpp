#include "kernels/cpu/coded_matrix.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "kernels/buffer.h"

namespace kvstress {
namespace {

// kBits of each code in a line, from bit `lowest` up.
template <int kBits>
struct PlaneLine {
  static constexpr int kBytes = std::max(1, kBits / 8);
  static constexpr int kRowsInByte = std::max(1, 8 / kBits);

  uint32_t get(int index) const {
    uint32_t code = 0;  // Little-endian, as the checkpoints are.
    std::memcpy(&code, place(index), kBytes);
    return kBits >= 8 ? code : code >> shift(index) & ((1U << kBits % 8) - 1);
  }

  void set(int index, uint32_t code) const {
    if constexpr (kBits < 8) {
      const uint32_t mask = ((1U << kBits) - 1) << shift(index);
      code = (std::to_integer<uint32_t>(*place(index)) & ~mask) | (code << shift(index) & mask);
    }
    std::memcpy(place(index), &code, kBytes);
  }

  unsigned row(int index) const { return is_column ? index : line; }
  int shift(int index) const { return row(index) % kRowsInByte * kBits; }
  std::byte* place(int index) const {
    const size_t column = is_column ? line : index;
    if (kBits == 16 && pairs_rows)
      return plane + (row(index) / 2 * columns + column) * 4 + row(index) % 2 * 2;
    return plane + (row(index) / kRowsInByte * columns + column) * kBytes;
  }

  std::byte* plane;
  size_t columns;
  bool is_column;
  bool pairs_rows;
  int line;
  int lowest;
};

template <int kBits>
PlaneLine<kBits> plane_line(const CodedMatrix& matrix, int line,
                            std::integral_constant<int, kBits>) {
  return {matrix.codes + (kBits == 1 ? matrix.low_plane_bytes() : 0),
          static_cast<size_t>(matrix.columns),
          matrix.axis == BlockAxis::kDownColumns,
          matrix.pairs_rows(),
          line,
          kBits == 1 ? matrix.format.bits() - 1 : 0};
}

template <int... kWidths, typename Visit>
void visit_planes_among(int bits, const Visit& visit) {
  const int low = bits & ~1;
  const int high = bits & 1;
  ((kWidths == low || kWidths == high ? visit(std::integral_constant<int, kWidths>()) : void()),
   ...);
}

// Calls `visit` with the width of each plane, as a constant.
template <typename Visit>
void for_each_plane(const CodedMatrix& matrix, const Visit& visit) {
  visit_planes_among<1, 2, 4, 8, 16, 32>(matrix.format.bits(), visit);
}

}  // namespace

int CodedMatrix::low_plane_bytes() const {
  return ceil_div(round_up(rows, pairs_rows() ? 2 : 1) * (format.bits() & ~1), 8) * columns;
}

int CodedMatrix::code_bytes() const {
  return low_plane_bytes() + format.bits() % 2 * ceil_div(rows, 8) * columns;
}

CodedMatrix CodedMatrix::at(std::byte* memory) const {
  return {format, rows, columns, axis, memory, memory + code_bytes()};
}

std::byte* CodedMatrix::header(int line, int block) const {
  return headers + (block * lines() + line) * format.header_bytes();
}

void CodedMatrix::set_header(int line, int block, uint64_t bits) const {
  std::copy_n(reinterpret_cast<const std::byte*>(&bits), format.header_bytes(),
              header(line, block));
}

void CodedMatrix::set_codes(int line, const uint32_t* line_codes) const {
  for_each_plane(*this, [&](auto width) {
    const auto plane = plane_line(*this, line, width);
    for (int i = 0, length = line_length(); i < length; ++i)
      plane.set(i, line_codes[i] >> plane.lowest);
  });
}

void CodedMatrix::write_line(int line, std::span<const float> numbers) const {
  const int length = line_length();
  thread_local std::vector<uint32_t> line_codes;
  line_codes.resize(length);
  for (int first = 0; first < length; first += format.block) {
    const auto block = numbers.subspan(first, std::min(format.block, length - first));
    set_header(line, first / format.block, encode_block(format, block, &line_codes[first]));
  }
  if (format.type->levels == Levels::kFloats && format.type->floats == FloatType::kF16) {
    // A number too large for f16 becomes NaN: a score of -∞ would drop its entry unseen.
    for (uint32_t& code : line_codes) code |= (code & 0x7FFF) == 0x7C00 ? 0x200 : 0;
  }
  set_codes(line, line_codes.data());
}

// Codes move as they are. Quantising an entry again would pile up error.
void CodedMatrix::copy_line(int line, const CodedMatrix& from, int from_line) const {
  for_each_plane(*this, [&](auto width) {
    const auto source = plane_line(from, from_line, width);
    const auto target = plane_line(*this, line, width);
    for (int i = 0, length = line_length(); i < length; ++i) target.set(i, source.get(i));
  });
  for (int block = 0; block < blocks(); ++block)
    std::copy_n(from.header(from_line, block), format.header_bytes(), header(line, block));
}

}  // namespace kvstress
