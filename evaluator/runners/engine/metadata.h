// What the sweep is told of a tokenizer and a sample: policies' metadata, and the needles to count.
#pragma once

#include "datasets/filler.h"
#include "engine/sweep/prompt.h"
#include "records/sample_record.h"
#include "tasks/task.h"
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

// Whether an oracle would find anything to mark.
bool has_needle(const Tokenizer& tokenizer, const Sample& sample);

// Those that the main metric depends on. A conversation's first reply is only its control.
std::vector<AskedNeedle> asked_needles(const Sample& sample);

// Nothing, without a needle. `held` is as long as `needles`.
std::optional<NeedleSurvival> survival_of(std::span<const AskedNeedle> needles,
                                          std::span<const NeedleHeld> held);

}  // namespace kvstress
