// Half a page in a VectorFormat: the keys as [head_dim][kPageSlots], or the values as
// [kPageSlots][head_dim]. Codes narrower than a byte share it with the rows below them, so that a
// vector of neighbouring columns is always one load. Of 3 or 5 bits, the highest has a plane of its
// own, after that of the others. bf16 likewise shares 32 bits with the row below.
#pragma once

#include <cstddef>

#include "kernels/formats/block_format.h"

namespace kvstress {

// Which way the numbers run that share a scale.
enum class BlockAxis { kDownColumns, kAlongRows };

// Kernels may read this far past a matrix's codes or headers.
constexpr int kCodedSlack = 256;

struct CodedMatrix {
  VectorFormat format;
  int rows = 0;
  int columns = 0;
  BlockAxis axis = BlockAxis::kAlongRows;
  std::byte* codes = nullptr;
  std::byte* headers = nullptr;  // [block][line]

  // A line is what blocks run along: a column, or a row.
  int lines() const { return axis == BlockAxis::kDownColumns ? columns : rows; }
  int line_length() const { return axis == BlockAxis::kDownColumns ? rows : columns; }
  int blocks() const { return (line_length() + format.block - 1) / format.block; }
  bool pairs_rows() const { return format.type->floats == FloatType::kBf16; }
  int low_plane_bytes() const;
  int code_bytes() const;
  int header_bytes() const { return blocks() * lines() * format.header_bytes(); }
  int bytes() const { return code_bytes() + header_bytes(); }
  // The same shape, with its codes there and its headers after them.
  CodedMatrix at(std::byte* memory) const;

  void write_line(int line, std::span<const float> numbers) const;
  void copy_line(int line, const CodedMatrix& from, int from_line) const;
  void set_codes(int line, const uint32_t* line_codes) const;
  void set_header(int line, int block, uint64_t header) const;

 private:
  std::byte* header(int line, int block) const;
};

}  // namespace kvstress
