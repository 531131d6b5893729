#include "kernels/cpu/bf16_dots.h"

#include <array>

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace kvstress {

#if defined(__x86_64__) && defined(__linux__)
namespace {

struct AmxTiles {
  // Every row is 64 bytes long.
  static void configure(const std::array<int, 8>& rows) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t unused[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {};
    } config;
    std::ranges::copy(rows, config.rows);
    asm volatile("ldtilecfg %0" ::"m"(config));
  }
  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }
  template <int kTile>
  static void load(const void* from, ptrdiff_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void store(void* to, ptrdiff_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kSums, int kLeft, int kRight>
  static void add_products() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

// Whether those bits are set in EAX and EDX of the processor's extended features.
bool has_feature(int subleaf, unsigned in_eax, unsigned in_edx) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx);
  return (eax & in_eax) == in_eax && (edx & in_edx) == in_edx;
}

// Linux lets a process use the tiles only once it has asked.
bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  constexpr unsigned kAmxBf16AndTiles = 1U << 22 | 1U << 24;
  return has_feature(0, 0, kAmxBf16AndTiles) &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::optional<Bf16Dots> find_bf16_dots(const SimdKernels& simd) {
  constexpr unsigned kAvx512Bf16 = 1U << 5;
  if (simd.multiply_bf16_pairs == nullptr) return std::nullopt;
  if (may_use_amx())
    return Bf16Dots{"AMX", std::bind_front(multiply_in_tiles<AmxTiles>, std::cref(simd)), false};
  if (has_feature(1, kAvx512Bf16, 0)) return Bf16Dots{"AVX512-BF16", simd.multiply_bf16_pairs};
  return std::nullopt;
}

#else

std::optional<Bf16Dots> find_bf16_dots([[maybe_unused]] const SimdKernels& simd) {
#if defined(__aarch64__) && defined(__linux__)
  if (simd.multiply_bf16_pairs != nullptr && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0)
    return Bf16Dots{"BFDOT", simd.multiply_bf16_pairs};
#endif
  return std::nullopt;
}

#endif

}  // namespace kvstress
