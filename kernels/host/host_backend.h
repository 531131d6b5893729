// What back ends that compute in the host's memory have in common.
#pragma once

#include "kernels/backend.h"

namespace kvstress {

class HostBackend : public Backend {
 public:
  bool edits_caches() const final { return true; }
  Buffer allocate(int rows, int width) final;
  void upload(std::span<const float> values, Rows to) final;
  std::vector<float> download(Rows from) final;
  std::unique_ptr<PackedMatrix> pack_rows(Rows rows) final;
  void gather(Rows from, std::span<const int> rows, Rows to) final;

 protected:
  // The highest logit that is not barred; the lowest id on a tie.
  static int best_token(std::span<const float> logits, std::span<const int> barred);
};

}  // namespace kvstress
