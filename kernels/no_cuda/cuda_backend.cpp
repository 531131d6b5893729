#include "common/error.h"
#include "kernels/backend.h"

namespace kvstress {

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& /*options*/) {
  throw Error(
      "this build has no CUDA back end; build again with the CUDA toolkit's nvcc on the PATH");
}

}  // namespace kvstress
