// Stands in for NVIDIA's header, on the CPU back end's conversions.
#pragma once

#include <cuda_fp16.h>

using __nv_fp8_storage_t = unsigned char;
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline kvstress::FloatType format_of(__nv_fp8_interpretation_t type) {
  return type == __NV_E4M3 ? kvstress::FloatType::kFp8E4m3 : kvstress::FloatType::kFp8E5m2;
}

inline __half __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t code, __nv_fp8_interpretation_t type) {
  return __float2half_rn(kvstress::widen_float(format_of(type), code));
}
