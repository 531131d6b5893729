// cublasGemmEx as NVIDIA documents it: C = alpha op(A) op(B) + beta C, on column-major matrices.
#include "kernels/cuda/cublas.h"

#include "common/model_types.h"
#include "tests/cuda/shim/emulator.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace kvstress::cuda {
namespace {

struct Matrix {
  const void* data;
  cudaDataType type;
  int leading;
  bool transposed;

  NumberType number_type() const {
    return type == CUDA_R_32F   ? NumberType::kF32
           : type == CUDA_R_16F ? NumberType::kF16
                                : NumberType::kBf16;
  }

  // `rows` and `columns` are those after any transposition.
  bool is_valid(int rows, int columns) const {
    if (transposed) std::swap(rows, columns);
    const size_t width = bytes_of(number_type());
    return leading >= std::max(1, rows) && reinterpret_cast<uintptr_t>(data) % width == 0 &&
           test::emulated_machine().holds(
               data, width * (static_cast<size_t>(leading) * (columns - 1) + rows));
  }

  double at(size_t row, size_t column) const {
    return widen(number_type(), static_cast<const std::byte*>(data),
                 transposed ? row * leading + column : column * leading + row);
  }
};

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t a_operation,
                    cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                    const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                    int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                    cublasComputeType_t /*compute*/, cublasGemmAlgo_t /*algorithm*/) {
  const Matrix left{a, a_type, lda, a_operation == CUBLAS_OP_T};
  const Matrix right{b, b_type, ldb, b_operation == CUBLAS_OP_T};
  if (a_type != b_type || c_type != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  // On the default stream it would race with the kernels.
  if (handle->stream == nullptr || m < 1 || n < 1 || k < 1 || !left.is_valid(m, k) ||
      !right.is_valid(k, n) || !Matrix{c, c_type, ldc, false}.is_valid(m, n)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  ++test::emulated_machine().counts.launches;
  test::emulated_machine().counts.multiply_adds += int64_t{m} * n * k;
  if (test::emulated_machine().only_counts) return CUBLAS_STATUS_SUCCESS;
  const test::DeviceAccess access;
  const float old_weight = *static_cast<const float*>(beta);
  for (int column = 0; column < n; ++column) {
    for (int row = 0; row < m; ++row) {
      double sum = 0;
      for (int i = 0; i < k; ++i) sum += left.at(row, i) * right.at(i, column);
      float& out = static_cast<float*>(c)[static_cast<size_t>(column) * ldc + row];
      // With a beta of zero, C need not hold numbers.
      out = static_cast<float>(*static_cast<const float*>(alpha) * sum +
                               (old_weight == 0 ? 0 : old_weight * out));
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

CublasApi load_cublas() {
  return {
      .create =
          [](cublasHandle_t* handle) {
            *handle = new cublasContext;
            return CUBLAS_STATUS_SUCCESS;
          },
      .destroy =
          [](cublasHandle_t handle) {
            delete handle;
            return CUBLAS_STATUS_SUCCESS;
          },
      .set_stream =
          [](cublasHandle_t handle, cudaStream_t stream) {
            handle->stream = stream;
            return CUBLAS_STATUS_SUCCESS;
          },
      .gemm = gemm,
      .status_text = [](cublasStatus_t /*status*/) { return "an argument breaks cuBLAS's rules"; },
  };
}

}  // namespace kvstress::cuda
