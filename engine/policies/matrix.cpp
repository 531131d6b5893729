#include "engine/policies/matrix.h"

#include <algorithm>
#include <cassert>

namespace kvstress {
namespace {

void combine_checked(const Matrix& x, Operation operation, const Matrix& y, const Matrix& out) {
  assert(x.count() % y.count() == 0 && (y.width() == 1 || y.width() == x.width()));
  x.backend().algebra().combine(x.rows(), operation, y.rows(), out.rows());
}

}  // namespace

Matrix::Matrix(Backend& backend, std::span<const float> numbers, int count)
    : Matrix(backend, backend.allocate(count, static_cast<int>(numbers.size() / count))) {
  backend.upload(numbers, buffer_);
}

Matrix Matrix::zeros(Backend& backend, int count, int width) {
  return {backend, std::vector<float>(static_cast<size_t>(count) * width), count};
}

Matrix Matrix::apply(Operation operation, const Matrix& other) const {
  combine_checked(*this, operation, other, *this);
  return *this;
}

Matrix Matrix::softmax(const SoftmaxRule& rule) const {
  assert(rule.positions.count == 0 || rule.positions.width == width());
  backend_->algebra().softmax(buffer_, rule);
  return *this;
}

Matrix Matrix::mark_top(const TopRule& rule) const {
  backend_->algebra().mark_top(buffer_, rule);
  return *this;
}

Matrix Matrix::with(Operation operation, const Matrix& other) const {
  Matrix out = blank(count(), width());
  combine_checked(*this, operation, other, out);
  return out;
}

Matrix Matrix::gathered(std::span<const int> rows) const {
  Matrix out = blank(static_cast<int>(rows.size()), width());
  backend_->gather(buffer_, rows, out.buffer_);
  return out;
}

Matrix Matrix::folded(Operation operation, int run) const {
  assert(count() % run == 0);
  Matrix out = blank(count() / run, width());
  backend_->algebra().fold(buffer_, operation, out.buffer_);
  return out;
}

Matrix Matrix::times(const PackedMatrix& other) const {
  assert(other.inputs == width());
  Matrix out = blank(count(), other.outputs);
  backend_->linear_part(buffer_, other, 0, out.buffer_);
  return out;
}

Matrix Matrix::reduced(Reduction reduction) const {
  Matrix out = blank(1, count());
  backend_->algebra().reduce(buffer_, reduction, out.buffer_);
  return out;
}

Matrix Matrix::reduced_products(const PackedMatrix& weights, int first_input,
                                Reduction reduction) const {
  const int step = std::min(count(), backend_->algebra().rows_at_a_time(weights.outputs));
  const Buffer products = backend_->allocate(step, weights.outputs);
  Matrix out = blank(1, count());
  for (int first = 0; first < count(); first += step) {
    const Rows block = products.first(std::min(step, count() - first));
    backend_->linear_part(buffer_.slice(first, block.count), weights, first_input, block);
    backend_->algebra().reduce(block, reduction, out.buffer_.columns(first, block.count));
  }
  return out;
}

}  // namespace kvstress
