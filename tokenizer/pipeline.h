// A tokenizer's steps, in the one shape into which all three file formats are read.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/added_tokens.h"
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

}  // namespace kvstress
