// cuBLAS, loaded when a GPU is first used, so that the program starts on machines without it.
#pragma once

#include <cublas_v2.h>

namespace kvstress::cuda {

struct CublasApi {
  cublasStatus_t (*create)(cublasHandle_t*);
  cublasStatus_t (*destroy)(cublasHandle_t);
  cublasStatus_t (*set_stream)(cublasHandle_t, cudaStream_t);
  cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                         const void* alpha, const void* a, cudaDataType, int lda, const void* b,
                         cudaDataType, int ldb, const void* beta, void* c, cudaDataType, int ldc,
                         cublasComputeType_t, cublasGemmAlgo_t);
  const char* (*status_text)(cublasStatus_t);
};

// Throws an Error that says where it looked.
CublasApi load_cublas();

}  // namespace kvstress::cuda
