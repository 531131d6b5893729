// A buffer with its back end, for scores that read like their formulas. Nothing but download()
// leaves the device. A matrix is never empty, and copies and parts share its numbers.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "kernels/algebra.h"
#include "kernels/backend.h"

namespace kvstress {

class Matrix {
 public:
  Matrix(Backend& backend, Buffer buffer) : backend_(&backend), buffer_(std::move(buffer)) {}
  Matrix(Backend& backend, std::span<const float> numbers, int count = 1);
  static Matrix zeros(Backend& backend, int count, int width);
  static Matrix number(Backend& backend, float value) { return {backend, std::span(&value, 1)}; }

  Backend& backend() const { return *backend_; }
  Rows rows() const { return buffer_; }
  int count() const { return buffer_.count; }
  int width() const { return buffer_.width; }
  std::vector<float> download() const { return backend_->download(buffer_); }

  Matrix slice(int first, int rows) const { return part(buffer_.slice(first, rows)); }
  Matrix columns(int first, int columns) const { return part(buffer_.columns(first, columns)); }
  // One row of each run of `run`.
  Matrix every(int run, int member) const {
    return part({buffer_[member], count() / run, width(), buffer_.stride * run});
  }
  // Columns: of a matrix of one row, and of a square one.
  Matrix as_column() const { return part({buffer_.data, width(), 1, 1}); }
  Matrix diagonal() const { return part({buffer_.data, count(), 1, buffer_.stride + 1}); }

  // These change the numbers in place. See Algebra for the shapes that `other` may have.
  Matrix apply(Operation operation, const Matrix& other) const;
  Matrix operator+=(const Matrix& other) const { return apply(Operation::kAdd, other); }
  Matrix operator-=(const Matrix& other) const { return apply(Operation::kSubtract, other); }
  Matrix operator*=(const Matrix& other) const { return apply(Operation::kMultiply, other); }
  Matrix operator/=(const Matrix& other) const { return apply(Operation::kDivide, other); }
  Matrix softmax(const SoftmaxRule& rule) const;
  Matrix mark_top(const TopRule& rule) const;

  // These make new ones.
  Matrix with(Operation operation, const Matrix& other) const;
  Matrix gathered(std::span<const int> rows) const;
  // A row for each run of rows, or one for all.
  Matrix folded(Operation operation, int run) const;
  Matrix folded(Operation operation) const { return folded(operation, count()); }
  // this · otherᵀ
  Matrix times(const PackedMatrix& other) const;
  Matrix times(const Matrix& other) const { return times(*backend_->pack_rows(other.rows())); }

  // These make one row, with a number for each of this one's.
  Matrix reduced(Reduction reduction) const;
  Matrix dots(const Matrix& other) const {
    return with(Operation::kMultiply, other).reduced(Reduction::kSum);
  }
  // Of this · weightsᵀ, which is never made whole. The columns are the inputs from `first_input`
  // on.
  Matrix reduced_products(const PackedMatrix& weights, int first_input, Reduction reduction) const;

 private:
  Matrix part(Rows rows) const { return {*backend_, Buffer{rows, buffer_.owner}}; }
  Matrix blank(int count, int width) const { return {*backend_, backend_->allocate(count, width)}; }

  Backend* backend_;
  Buffer buffer_;
};

}  // namespace kvstress
