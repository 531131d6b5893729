// A run stores only its prompts' digests. Whoever can make the prompts again lends them to a
// report.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "records/run.h"

namespace kvstress {

struct TextPiece {
  enum Kind {
    kPlain,
    kNote,  // Ours, and no part of the text: "choice 2".
    kNeedle,
    kAnswer,  // Within the needle.
    kParted,  // Of a reply, from where it leaves the other.
    kRight,   // These three set a reply against its answer, as Mark does.
    kWrong,
    kMissing,
  };

  Kind kind = kPlain;
  std::string text;
};

struct ShownPrompt {
  std::vector<TextPiece> pieces;
  std::string why_missing;  // A sentence, if there are none. It quotes no file.
};

// Gives one for each record.
using PromptFinder = std::function<std::vector<ShownPrompt>(
    const StoredRun& run, std::span<const SampleRecord* const> records)>;

}  // namespace kvstress
