// What a few policies need to know of a sample besides its keys, values and queries.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/script.h"

namespace kvstress {

// From the tokenizer, and the same for a whole run.
struct TokenizerMetadata {
  std::vector<bool> is_special;     // By id.
  std::vector<int> filler_counts;   // By id. Only with MetadataRequest::filler_counts.
  std::vector<int> repeat_request;  // KVzip's instructions for a first chunk, and for a later one.
  std::vector<int> resume_request;
  std::vector<int> chat_closing;
  std::vector<int> newline;
};

struct SampleMetadata {
  uint64_t random_seed = 0;   // From the run's seed and the sample's index.
  int opening_tokens = 0;     // The chat template's, at the context's start.
  std::vector<Span> needles;  // The statements that the answer needs.
  std::vector<Span>
      answers;  // Every literal occurrence of an answer. With MetadataRequest::answers.
  std::shared_ptr<const TokenizerMetadata> tokenizer;
};

// The facts that take work to find, or that may be missing.
struct MetadataRequest {
  bool tokenizer = false;
  bool filler_counts = false;
  bool answers = false;

  void operator|=(const MetadataRequest& other) {
    tokenizer |= other.tokenizer;
    filler_counts |= other.filler_counts;
    answers |= other.answers;
  }
};

}  // namespace kvstress
