// The tables of tasks and suites. They feed `list`, error messages and the shared tests.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/options.h"
#include "tasks/task.h"

namespace kvstress {

enum class TaskFamily { kProbe, kRuler, kStandard };

struct TaskEntry {
  std::string_view name;
  TaskFamily family;
  std::string_view summary;  // One line: what it asks, and what that exposes.
  // Asks `options` for every key of the task before it refuses a missing one, and reads no file.
  std::unique_ptr<Task> (*make)(Options& options);
};

struct Suite {
  std::string_view name;
  std::string_view summary;
  std::string_view specs;  // Comma-separated, as a user would write them.
};

std::span<const TaskEntry> all_tasks();
std::span<const Suite> all_suites();

// The keys that a task takes, for `list`.
std::vector<OptionInfo> task_options(const TaskEntry& entry);

// Replaces each suite by its tasks, and keeps the first of equal specs. Keys given to a suite, as
// in `zero-shot:samples=100`, go to each of its tasks and outrank the suite's own.
std::vector<std::string> expand_suites(std::span<const std::string> specs);

// From `name:key=value`. An unknown name or key is an Error that lists the valid ones.
std::unique_ptr<Task> make_task(std::string_view spec);

}  // namespace kvstress
