// Byte-pair encoding of one piece of text, as `tokenizers` does it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace kvstress {

struct BpeOptions {
  std::optional<std::string> unknown_token;  // Without one, unknown characters vanish.
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // A piece that is a token is taken whole.
};

class Bpe {
 public:
  // `tokens` is indexed by id, with empty strings in any gaps.
  Bpe(std::vector<std::string> tokens, BpeOptions options);
  Bpe(const Bpe&) = delete;
  Bpe& operator=(const Bpe&) = delete;

  // Merges are added best first.
  void add_merge(std::string_view left, std::string_view right);

  // Appends the piece's ids, in time n log n.
  void encode(std::string_view piece, std::vector<int>& ids) const;

 private:
  static constexpr int kNoId = -1;

  struct Merge {
    int rank;
    int id;
  };

  int find(std::string_view token) const;
  std::vector<int> symbols_of(std::string_view piece) const;

  std::vector<std::string> tokens_;
  BpeOptions options_;
  std::unordered_map<std::string_view, int> ids_;  // Views of tokens_.
  std::unordered_map<uint64_t, Merge> merges_;     // By the pair's two ids.
  int merge_count_ = 0;
  int unknown_id_ = kNoId;
  std::array<int, 256> byte_ids_{};
};

}  // namespace kvstress
