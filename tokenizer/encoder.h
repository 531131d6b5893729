// Runs a pipeline: added tokens, normalisers, pre-tokenisers and the model.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/pipeline.h"

namespace kvstress {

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
