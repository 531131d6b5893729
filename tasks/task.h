// What every task offers. A Task is a parsed spec; preparing it for a model gives its SampleSet.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/budget.h"
#include "tasks/sample.h"

namespace kvstress {

class FillerSource;
class PromptFormat;

// A task's inputs. What the pointers lead to must outlive the SampleSet.
struct TaskSetup {
  // The tokenizer, with the chat template unless there is none or `--chat off` was given.
  const PromptFormat* format = nullptr;
  // `--chat on`. Probes use a template whenever there is one; benchmarks only when it is forced.
  bool chat_forced = false;
  int window = 0;              // The model's positions.
  bool beyond_window = false;  // Longer probes are allowed, with a warning.
  std::optional<int> length;   // Given exactly when Task::has_length().
  uint64_t seed = 0;
  // One for the whole run (datasets/filler.h). It reads nothing until a task asks for text.
  FillerSource* filler = nullptr;
  std::optional<std::filesystem::path> data_dir;
  // `--fewshot` and `--samples`, if given. The task's own keys of those names outrank them.
  std::optional<int> fewshot;
  std::optional<int> samples;
};

// The data or filler that samples are made from. A run refuses to resume when the digest changes.
struct DataInfo {
  std::string source;            // For people: a file, a data set's id, or "built-in".
  std::string digest;            // SHA-256. It does not depend on how many samples are taken.
  std::optional<int64_t> items;  // Of the split as found; none for filler.
  std::optional<int64_t> official_items;  // If this differs from `items`, the split is partial.
  int fewshot = 0;
};

// The samples of one task at one length. All members may be called from several threads.
class SampleSet {
 public:
  virtual ~SampleSet() = default;

  virtual int size() const = 0;
  // Depends only on the index, the seed, the task and its inputs, and never on size().
  virtual Sample sample(int index) const = 0;
  // One response per script, in order. The main metric comes first. A metric that has no meaning
  // for this sample is left out.
  virtual std::vector<Score> score(const Sample& sample,
                                   std::span<const Response> responses) const = 0;
  virtual DataInfo data() const = 0;
  // Whole sentences that hold for every cell of the set, such as that the split is partial.
  virtual std::vector<std::string> warnings() const { return {}; }
};

// Making one reads no file, so that `list` and errors in a spec cost nothing.
class Task {
 public:
  virtual ~Task() = default;

  virtual RequestKind kind() const = 0;
  // Whether samples are fitted to `--lengths`. Otherwise the task's cells have no length.
  virtual bool has_length() const { return false; }
  // The main metric first.
  virtual std::vector<MetricDescription> metrics() const = 0;
  // What a model scores that gives any of the context's values, whatever the question.
  virtual double chance() const { return 0; }
  // The reason, if the regime has no meaning here. By default this follows from kind().
  virtual std::optional<std::string> why_not_in(Regime regime) const;

  // Reads or downloads the data and makes every check, so that no sample fails later.
  // The Task must outlive the result.
  virtual std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const = 0;

  // Scores a reply's answer from text alone, as `kvstress score` must. It may use only the fields
  // of SampleText that a probe line holds. Tasks that do not generate keep the default: it throws.
  virtual std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const;
};

}  // namespace kvstress
