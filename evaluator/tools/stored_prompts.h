// Makes a stored run's prompts again, for its page.
#pragma once

#include "evaluator/plan/manifest.h"
#include "reports/shown_prompt.h"

namespace kvstress {

// Each is decoded from tokens that have the record's digest, so it is what the model read, or it is
// missing. This needs the tokenizer and the data, downloads nothing, and tells `notice` what it
// lacks.
std::vector<ShownPrompt> stored_prompts(const StoredRun& run,
                                        std::span<const SampleRecord* const> records,
                                        const Notice& notice);

}  // namespace kvstress
