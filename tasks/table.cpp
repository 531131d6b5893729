// Every task and suite. A new one is a declaration and a line here.
#include "tasks/registry.h"

namespace kvstress {

std::span<const TaskEntry> all_tasks() {
  static const std::vector<TaskEntry> kTasks = {};
  return kTasks;
}

std::span<const Suite> all_suites() {
  static const std::vector<Suite> kSuites = {};
  return kSuites;
}

}  // namespace kvstress
