// A head's keys, or its values, as they are stored: in any number type, and in that type's basis.
// Kernels that only want an entry use head.cuh.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/common.cuh"
#include "kernels/formats/block_arithmetic.h"

namespace kvstress::cuda {

__device__ inline bool is_fp8(FloatType type) {
  return type == FloatType::kFp8E4m3 || type == FloatType::kFp8E5m2;
}

__device__ inline NumberType wide_type(FloatType type) {
  return type == FloatType::kF32   ? NumberType::kF32
         : type == FloatType::kF16 ? NumberType::kF16
                                   : NumberType::kBf16;
}

__device__ inline float widen_fp8(const HalfView& half, __nv_fp8_storage_t code) {
  const auto type = half.floats == FloatType::kFp8E4m3 ? __NV_E4M3 : __NV_E5M2;
  return widen_from(NumberType::kF16, __nv_cvt_fp8_to_halfraw(code, type).x) * half.scale;
}

__device__ inline uint32_t* codes_of(const HalfView& half, int slot) {
  return half.codes + int64_t{slot} * half.words;
}

__device__ inline uint32_t code_in(const uint32_t* words, int bits, int component) {
  const int word = component * bits / 32;
  const int shift = component * bits % 32;
  uint32_t code = words[word] >> shift;
  if (shift + bits > 32) code |= words[word + 1] << (32 - shift);
  return code & ((1U << bits) - 1);
}

__device__ inline std::byte* header_at(const HalfView& half, int slot, int component) {
  const DeviceFormat& format = *half.format;
  const int block = format.vectors.block;
  const int64_t index = half.by_channel ? int64_t{slot / block} * format.vectors.size + component
                                        : int64_t{slot} * format.blocks + component / block;
  return half.headers + index * format.header_bytes;
}

// Calls visit(a pointer to the header, of its own width).
template <typename Visit>
__device__ inline void visit_header(const DeviceFormat& format, std::byte* header,
                                    const Visit& visit) {
  switch (format.header_bytes) {
    case 1:
      return visit(reinterpret_cast<uint8_t*>(header));
    case 2:
      return visit(reinterpret_cast<uint16_t*>(header));
    case 4:
      return visit(reinterpret_cast<uint32_t*>(header));
    default:
      return visit(reinterpret_cast<uint64_t*>(header));
  }
}

__device__ inline coding::LevelGrid grid_at(const DeviceFormat& format, std::byte* header) {
  uint64_t bits = 0;
  visit_header(format, header, [&](const auto* stored) { bits = *stored; });
  if (format.type.rule == ScaleRule::kLength) return {__uint_as_float(bits)};
  return coding::grid_in(format.vectors, bits);
}

// The row of the residual that holds an entry. Negative if its codes do.
__device__ inline int waiting_row(const HeadView& head, const HalfView& half, int slot) {
  if (half.waiting == nullptr) return -1;
  if (head.kivi_residual == 0) return head.positions[slot] - half.first_waiting;
  return slot >= half.first_waiting ? slot % head.kivi_residual : -1;
}

// Attention reads four neighbouring components with one load. Fetching is apart from widening, so
// that a thread can have several loads under way before it needs the first.
struct alignas(16) StoredFour {
  uint32_t words[4];  // As many of them as HalfView::floats fills.
};
struct alignas(16) Four {
  float at[4];
};

// Up to four components of a coded type, in f32. It is called and not inlined, which keeps all
// types' rules out of each kernel's registers and compile time.
__device__ __noinline__ inline StoredFour decode_numbers(HalfView half, int slot, int row,
                                                         int first, int count) {
  const DeviceFormat& format = *half.format;
  StoredFour decoded{};
  const std::byte* last_header = nullptr;
  coding::LevelGrid grid;
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const int i = first + n;
    if (n >= count) break;
    float number = 0;
    if (row >= 0) {
      number = load_number(half.waiting, half.waiting_type, int64_t{row} * format.vectors.size + i);
    } else {
      std::byte* const header = header_at(half, slot, i);
      if (header != last_header) grid = grid_at(format, header);
      last_header = header;
      number =
          coding::decode(format.vectors, grid, code_in(codes_of(half, slot), format.type.bits, i));
    }
    decoded.words[n] = std::bit_cast<uint32_t>(number);
  }
  return decoded;
}

__device__ inline float stored_number(const HeadView& head, const HalfView& half, int slot,
                                      int component) {
  if (half.is_coded) {
    return __uint_as_float(
        decode_numbers(half, slot, waiting_row(head, half, slot), component, 1).words[0]);
  }
  const uint32_t* codes = codes_of(half, slot);
  if (!is_fp8(half.floats)) return load_number(codes, wide_type(half.floats), component);
  return widen_fp8(half, reinterpret_cast<const __nv_fp8_storage_t*>(codes)[component]);
}

