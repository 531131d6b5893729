// Samples from records that already hold their whole prompt.
#pragma once

#include "datasets/records.h"
#include "tasks/task.h"

namespace kvstress {

struct WordedRecord {
  SampleText text;
  std::string place;  // The file and line, for messages.
};

// What becomes of a prompt that is too long for the model.
enum class Overflow {
  kRefuse,         // RULER: a cut could take the needle.
  kCutMiddle,      // LongBench.
  kCutMiddleV2,    // LongBench v2, which has another usual limit, and keeps all of an odd one.
  kCutContextEnd,  // kvpress.
};

struct WordedSplit {
  std::string task;  // Seeds the order.
  std::string source;
  std::vector<WordedRecord> records;
  std::optional<int64_t> official_items;
  std::vector<std::string> warnings;
  std::optional<int> samples;  // The task's own key.
  Overflow overflow = Overflow::kRefuse;
  std::optional<int> max_length;  // Of a prompt that may be cut, without the chat wrapper.
  bool uses_chat = true;          // If the model has a template.
};

// Replies are scored by `task.score_reply`, and `task` must outlive the result.
std::unique_ptr<SampleSet> make_worded_set(WordedSplit split, const Task& task,
                                           const TaskSetup& setup);

// A sample that generates from this text.
Sample sample_of_text(SampleText text, const PromptFormat& format);
// Of its prompt and its cap.
int tokens_taken(const Sample& sample);

// A list or one text, and not an empty list.
std::vector<std::string> answers_in(const Record& value);

}  // namespace kvstress
