#include "evaluator/run/probes.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "evaluator/run/model.h"
#include "evaluator/run/set_sweep.h"

namespace kvstress {
namespace {

void add_ids(Json& line, const Sample& sample) {
  for (const Request& request : sample.requests) {
    Json& target = sample.requests.size() == 1 ? line : line["requests"].emplace_back();
    if (request.kind != RequestKind::kScore) target["context_ids"] = request.context;
    if (request.kind == RequestKind::kGenerate) target["question_ids"] = request.question;
    for (const Continuation& choice : request.choices) {
      Json& ids = target["choice_ids"].emplace_back();
      ids["context"] = choice.context;
      ids["continuation"] = choice.ids;
    }
  }
}

Json probe_line(const WorkSet& set, int index, const Sample& sample) {
  const SampleText& text = sample.text;
  Json line;
  line["id"] = set.length ? fmt::format("{}/{}/{}", set.name, *set.length, index)
                          : fmt::format("{}/{}", set.name, index);
  line["task"] = set.name;
  line["context"] = text.context;
  line["question"] = text.question;
  line["answer_prefix"] = text.answer_prefix;
  line["answer"] = text.answers;
  line["max_new_tokens"] = text.max_new_tokens;
  if (!text.stop_strings.empty()) line["stop_strings"] = text.stop_strings;
  if (!text.classes.empty()) line["all_classes"] = text.classes;
  line["length"] = set.length ? Json(*set.length) : Json();
  line["sample"] = index;
  if (sample.item) line["item"] = *sample.item;
  if (!sample.shots.empty()) line["shots"] = sample.shots;
  if (!sample.needles.empty()) line["depth"] = sample.needles[0].depth;
  if (!sample.warnings.empty()) line["warnings"] = sample.warnings;
  line["prompt_tokens"] = prompt_tokens(sample);
  line["prompt_sha256"] = prompt_digest(sample);
  line["text_sha256"] = text_digest(text);
  return line;
}

}  // namespace

std::string text_digest(const SampleText& text) {
  return sha256(fmt::format("{}\n{}\n{}\n{}{}{}", text.max_new_tokens, text.context.size(),
                            text.question.size(), text.context, text.question, text.answer_prefix));
}

void write_probes(RunConfig config, const ProbeOptions& options, const Notice& notice,
                  const std::function<void(std::string_view)>& emit) {
  resolve_tasks(config);
  ModelSource source(config.model);
  Workload workload(config);
  PromptFormat format = open_prompt_format(source, config.chat, config.thinking);
  const std::optional<int> window = load_max_positions(source.with_config());
  if (!window) notice("The model's config states no window, so lengths are not checked against it");
  workload.prepare(std::move(format), window.value_or(kMaxLength));
  for (const TaskDescription& task : workload.descriptions()) {
    for (const std::string& warning : task.warnings) notice(task.name + ": " + warning);
  }
  for (const WorkSet& set : workload.sets()) {
    for (int index = 0; index < set.samples->size(); ++index) {
      const Sample sample = set.samples->sample(index);
      Json line = probe_line(set, index, sample);
      if (options.with_ids) add_ids(line, sample);
      emit(dump_json(line));
    }
  }
}

}  // namespace kvstress
