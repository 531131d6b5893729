// The tasks of LongBench v1 (Bai et al. 2023, arXiv:2308.14508), and how each is scored.
#pragma once

#include <string_view>

#include "tasks/task.h"

namespace kvstress {

enum class LongBenchMetric {
  kF1,
  kRougeL,
  kClassification,
  kRetrieval,
  kCount,
  kCodeSimilarity,
  kNeedsSegmentation,  // Over Chinese words, as jieba's dictionary cuts them.
};

enum class LongBenchForm {
  kChat,
  kCode,      // No chat template.
  kExamples,  // No chat template, and only the first line is scored.
};

struct LongBenchTask {
  std::string_view name;
  LongBenchMetric metric;
  int max_new_tokens = 0;
  std::string_view our_prompt;  // For want of LongBench's own. It has {context} and {input}.
  LongBenchForm form = LongBenchForm::kChat;
  int records = 200;
};

const LongBenchTask* find_longbench_task(std::string_view name);

}  // namespace kvstress
