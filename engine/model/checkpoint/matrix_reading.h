// Matrices that are put together from stored tensors as their rows are asked for.
#pragma once

#include <vector>

#include "engine/model/checkpoint/stored_tensor.h"

namespace kvstress {

// The tensor must have a number type, and be a matrix or a vector, which makes one row.
MatrixSource stored_matrix(const StoredTensor& tensor);

struct RowRange {
  MatrixSource source;
  int first = 0;
  int count = 0;
};

// One below the other. If their types differ, all are widened to f32.
MatrixSource stack_rows(std::vector<RowRange> ranges);

// All elements, row by row.
std::vector<float> read_as_floats(const MatrixSource& matrix);

bool have_same_bytes(const MatrixSource& a, const MatrixSource& b);

}  // namespace kvstress
