// Settings that were given and change nothing, which the user would otherwise take to be in force.
#include "common/lists.h"
#include "common/options.h"
#include "evaluator/plan/workload.h"

namespace kvstress {
namespace {

bool has_thinking_mode(const PromptFormat& format) {
  const PromptText prompt{.context = "Context.", .question = " Question?"};
  return format.render(prompt) != format.without_thinking().render(prompt);
}

bool all_tasks_have_own_samples(const RunConfig& config) {
  return std::ranges::all_of(config.grids, [](const Grid& grid) {
    return std::ranges::all_of(grid.tasks, [](const std::string& spec) {
      return Options("task", spec).given("samples").has_value();
    });
  });
}

}  // namespace

void notice_if_given(const RunConfig& config, std::string_view flag, std::string_view reason,
                     const Notice& notice) {
  if (holds(config.given, flag)) notice(fmt::format("--{} has no effect: {}", flag, reason));
}

void notice_idle_sample_settings(const RunConfig& config, const Workload& workload,
                                 bool policy_reads_filler, const Notice& notice) {
  const std::vector<TaskDescription> tasks = workload.descriptions();
  const auto tell = [&](std::string_view flag, std::string_view reason) {
    notice_if_given(config, flag, reason, notice);
  };
  const auto has_length = [](const TaskSet& set) { return set.length.has_value(); };
  const auto takes_shots = [&](const auto& task) { return task.fewshot == config.fewshot; };
  const auto takes_filler = [&](const auto& task) {
    return task.data_source == workload.filler().name();
  };
  const auto generates = [](const TaskSet& set) {
    return set.task->kind() == RequestKind::kGenerate;
  };
  const auto is_made_up = [](const auto& task) { return is_probe(task.name); };

  if (std::ranges::none_of(workload.sets(), has_length)) {
    tell("lengths", "the items of these tasks have lengths of their own");
  }
  if (all_tasks_have_own_samples(config)) tell("samples", "each task has a number of its own");
  if (config.fewshot > 0 && std::ranges::none_of(tasks, takes_shots)) {
    tell("fewshot", "these tasks take no examples, or have a number of their own");
  }
  if (config.filler != FillerSource::kBuiltIn && !policy_reads_filler &&
      std::ranges::none_of(tasks, takes_filler)) {
    tell("filler", "none of these tasks reads it; a probe does with haystack=filler");
  }
  if (config.data_dir && !config.filler.starts_with(config.data_dir->string()) &&
      std::ranges::all_of(tasks, is_made_up)) {
    tell("data-dir", "these tasks read no data");
  }
  if (config.thinking && !has_thinking_mode(workload.format())) {
    tell("thinking", workload.format().is_chat() ? "the model's chat template has no such mode"
                                                 : "no chat template is used");
  } else if (config.thinking && std::ranges::none_of(workload.sets(), generates)) {
    tell("thinking", "these tasks are scored from log-probabilities, with no room for thoughts");
  }
}

}  // namespace kvstress
