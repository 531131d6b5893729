// Finds what policies ask to know of a tokenizer and of a sample.
#pragma once

#include "datasets/filler.h"
#include "engine/sweep/prompt.h"
#include "tasks/sample.h"
#include "tokenizer/chat.h"

namespace kvstress {

Wants wants_of(std::span<const Compression> cells);

class FactFinder {
 public:
  // The filler is read only if its counts are wanted. The format must outlive this.
  FactFinder(const PromptFormat& format, FillerSource& filler, Wants wants, int64_t seed);

  // For one of the sample's requests, whose context is `context`.
  SampleFacts facts_of(int index, const Sample& sample, std::span<const int> context) const;

 private:
  const PromptFormat& format_;
  Wants wants_;
  int64_t seed_;
  std::vector<int> chat_opening_;
  std::shared_ptr<const TokenizerFacts> tokenizer_facts_;
};

// The tokens that overlap each occurrence of an answer's text.
std::vector<TokenSpan> find_answers(const Tokenizer& tokenizer, std::span<const int> ids,
                                    std::span<const std::string> answers);

// Whether an oracle would find anything to mark.
bool has_needle(const Tokenizer& tokenizer, const Sample& sample);

}  // namespace kvstress
