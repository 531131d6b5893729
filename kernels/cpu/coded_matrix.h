// Half a page in a KvFormat: the keys as [head_dim][kPageSlots], or the values as
// [kPageSlots][head_dim]. Codes narrower than a byte share it with the rows below them, so that a
// vector of neighbouring columns is always one load.
#pragma once

#include <cstddef>

#include "kernels/kv_format.h"

namespace kvstress {

// Which way the numbers run that share a scale.
enum class GroupAxis { kDownColumns, kAlongRows };

struct CodedMatrix {
  KvFormat format;
  int rows = 0;
  int columns = 0;
  GroupAxis axis = GroupAxis::kAlongRows;
  std::byte* codes = nullptr;
  // [group][column] down columns, and [row][group] along rows.
  GroupScale* scales = nullptr;

  size_t code_bytes() const;
  size_t scale_count() const;

  // A line is what groups run along: a column, or a row.
  void write_line(int line, std::span<const float> numbers) const;
  void copy_line(int line, const CodedMatrix& from, int from_line) const;
  void set_code(int row, int column, uint32_t code) const;

 private:
  int line_length() const { return axis == GroupAxis::kDownColumns ? rows : columns; }
  uint32_t code_in_line(int line, int index) const;
  void set_code_in_line(int line, int index, uint32_t code) const;
  GroupScale& scale_in_line(int line, int group) const;
};

}  // namespace kvstress
