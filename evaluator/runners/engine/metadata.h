// Finds what policies ask to know of a tokenizer and of a sample.
#pragma once

#include "datasets/filler.h"
#include "engine/sweep/prompt.h"
#include "tasks/sample.h"
#include "tokenizer/chat.h"

namespace kvstress {

MetadataRequest metadata_request_of(std::span<const Compression> cells);

class MetadataBuilder {
 public:
  // The filler is read only if its counts are wanted. The format must outlive this.
  MetadataBuilder(const PromptFormat& format, FillerSource& filler,
                  MetadataRequest metadata_request, int64_t seed);

  // For one of the sample's requests, whose context is `context`.
  SampleMetadata metadata_of(int index, const Sample& sample, std::span<const int> context) const;

 private:
  const PromptFormat& format_;
  MetadataRequest request_;
  int64_t seed_;
  std::vector<int> chat_opening_;
  std::shared_ptr<const TokenizerMetadata> tokenizer_metadata_;
};

// The tokens that overlap each occurrence of an answer's text.
std::vector<Span> find_answers(const Tokenizer& tokenizer, std::span<const int> ids,
                               std::span<const std::string> answers);

// Whether an oracle would find anything to mark.
bool has_needle(const Tokenizer& tokenizer, const Sample& sample);

}  // namespace kvstress
