#include "kernels/cuda/cublas.h"

#include <dlfcn.h>

#include "common/error.h"

namespace kvstress::cuda {
namespace {

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    throw Error("the cuBLAS that was found has no {}; it needs version 12 or later", name);
}

}  // namespace

CublasApi load_cublas() {
  // The few calls that we make are the same in 12 and 13. The library stays loaded.
  const std::string own = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  void* library = nullptr;
  for (const std::string& name :
       {own, KVSTRESS_CUDA_LIBRARY_DIR "/" + own, std::string("libcublas.so.12")}) {
    if (library == nullptr) library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (library == nullptr) {
    throw Error("cannot load {} ({}); install cuBLAS, or add its folder to LD_LIBRARY_PATH", own,
                dlerror());
  }
  CublasApi api{};
  find(library, "cublasCreate_v2", api.create);
  find(library, "cublasDestroy_v2", api.destroy);
  find(library, "cublasSetStream_v2", api.set_stream);
  find(library, "cublasGemmEx", api.gemm);
  find(library, "cublasGetStatusString", api.status_text);
  return api;
}

}  // namespace kvstress::cuda
