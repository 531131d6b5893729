#include "kernels/cuda/cublas.h"

#include <dlfcn.h>

#include "common/error.h"

namespace kvstress::cuda {
namespace {

// The header overloads cublasGemmEx, so its type is written by hand. This compiles only if right.
[[maybe_unused]] constexpr size_t kCheckedAgainstHeader = sizeof(CublasApi{
    cublasCreate_v2, cublasDestroy_v2, cublasSetStream_v2, cublasGemmEx, cublasGetStatusString});

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    throw Error("the cuBLAS that was found has no {}; it needs version 12 or later", name);
}

// The few calls that we make are the same in 12 and 13. The library stays loaded.
void* open_library() {
  const std::string own = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  std::string first_failure;
  for (const std::string& name : {own, KVSTRESS_CUDA_LIBRARY_DIR "/" + own,
                                  std::string("libcublas.so.13"), std::string("libcublas.so.12")}) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    if (first_failure.empty()) first_failure = dlerror();
  }
  throw Error(
      "cuBLAS 12 or 13 cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH",
      first_failure);
}

}  // namespace

CublasApi load_cublas() {
  void* const library = open_library();
  CublasApi api{};
  find(library, "cublasCreate_v2", api.create);
  find(library, "cublasDestroy_v2", api.destroy);
  find(library, "cublasSetStream_v2", api.set_stream);
  find(library, "cublasGemmEx", api.gemm);
  find(library, "cublasGetStatusString", api.status_text);
  return api;
}

}  // namespace kvstress::cuda
