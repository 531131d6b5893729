// A tokenizer's steps follow one another, so each could multiply the length of the text.
#pragma once

#include <cstddef>

#include "common/error.h"

namespace kvstress {

// NFKC can make 11 bytes of one, and the byte-level alphabet two of each.
inline void check_growth(size_t bytes_before, size_t bytes_after) {
  constexpr size_t kMaxGrowth = 32;
  constexpr size_t kPrefixBytes = 256;
  if (bytes_after <= kMaxGrowth * bytes_before + kPrefixBytes) return;
  throw Error("the tokenizer's steps grow a text to more than the limit of {} times its size",
              kMaxGrowth);
}

}  // namespace kvstress
