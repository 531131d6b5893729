#include "kernels/host/host_backend.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "common/lists.h"
#include "kernels/host/host_memory.h"

namespace kvstress {

Buffer HostBackend::allocate(int rows, int width) { return allocate_host_rows(rows, width); }

void HostBackend::upload(std::span<const float> values, Rows to) {
  assert(values.size() == static_cast<size_t>(to.count) * to.width);
  for (int row = 0; row < to.count; ++row) {
    std::copy_n(values.data() + static_cast<size_t>(row) * to.width, to.width, to[row]);
  }
}

std::vector<float> HostBackend::download(Rows from) {
  std::vector<float> values(static_cast<size_t>(from.count) * from.width);
  for (int row = 0; row < from.count; ++row) {
    std::copy_n(from[row], from.width, values.data() + static_cast<size_t>(row) * from.width);
  }
  return values;
}

std::unique_ptr<PackedMatrix> HostBackend::pack_rows(Rows rows) {
  const auto read_rows = [&](int first, int count, std::byte* out) {
    const size_t bytes = sizeof(float) * rows.width;
    for (int row = 0; row < count; ++row) std::memcpy(out + bytes * row, rows[first + row], bytes);
  };
  return pack({rows.count, rows.width, NumberType::kF32, read_rows});
}

void HostBackend::gather(Rows from, std::span<const int> rows, Rows to) {
  for (size_t i = 0; i < rows.size(); ++i) {
    std::memmove(to[static_cast<int>(i)], from[rows[i]], sizeof(float) * from.width);
  }
}

int HostBackend::best_token(std::span<const float> logits, std::span<const int> barred) {
  int best = -1;
  for (int id = 0; id < static_cast<int>(logits.size()); ++id) {
    if (best >= 0 && logits[id] <= logits[best]) continue;
    if (!holds(barred, id)) best = id;
  }
  return std::max(best, 0);
}

}  // namespace kvstress
