// The running text that probes bury their needles in.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "common/rng.h"

namespace kvstress {

// An endless sequence of sentences.
class SentenceStream {
 public:
  virtual ~SentenceStream() = default;

  // The next sentence, after its separator: two newlines if it opens a paragraph, and otherwise a
  // space, in the scripts that use one.
  virtual std::string next() = 0;
  // Whether a text ran out, so that the stream has begun to give it a second time.
  virtual bool has_repeated() const { return false; }
};

class Filler {
 public:
  virtual ~Filler() = default;

  // The same `rng` gives the same sentences. The Filler must outlive the stream.
  virtual std::unique_ptr<SentenceStream> stream(Rng rng) const = 0;
  // SHA-256 of the cleaned text, so the same for a file however it was saved.
  virtual std::string digest() const = 0;
};

// What `--filler` names. It is read at first use, and once, however many tasks share it.
class FillerSource {
 public:
  static constexpr std::string_view kBuiltIn = "built-in";

  // Empty or "built-in", "c4", or the path of a text or JSON Lines file, gzipped or not.
  explicit FillerSource(std::string_view name = kBuiltIn);

  const std::string& name() const { return name_; }
  const Filler& get();

 private:
  std::string name_;
  std::mutex mutex_;
  std::unique_ptr<Filler> filler_;
};

}  // namespace kvstress