// `component` is a multiple of 4. Past the head's size, and from slot `end` on, these give zeros.
__device__ inline StoredFour fetch_coded(const HeadView& head, const HalfView& half, int slot,
                                         int end, int component) {
  if (slot >= end || component >= head.head_dim) return {};
  return decode_numbers(half, slot, waiting_row(head, half, slot), component,
                        head.head_dim - component);
}

__device__ inline StoredFour fetch_plain(const HeadView& head, const HalfView& half, int slot,
                                         int end, int component) {
  if (slot >= end || component >= head.head_dim) return {};
  const uint32_t* codes = codes_of(half, slot);
  const int index = component >> 2;
  if (half.floats == FloatType::kF32) return reinterpret_cast<const StoredFour*>(codes)[index];
  if (is_fp8(half.floats)) return {{codes[index]}};
  const uint64_t both = reinterpret_cast<const uint64_t*>(codes)[index];
  return {{static_cast<uint32_t>(both), static_cast<uint32_t>(both >> 32)}};
}

__device__ inline StoredFour fetch_four(const HeadView& head, const HalfView& half, int slot,
                                        int end, int component) {
  return half.is_coded ? fetch_coded(head, half, slot, end, component)
                       : fetch_plain(head, half, slot, end, component);
}

__device__ inline Four widen_four(const HalfView& half, const StoredFour& stored) {
  const auto each = [](const auto& widen) {
    return Four{{widen(0), widen(1), widen(2), widen(3)}};
  };
  const auto bits = [&](int i) { return static_cast<uint16_t>(stored.words[i / 2] >> i % 2 * 16); };
  switch (half.floats) {
    case FloatType::kF32:
      return each([&](int i) { return __uint_as_float(stored.words[i]); });
    case FloatType::kF16:
      return each([&](int i) { return widen_from(NumberType::kF16, bits(i)); });
    case FloatType::kBf16:
      return each([&](int i) { return widen_from(NumberType::kBf16, bits(i)); });
    default:
      return each([&](int i) { return widen_fp8(half, stored.words[0] >> 8 * i & 0xFF); });
  }
}

// Of the model's vector, the component that stands at `place` before the Hadamard matrix.
__device__ inline int component_at(const VectorFormat& format, int place) {
  return format.rotation.interleaves ? place / 2 + place % 2 * (format.size / 2) : place;
}

// Rotation's three operations, with the same bits. A whole warp calls it on a vector in shared
// memory, of which each lane may just have written every kWarp-th component from its own on.
__device__ __noinline__ inline void turn_vector(const DeviceFormat& format, Turn turn,
                                                float* vector) {
  const int length = format.vectors.size;
  const int size = format.vectors.rotation.size;
  const auto move_and_sign = [&] {
    float held[kMaxHeadDim / kWarp];
    const bool goes_back = turn == Turn::kBack;
#pragma unroll
    for (int n = 0; n < kMaxHeadDim / kWarp; ++n) {
      const int place = n * kWarp + this_lane();
      held[n] =
          place < length ? vector[goes_back ? place : component_at(format.vectors, place)] : 0;
    }
    __syncwarp();
#pragma unroll
    for (int n = 0; n < kMaxHeadDim / kWarp; ++n) {
      const int place = n * kWarp + this_lane();
      if (place >= length) break;
      vector[goes_back ? component_at(format.vectors, place) : place] =
          held[n] * format.signs[place & (size - 1)];
    }
    __syncwarp();
  };

  __syncwarp();
  if (turn != Turn::kBack) move_and_sign();
  for (int gap = 1; gap < size; gap *= 2) {
    for (int pair = this_lane(); pair < length / 2; pair += kWarp) {
      float* low = vector + 2 * pair - (pair & (gap - 1));
      const float sum = low[0] + low[gap];
      low[gap] = low[0] - low[gap];
      low[0] = sum;
    }
    __syncwarp();
  }
  for (int i = this_lane(); i < length; i += kWarp)
    vector[i] *= turn == Turn::kEntry ? format.factor : format.inverse_factor;
  __syncwarp();
  if (turn == Turn::kBack) move_and_sign();
}

// One component in the model's basis, by one thread: a row of the Hadamard matrix.
__device__ inline float number_at(const HeadView& head, const HalfView& half, int slot,
                                  int component) {
  if (!half.is_rotated) return stored_number(head, half, slot, component);
  const DeviceFormat& format = *half.format;
  const int size = format.vectors.rotation.size;
  const int middle = head.head_dim / 2;
  const int place =
      format.vectors.rotation.interleaves ? component % middle * 2 + component / middle : component;
  const int row = place & (size - 1);
  float sum = 0;
#pragma unroll 1
  for (int column = 0; column < size; ++column) {
    const float number = stored_number(head, half, slot, place - row + column);
    sum += __popc(row & column) % 2 == 0 ? number : -number;
  }
  return sum * format.inverse_factor * format.signs[row];
}

}  // namespace kvstress::cuda
