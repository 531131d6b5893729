// The passages of a text that an analysis reads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace kvstress {

class PassageSource {
 public:
  // Whatever `--filler` takes.
  explicit PassageSource(std::string name);

  // For people: without the folders.
  std::string short_name() const;
  const std::string& digest() const { return digest_; }
  bool is_built_in() const { return text_.empty(); }

  // Each has `length` ids, any BOS included, and none overlaps another. The first is the text's
  // beginning; each other lies at a random place in its own equal part of the text. Without a count
  // there are kDefaultPassages, or as many as fit. A text that is too short throws.
  std::vector<std::vector<int>> cut(const Tokenizer& tokenizer, int length,
                                    std::optional<int> count, int64_t seed) const;

 private:
  std::string name_;
  std::string text_;
  std::string digest_;
};

}  // namespace kvstress
