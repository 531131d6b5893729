#include "evaluator/plan/workload.h"

#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/text.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/settings/config.h"
#include "tasks/metrics/graded.h"
#include "tasks/registry.h"
#include "tasks/standard/perplexity.h"
#include "tasks/thinking.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

bool is_of_family(std::string_view spec, TaskFamily family) {
  const std::string name = Options("task", spec).name();
  const auto tasks = all_tasks();
  return std::ranges::any_of(
      tasks, [&](const TaskEntry& entry) { return entry.name == name && entry.family == family; });
}

bool is_filler_file(const std::string& filler) {
  const std::string name = ascii_lower(filler);
  return name != FillerSource::kBuiltIn && name != "c4";
}

// All of a sample's replies stand in one line of samples.jsonl.
constexpr int64_t kMostRepeatedTokens = 1 << 21;

bool all_tasks_have_own_samples(const RunConfig& config) {
  return std::ranges::all_of(config.grids, [](const Grid& grid) {
    return std::ranges::all_of(grid.tasks, [](const std::string& spec) {
      return Options("task", spec).given("samples").has_value();
    });
  });
}

}  // namespace

bool is_probe(std::string_view spec) { return is_of_family(spec, TaskFamily::kProbe); }

void resolve_tasks(RunConfig& config) {
  for (Grid& grid : config.grids) {
    grid.tasks = expand_suites(grid.tasks);
    check_sweep_size(config);
    for (const std::string& spec : grid.tasks) make_task(spec);
    if (!grid.samples && std::ranges::all_of(grid.tasks, is_probe)) {
      grid.samples = config.until_decided ? kDefaultMostSamples : kDefaultProbeSamples;
    }
  }
  measure_limited_metric(config, config.metric);
  resolve_data(config);
}

void resolve_data(RunConfig& config) {
  std::error_code error;
  if (config.data_dir) {
    if (!fs::is_directory(*config.data_dir, error)) {
      refuse_if_forbidden(*config.data_dir);
      throw Error("--data-dir {} is not a folder", config.data_dir->string());
    }
    config.data_dir = pinned_path(*config.data_dir);
    // With a folder of data, nothing is downloaded.
    if (ascii_lower(config.filler) == "c4") config.filler = first_c4_shard(*config.data_dir).name();
  }
  if (!is_filler_file(config.filler)) {
    config.filler = ascii_lower(config.filler);
  } else if (is_file(config.filler)) {
    config.filler = pinned_path(config.filler).string();
  }
}

std::string task_label(std::string_view spec) {
  std::vector<std::string> parts = split(trim(spec), ':');
  parts[0] = ascii_lower(trim(parts[0]));
  std::erase_if(parts, [](std::string_view part) {
    return ascii_lower(trim(part.substr(0, part.find('=')))) == "samples";
  });
  return join(parts, ":");
}

TaskDescription describe_task(const std::string& label, const Task& task, const RunConfig& config) {
  TaskDescription description{.name = label,
                              .is_probe = !is_of_family(label, TaskFamily::kStandard),
                              .metrics = metrics_with(task, config.metrics)};
  for (MetricDescription& metric : description.metrics) metric.is_anytime = config.until_decided;
  return description;
}

void measure_limited_metric(RunConfig& config, const std::optional<std::string>& metric) {
  const std::string whole = split(metric.value_or(""), '@')[0];
  if (holds(graded_metric_names(), whole)) add_new(config.metrics, whole);
}

Workload::Workload(RunConfig config) : config_(std::move(config)), filler_(config_.filler) {
  for (const Grid& grid : config_.grids) {
    for (const std::string& spec : grid.tasks) tasks_[spec] = make_task(spec);
  }
  if (is_filler_file(config_.filler)) filler_.get();
}

void Workload::prepare(ModelSource& source, int window) {
  format_ = open_prompt_format(source, config_.chat, config_.thinking);
  window_ = window;
  for (size_t index = 0; index < config_.grids.size(); ++index) {
    const Grid& grid = config_.grids[index];
    for (const std::string& spec : grid.tasks) {
      if (!tasks_.at(spec)->has_length()) {
        add_set(index, spec, std::nullopt);
        continue;
      }
      for (const int length : grid.lengths) add_set(index, spec, length);
    }
  }
}

int stated_window(ModelSource& source, const Notice& notice) {
  const std::optional<int> window = load_max_positions(source.with_tokenizer());
  if (!window) notice("The model's config states no window, so lengths are not checked against it");
  return window.value_or(kMaxLength);
}

