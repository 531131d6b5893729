// Probes, prepared for the tiny tokenizers.
#pragma once

#include "datasets/filler.h"
#include "tasks/registry.h"
#include "tests/support/support.h"
#include "tokenizer/chat.h"

namespace kvstress::test {

inline PromptFormat format_of(const std::filesystem::path& folder,
                              ChatMode mode = ChatMode::kAuto) {
  return {Tokenizer(folder), folder, {.mode = mode}};
}

inline const PromptFormat& tiny_chat() {
  static const PromptFormat kFormat = format_of(fixture("tokenizer/byte-level"));
  return kFormat;
}

// A task with all that its samples point to.
struct Prepared {
  explicit Prepared(std::string_view spec, TaskSetup setup = {}, std::string_view filler_name = {})
      : task(make_task(spec)), filler(filler_name) {
    if (setup.format == nullptr) setup.format = &tiny_chat();
    if (setup.window == 0) setup.window = 1 << 20;
    if (!setup.length && task->has_length()) setup.length = 512;
    setup.filler = &filler;
    samples = task->prepare(setup);
  }
  Sample operator[](int index) const { return samples->sample(index); }

  std::unique_ptr<Task> task;
  FillerSource filler;
  std::unique_ptr<SampleSet> samples;
};

inline size_t count_of(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace kvstress::test
