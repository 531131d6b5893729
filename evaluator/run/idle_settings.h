// Settings that were given and change nothing, which the user would otherwise take to be in force.
#pragma once

#include <algorithm>

#include "evaluator/store/manifest.h"

namespace kvstress {

inline void notice_idle_fewshot(const RunConfig& config, std::span<const TaskDescription> tasks,
                                const Notice& notice) {
  const auto takes_it = [&](const TaskDescription& task) { return task.fewshot == config.fewshot; };
  if (config.fewshot > 0 && std::none_of(tasks.begin(), tasks.end(), takes_it)) {
    notice("--fewshot has no effect: these tasks take no examples, or have a number of their own");
  }
}

}  // namespace kvstress
