#include "kernels/formats/block_format.h"

#include <algorithm>
#include <vector>

#include "kernels/formats/block_arithmetic.h"

namespace kvstress {

uint64_t encode_block(const VectorFormat& format, std::span<const float> numbers, uint32_t* codes) {
  // No code can be written over these copies, so the loops need not read them again.
  const BlockFormat type = *format.type;
  VectorFormat own = format;
  own.type = &type;
  if (type.is_plain_floats()) {
    for (const float number : numbers) *codes++ = narrow_float(type.floats, number / own.scale);
    return 0;
  }
  return coding::encode(
      own, static_cast<int>(numbers.size()), [=](int i) { return numbers[i]; },
      [=](int i, uint32_t code) { codes[i] = code; });
}

void decode_block(const VectorFormat& format, uint64_t header, const uint32_t* codes,
                  std::span<float> numbers) {
  const coding::LevelGrid grid = coding::reading_grid(
      format, header, static_cast<int>(numbers.size()), [=](int i) { return codes[i]; });
  for (float& number : numbers) number = coding::decode(format, grid, *codes++);
}

void round_trip(const VectorFormat& format, std::span<float> numbers) {
  std::vector<uint32_t> codes(format.block);
  for (size_t first = 0; first < numbers.size(); first += format.block) {
    const auto block =
        numbers.subspan(first, std::min<size_t>(format.block, numbers.size() - first));
    decode_block(format, encode_block(format, block, codes.data()), codes.data(), block);
  }
}

}  // namespace kvstress
