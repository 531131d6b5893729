// Hyphenated words, such as `brave-otter`, for keys and lists.
#pragma once

#include <string>
#include <vector>

#include "common/rng.h"

namespace kvstress {

// An endless list in a random order. No word is part of another.
class WordPairs {
 public:
  explicit WordPairs(Rng rng);

  // Past the 16,384 pairs, they come again with a number between their halves.
  std::string operator[](size_t index) const;

  static std::string lists_digest();

 private:
  std::vector<uint16_t> order_;
};

}  // namespace kvstress
