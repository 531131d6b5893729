// Filler with needles in it, as text.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "datasets/filler.h"
#include "tasks/probe.h"

namespace kvstress {

struct BuriedNeedles {
  std::string text;
  std::vector<Span> places;  // In bytes, one per needle, in the order given.
};

// One sample's stretch of filler, which grows as needed.
class FillerRun {
 public:
  // Sentences that hold one of the `banned` values, in any letter case, are left out.
  FillerRun(std::unique_ptr<SentenceStream> stream, std::span<const std::string> banned);

  // Adds whole sentences until there are this many bytes.
  void grow_to(size_t bytes);
  const std::string& text() const { return text_; }
  bool repeats_within(size_t bytes) const { return first_repeat_ && *first_repeat_ < bytes; }

  // The first `bytes` of the filler, with each needle at the sentence end nearest to its depth.
  BuriedNeedles bury(std::span<const Needle> needles, size_t bytes) const;

 private:
  std::string next_allowed_sentence();
  size_t nearest_sentence_end(double depth, size_t bytes) const;

  std::unique_ptr<SentenceStream> stream_;
  std::vector<std::string> banned_;
  std::string text_;
  std::vector<size_t> sentence_ends_ = {0};
  std::optional<size_t> first_repeat_;
};

}  // namespace kvstress
