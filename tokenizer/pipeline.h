// A tokenizer's steps, in the one shape into which all three file formats are read.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/error.h"
#include "tokenizer/settings.h"
#include "tokenizer/steps.h"

namespace kvstress {

struct Pipeline {
  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  // Appends the ids of one piece. Its result depends on nothing but the piece.
  std::function<void(std::string_view piece, std::vector<int>& ids)> encode_piece;
  std::string unknown_token;
  std::vector<int> prefix_ids;
  bool prefix_is_bos = false;  // In place of prefix_ids: whichever token the settings call BOS.

  std::vector<std::string> tokens;  // By id, without the added ones; empty in gaps.
  std::vector<Decoder> decoders;
  bool strips_leading_space = false;  // When decoding the start of an input.

  // The merges and the steps' settings in a fixed form, for the digest.
  std::string description;
};

Pipeline read_tokenizer_json(const std::filesystem::path& path);
Pipeline read_vocab_and_merges(const std::filesystem::path& vocab_path,
                               const std::filesystem::path& merges_path,
                               const TokenizerSettings& settings);
Pipeline read_sentencepiece(const std::filesystem::path& path, const TokenizerSettings& settings);

// A tokenizer's steps follow one another, so each could multiply the length of the text.
// NFKC can make 11 bytes of one, and the byte-level alphabet two of each.
inline void check_growth(size_t bytes_before, size_t bytes_after) {
  constexpr size_t kMaxGrowth = 32;
  constexpr size_t kPrefixBytes = 256;
  if (bytes_after <= kMaxGrowth * bytes_before + kPrefixBytes) return;
  throw Error("the tokenizer's steps grow a text to more than the limit of {} times its size",
              kMaxGrowth);
}

// Runs a pipeline: added tokens, normalisers, pre-tokenisers and the model.
class Encoder {
 public:
  // Every added token must have its id, and its text in `tokens`.
  explicit Encoder(Pipeline pipeline);

  const Pipeline& pipeline() const { return pipeline_; }
  bool is_special(int id) const;
  std::vector<int> encode(const TracedText& text, Place place) const;

 private:
  struct Progress {
    size_t input_bytes;
    std::vector<size_t> bytes_by_step;  // What each pre-tokeniser, and then the model, has had.
    std::vector<int> ids;
  };

  TracedText normalize(TracedText text, Place place) const;
  void encode_plain(std::string_view text, Place place, size_t step, Progress& progress) const;
  void encode_cached(std::string_view piece, std::vector<int>& ids) const;
  void encode_as_data(std::string_view piece, std::vector<int>& ids) const;

  Pipeline pipeline_;
  std::vector<bool> special_;  // By id.
  AddedTokenMatcher raw_tokens_;
  AddedTokenMatcher normalized_tokens_;

  mutable std::mutex cache_mutex_;
  mutable std::unordered_map<std::string, std::vector<int>> cache_;  // The ids of pieces seen.
};

}  // namespace kvstress
