#include "evaluator/tools/predictions.h"

#include "common/error.h"
#include "common/json.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/plan/workload.h"
#include "evaluator/run/loop.h"
#include "evaluator/run/planning.h"
#include "evaluator/tools/merge/merge.h"
#include "tasks/reply.h"

namespace kvstress {
namespace {

void require_lines(const TaskSet& set) {
  if (set.samples->size() == 0 || set.samples->sample(0).scripts[0].history() != History::kOwnText)
    return;
  throw Error("{}: a probe line cannot say that the model writes its own gap; use mode=forced",
              set.name);
}

void add_ids(Json& line, const Sample& sample) {
  for (const Script& script : sample.scripts) {
    Json& target = sample.scripts.size() == 1 ? line : line["requests"].emplace_back();
    if (script.kind() != RequestKind::kScore) target["context_ids"] = script.context();
    if (script.kind() == RequestKind::kGenerate) {
      // All that stands between the context and the last reply.
      const std::vector<int> prompt = script.turns().back().prompt();
      target["question_ids"] =
          std::vector(prompt.begin() + std::ssize(script.context()), prompt.end());
    }
    for (const Choice& choice : script.choices()) {
      Json& ids = target["choice_ids"].emplace_back();
      ids["context"] = choice.context;
      ids["continuation"] = choice.continuation;
    }
  }
}

// What `score` must repeat of the task in its report.
void add_task_fields(Json& line, const TaskDescription& task) {
  if (task.fewshot > 0) line["fewshot"] = task.fewshot;
  if (task.is_partial()) {
    line["split_items"] = *task.items;
    line["official_items"] = *task.official_items;
  }
  if (!task.warnings.empty()) line["task_warnings"] = messages_of(task.warnings);
}

Json probe_line(const TaskSet& set, int index, const Sample& sample, const Tokenizer& tokenizer) {
  const SampleText& text = sample.text;
  Json line;
  line["id"] = set.length ? fmt::format("{}/{}/{}", set.name, *set.length, index)
                          : fmt::format("{}/{}", set.name, index);
  line["task"] = set.name;
  line["context"] = text.context;
  line["question"] = text.question;
  if (!text.conversation.empty()) line.update(parse_json(text.conversation, set.name));
  line["answer_prefix"] = text.answer_prefix;
  line["answer"] = text.answers;
  line["max_new_tokens"] = text.max_new_tokens;
  if (const auto& thinking = sample.scripts[0].steps.back().thinking)
    line["max_thought_tokens"] = thinking->max_tokens;
  if (!text.stop_strings.empty()) line["stop_strings"] = text.stop_strings;
  if (set.task->kind() == RequestKind::kGenerate &&
      reply_form(sample, tokenizer).starts_in_thoughts) {
    line["starts_in_thoughts"] = true;
  }
  if (!text.classes.empty()) line["all_classes"] = text.classes;
  line["length"] = set.length ? Json(*set.length) : Json();
  line["sample"] = index;
  if (sample.item) line["item"] = *sample.item;
  if (!sample.shots.empty()) line["shots"] = sample.shots;
  if (const std::optional<double> depth = sample.depth()) line["depth"] = *depth;
  if (!sample.warnings.empty()) line["warnings"] = sample.warnings;
  line["prompt_tokens"] = sample.prompt_tokens();
  // A line holds only a conversation's last turn, so its score must not pair with those of `run`.
  line["prompt_sha256"] = text.earlier_answers.empty() ? sample.prompt_digest() : text.digest();
  line["text_sha256"] = text.digest();
  return line;
}

}  // namespace

void write_probes(RunConfig config, const ProbeOptions& options, const Notice& notice,
                  const std::function<void(std::string_view)>& emit) {
  // A program must know to put the answer prefix after the thoughts, so it has to ask for them.
  if (!config.max_thought_tokens) config.max_thought_tokens = 0;
  resolve_tasks(config);
  ModelSource source(config.model);
  Workload workload(config);
  workload.prepare(source, stated_window(source, notice));
  std::map<std::string, TaskDescription> tasks;
  for (const TaskDescription& task : workload.descriptions()) {
    tasks[task.name] = task;
    for (const std::string& warning : messages_of(task.warnings))
      notice(task.name + ": " + warning);
  }
  notice_idle_sample_settings(config, workload, /*policy_reads_filler=*/false, notice);
  for (const TaskSet& set : workload.sets()) require_lines(set);
  for (const TaskSet& set : workload.sets()) {
    for (int index = 0; index < set.samples->size(); ++index) {
      const Sample sample = set.samples->sample(index);
      Json line = probe_line(set, index, sample, workload.format().tokenizer());
      line["model"] = source.name();
      add_task_fields(line, tasks.at(set.name));
      if (options.with_ids) add_ids(line, sample);
      emit(dump_json(line));
    }
  }
}

// The records join `out` as a merge's do, since it may hold other programs with their own `full`.
Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice) {
  refuse_shared_file(sets);
  ProbeFile file(probes);
  const std::unique_ptr<Runner> runner = make_predictions_runner(file, sets);
  Manifest& manifest = file.manifest;
  manifest.origins = {runner->origin()};
  for (const PredictionSet& set : sets) {
    if (!set.label.empty()) manifest.config.labels.policies.push_back({set.name, set.label});
  }
  for (const TaskSet& set : file.sets) plan_cells(*runner, set, manifest);

  const RecordIndex none(manifest);
  std::vector<SampleRecord> records;
  for (size_t i = 0; i < file.sets.size(); ++i) {
    PendingSamples(file.sets[i], manifest.plan[i], none)
        .answer(*runner, [&](std::span<Answer> all) {
          for (Answer& answer : all) records.push_back(std::move(answer.record));
        });
  }
  const auto visit_records = [&](const auto& visit) { std::ranges::for_each(records, visit); };
  Report report = merge_runs({{"these predictions", manifest, visit_records}}, out);
  const Cell* added = report.find_cell(records.at(0).cell);
  if (added != nullptr && report.find_cell(added->reference_key()) == nullptr) {
    notice("No set of predictions is named full, so these have no reference to compare with");
  }
  return report;
}

}  // namespace kvstress
