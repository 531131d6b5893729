#pragma once

#include <memory>
#include "kernels/backend.h"
#include "kernels/buffer.h"

namespace kvstress {

// Aligned to a cache line. Large blocks ask for huge pages, which spare the TLB when weights and
// caches stream through the processor. The content is undefined.
std::shared_ptr<void> allocate_host_bytes(size_t bytes);

Buffer allocate_host_rows(int rows, int width);

// What back ends that compute in the host's memory have in common.
class HostBackend : public Backend {
 public:
  Buffer allocate(int rows, int width) final;
  void upload(std::span<const float> values, Rows to) final;
  std::vector<float> download(Rows from) final;
  void gather(Rows from, std::span<const int> rows, Rows to) final;

 protected:
  // The highest logit that is not barred; the lowest id on a tie.
  static int best_token(std::span<const float> logits, std::span<const int> barred);
};

}  // namespace kvstress