void Workload::make_room_for_thoughts(TaskSet& set) const {
  const int window = set.setup.window;
  const int most = config_.max_thought_tokens.value_or(std::min(kDefaultThoughtTokens, window / 2));
  set.thinks = most > 0 && model_thinks(*format_, config_.thinking) &&
               leaves_room_to_think(set.samples->sample(0), *format_);
  if (!set.thinks) return;
  if (!config_.beyond_window) {
    if (most >= window)
      throw Error("--max-thought-tokens {} fills all of the model's {} positions", most, window);
    set.setup.window -= most;
    set.samples =
        within(fmt::format("with {} of {} positions kept for thoughts (--max-thought-tokens)", most,
                           window),
               [&] { return set.task->prepare(set.setup); });
  }
  set.samples = with_thoughts(std::move(set.samples), *format_, most);
}

TaskSet Workload::make_set(const std::string& spec, const Task& task, std::optional<int> length,
                           std::optional<int> samples, uint64_t seed) const {
  const TaskSetup setup{.format = &*format_,
                        .chat_forced = config_.chat == ChatMode::kOn,
                        .window = window_,
                        .beyond_window = config_.beyond_window,
                        .length = length,
                        .seed = seed,
                        .filler = &filler_,
                        .data_dir = config_.data_dir,
                        .fewshot = config_.fewshot,
                        .samples = samples};
  TaskSet set{task_label(spec), length, &task, task.prepare(setup), {}, setup};
  set.metrics = metrics_with(task, config_.metrics);
  set.grading = grading_for(set.metrics);
  if (task.kind() == RequestKind::kGenerate) {
    make_room_for_thoughts(set);
    set.sampling = config_.sampling;
    set.sampling.seed = setup.seed;
    if (set.sampling.only_repeat) set.sampling.repeats = 1;
    // Only a plain greedy reply can be told from the ranks along `full`'s.
    set.grading.decodes |= set.thinks || set.sampling.is_on();
  }
  if (const int64_t repeats = set.sampling.repeats; repeats > 1) {
    const int cap = set.samples->sample(0).scripts[0].max_new_tokens();
    if (repeats * cap > kMostRepeatedTokens) {
      throw Error("{}: {} repeats of up to {} tokens are more than the {} that one record holds",
                  set.name, repeats, cap, kMostRepeatedTokens);
    }
  }
  return set;
}

void Workload::add_set(size_t grid, const std::string& spec, std::optional<int> length) {
  TaskSet set = make_set(spec, *tasks_.at(spec), length, config_.grids[grid].samples, config_.seed);
  set.grids = {grid};
  for (TaskSet& known : sets_) {
    if (known.name != set.name || known.length != set.length) continue;
    // Every cell of a task and length sees the same samples, so the largest request decides.
    if (set.samples->size() > known.samples->size()) known.samples = std::move(set.samples);
    add_new(known.grids, grid);
    return;
  }
  sets_.push_back(std::move(set));
}

std::vector<TaskDescription> Workload::descriptions() const {
  std::vector<TaskDescription> tasks;
  for (const TaskSet& set : sets_) {
    TaskDescription* task = find_named(tasks, set.name);
    if (task == nullptr) {
      task = &tasks.emplace_back(describe_task(set.name, *set.task, config_));
      const DataInfo data = set.samples->data();
      task->data_source = data.source;
      task->data_digest = data.digest;
      task->items = data.items;
      task->official_items = data.official_items;
      task->fewshot = data.fewshot;
    }
    for (const std::string& warning : set.samples->warnings()) {
      add_new(task->warnings, {warning, set.length});
    }
  }
  return tasks;
}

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
  if (std::ranges::none_of(workload.sets(), generates)) tell("metrics", "no task here generates");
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
  if (std::ranges::none_of(workload.sets(), generates))
    tell("temperature", "no task here generates");
  if (std::ranges::any_of(workload.sets(), &TaskSet::thinks)) return;
  const bool has_room = config.max_thought_tokens != 0;
  if (has_room) tell("max-thought-tokens", "no reply here has thoughts; see --thinking");
  if (!config.thinking) return;
  if (!workload.format().is_chat()) {
    tell("thinking", "no chat template is used");
  } else if (!model_thinks(workload.format(), true)) {
    tell("thinking", "the model has no such mode");
  } else if (has_room) {
    tell("thinking",
         std::ranges::none_of(workload.sets(), generates)
             ? "these tasks are scored from log-probabilities, with no room for thoughts"
             : "these tasks begin the reply themselves, or take the chat template only "
               "with --chat on");
  }
}

}  // namespace kvstress
