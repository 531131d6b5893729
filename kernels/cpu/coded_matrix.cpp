#include "kernels/cpu/coded_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/buffer.h"

namespace kvstress {
namespace {

struct CodePlace {
  size_t byte;
  int shift;  // Within the byte, for codes narrower than one.
};

CodePlace place_of(const CodedMatrix& matrix, int row, int column) {
  const int bits = matrix.format.bits();
  if (bits >= 8) return {static_cast<size_t>(row * matrix.columns + column) * (bits / 8), 0};
  return {static_cast<size_t>(row * bits / 8 * matrix.columns + column), row * bits % 8};
}

// A line of 16-bit codes. Most caches have those, so they skip place_of().
struct HalfLine {
  HalfLine(const CodedMatrix& matrix, int line)
      : first(matrix.codes +
              2 * line * (matrix.axis == GroupAxis::kDownColumns ? 1 : matrix.columns)),
        stride(2 * (matrix.axis == GroupAxis::kDownColumns ? matrix.columns : 1)) {}

  std::byte* operator[](int index) const { return first + index * stride; }

  std::byte* first;
  ptrdiff_t stride;
};

}  // namespace

size_t CodedMatrix::code_bytes() const {
  return static_cast<size_t>(ceil_div(rows * format.bits(), 8)) * columns;
}

size_t CodedMatrix::scale_count() const {
  if (format.group == 0) return 0;
  return static_cast<size_t>(ceil_div(line_length(), format.group)) *
         (rows * columns / line_length());
}

void CodedMatrix::set_code(int row, int column, uint32_t code) const {
  const CodePlace place = place_of(*this, row, column);
  std::byte& first = codes[place.byte];
  if (format.bits() > 8) {
    std::memcpy(&first, &code, format.bits() / 8);
  } else {
    const auto mask = static_cast<std::byte>(((1 << format.bits()) - 1) << place.shift);
    first = (first & ~mask) | static_cast<std::byte>(code << place.shift);
  }
}

void CodedMatrix::set_code_in_line(int line, int index, uint32_t code) const {
  if (axis == GroupAxis::kDownColumns) return set_code(index, line, code);
  set_code(line, index, code);
}

uint32_t CodedMatrix::code_in_line(int line, int index) const {
  const CodePlace place =
      axis == GroupAxis::kDownColumns ? place_of(*this, index, line) : place_of(*this, line, index);
  if (format.bits() <= 8) {
    return std::to_integer<uint32_t>(codes[place.byte] >> place.shift) & ((1 << format.bits()) - 1);
  }
  uint32_t code = 0;  // Little-endian, as the checkpoints are.
  std::memcpy(&code, codes + place.byte, format.bits() / 8);
  return code;
}

GroupScale& CodedMatrix::scale_in_line(int line, int group) const {
  if (axis == GroupAxis::kDownColumns) return scales[group * columns + line];
  return scales[line * ceil_div(columns, format.group) + group];
}

void CodedMatrix::write_line(int line, std::span<const float> numbers) const {
  const int length = line_length();
  if (format.bits() == 16) {
    const HalfLine halves(*this, line);
    for (int i = 0; i < length; ++i) {
      const auto code = static_cast<uint16_t>(narrow_float(format, numbers[i]));
      std::memcpy(halves[i], &code, 2);
    }
    return;
  }
  if (format.group == 0) {
    for (int i = 0; i < length; ++i) set_code_in_line(line, i, narrow_float(format, numbers[i]));
    return;
  }
  thread_local std::vector<uint32_t> line_codes;
  line_codes.resize(length);
  for (int first = 0; first < length; first += format.group) {
    const auto group = numbers.subspan(first, std::min(format.group, length - first));
    GroupScale& scale = scale_in_line(line, first / format.group);
    scale = GroupScale::of(group, format.bits());
    scale.encode(group, format.bits(), &line_codes[first]);
  }
  for (int i = 0; i < length; ++i) set_code_in_line(line, i, line_codes[i]);
}

// Codes move as they are. Quantising an entry again would pile up error.
void CodedMatrix::copy_line(int line, const CodedMatrix& from, int from_line) const {
  if (format.bits() == 16) {
    const HalfLine source(from, from_line);
    const HalfLine target(*this, line);
    for (int i = 0, length = line_length(); i < length; ++i) std::memcpy(target[i], source[i], 2);
    return;
  }
  for (int i = 0; i < line_length(); ++i)
    set_code_in_line(line, i, from.code_in_line(from_line, i));
  for (int group = 0; format.group > 0 && group * format.group < line_length(); ++group) {
    scale_in_line(line, group) = from.scale_in_line(from_line, group);
  }
}

}  // namespace kvstress
