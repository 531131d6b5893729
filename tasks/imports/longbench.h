// What other imports need of LongBench: the names of its tasks, and its files of prompts.
#pragma once

#include <string_view>

#include "tasks/imports/worded_set.h"
#include "tasks/task.h"

namespace kvstress {

bool is_longbench_task(std::string_view name);

// A file of prompt templates, of v1 or v2.
struct LongBenchPrompts {
  const char* path;  // In LongBench's repository.
  const char* sha256;
  const char* folder;  // Under `--data-dir`.
};

// As the key `prompts` says, else beside the file of `records`, under `--data-dir`, or downloaded.
// Nothing means our own wording, of which `split` then warns.
std::optional<DataFile> locate_prompts(const LongBenchPrompts& prompts,
                                       const std::optional<std::string>& key,
                                       const std::optional<std::string>& records,
                                       const TaskSetup& setup, WordedSplit& split);

}  // namespace kvstress
