// A task made and prepared in one step, for the tests of the standard tasks.
#pragma once

#include "common/text.h"
#include "tasks/registry.h"
#include "tests/support/support.h"
#include "tokenizer/chat.h"

namespace kvstress::test {

// With a tiny tokenizer, no chat template and 2,048 positions.
inline TaskSetup plain_setup(std::optional<std::filesystem::path> data_dir = std::nullopt) {
  static const PromptFormat kFormat{Tokenizer(fixture("tokenizer/byte-level"))};
  return {.format = &kFormat, .window = 2048, .data_dir = std::move(data_dir)};
}

struct LoadedTask {
  LoadedTask(const std::string& spec, const TaskSetup& setup)
      : task(make_task(spec)), set(task->prepare(setup)) {}

  Sample of_item(int item) const {
    for (int i = 0; i < set->size(); ++i) {
      if (Sample sample = set->sample(i); sample.item == item) return sample;
    }
    FAIL("no sample is of item ", item);
    return {};
  }

  std::unique_ptr<Task> task;
  std::unique_ptr<SampleSet> set;
};

using Files = std::vector<std::pair<std::string, std::string>>;

struct DataDir : TempDir {
  explicit DataDir(const Files& files) {
    for (const auto& file : files) write(file.first, file.second);
  }
  TaskSetup setup() const { return plain_setup(path()); }
};

inline std::string warnings_of(const LoadedTask& prepared) {
  return join(prepared.set->warnings(), " ");
}

inline std::string refusal(const std::string& spec, const TaskSetup& setup) {
  return error_of([&] { const LoadedTask prepared(spec, setup); });
}

}  // namespace kvstress::test
