#include "tasks/registry.h"

#include <algorithm>

#include "common/error.h"
#include "common/options.h"
#include "common/text.h"

namespace kvstress {
namespace {

template <typename Entry>
const Entry* find_named(std::span<const Entry> entries, std::string_view name) {
  for (const Entry& entry : entries) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

template <typename Entry>
std::string names_of(std::span<const Entry> entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.emplace_back(entry.name);
  return join(names, ", ");
}

}  // namespace

std::vector<OptionInfo> task_options(const TaskEntry& entry) {
  Options options("task", entry.name);
  try {
    entry.make(options);
  } catch (const Error&) {
    // A task with a required key refuses its bare name, but has asked for its keys by then.
  }
  return options.asked();
}

std::vector<std::string> expand_suites(std::span<const std::string> specs) {
  SpecList expanded;
  for (const std::string& spec : specs) {
    const Options options("task", spec);
    const Suite* suite = find_named(all_suites(), options.name());
    if (suite == nullptr) {
      expanded.add_swept(options.spec());
      continue;
    }
    const std::vector<std::string> parts = split(options.spec(), ':');
    for (const std::string& member : split(suite->specs, ',')) {
      expanded.add_swept(with_settings(member, std::span(parts).subspan(1)));
    }
  }
  return expanded.specs();
}

std::unique_ptr<Task> make_task(std::string_view spec) {
  Options options("task", spec);
  const TaskEntry* entry = find_named(all_tasks(), options.name());
  if (entry == nullptr) {
    options.refuse(fmt::format("unknown name; the tasks are: {}; the suites are: {}",
                               names_of(all_tasks()), names_of(all_suites())));
  }
  std::unique_ptr<Task> task = entry->make(options);
  options.refuse_unknown_keys();
  return task;
}

}  // namespace kvstress
