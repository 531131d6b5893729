// Tokens that are matched whole, before any other step splits the text.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "tokenizer/traced_text.h"

namespace kvstress {

struct AddedToken {
  std::string content;
  int id = -1;
  bool special = false;
  bool normalized = false;  // Matched after the normaliser, not before.
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  struct Segment {
    size_t begin;
    size_t end;
    const AddedToken* token;  // Null for the text between tokens.
  };
  // Leftmost, then longest. A special token counts only where all its bytes are the template's.
  std::vector<Segment> split(const TracedText& text) const;

 private:
  const AddedToken* longest_at(const TracedText& text, size_t begin) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace kvstress
