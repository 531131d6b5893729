// Floats that live where a back end keeps them. Only that back end may follow the pointers.
#pragma once

#include <cstddef>
#include <memory>

namespace kvstress {

constexpr int ceil_div(int value, int step) { return (value + step - 1) / step; }
constexpr int round_up(int value, int step) { return ceil_div(value, step) * step; }

// A borrowed, row-major matrix.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  ptrdiff_t stride = 0;

  constexpr float* operator[](int row) const { return data + row * stride; }
  constexpr Rows slice(int first, int rows) const { return {(*this)[first], rows, width, stride}; }
  constexpr Rows first(int rows) const { return slice(0, rows); }
  constexpr Rows columns(int first, int columns) const {
    return {data + first, count, columns, stride};
  }
};

// Rows that keep their memory alive. Copies share it.
struct Buffer : Rows {
  std::shared_ptr<void> owner;
};

}  // namespace kvstress
