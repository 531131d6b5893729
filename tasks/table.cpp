// Every task and suite. A new one is a declaration and a line here.
#include "tasks/registry.h"

namespace kvstress {

std::unique_ptr<Task> make_uuid(Options& options);
std::unique_ptr<Task> make_passkey(Options& options);

std::span<const TaskEntry> all_tasks() {
  static const std::vector<TaskEntry> kTasks = {
      {"uuid", TaskFamily::kProbe,
       "A private key, filler, then the request for it: past attention does not predict future "
       "need",
       make_uuid},
      {"passkey", TaskFamily::kProbe, "One number hidden in noise: recall at its simplest",
       make_passkey},
  };
  return kTasks;
}

std::span<const Suite> all_suites() {
  static const std::vector<Suite> kSuites = {};
  return kSuites;
}

}  // namespace kvstress
