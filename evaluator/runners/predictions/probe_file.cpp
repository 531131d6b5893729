#include "evaluator/runners/predictions/probe_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/text.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

std::optional<int> optional_count(const Record& line, std::string_view column) {
  if (!is_filled(line, column)) return std::nullopt;
  const int64_t value = line.integer(column);
  if (value < 0 || value > INT32_MAX) line.at(column).refuse("is out of range");
  return static_cast<int>(value);
}

ProbeLine read_probe(const Record& line) {
  if (Options("task", line.text("task")).name() == "prompts") {
    line.refuse(
        "`prompts` is scored from log-probabilities along full's reply, which predictions lack; "
        "use `kvstress run`, with --endpoint for a server");
  }
  ProbeLine probe{.id = std::string(trim(line.text("id"))), .line = line.line()};
  probe.text = {.context = line.text("context"),
                .question = line.text("question"),
                .answer_prefix = line.has("answer_prefix") ? line.text("answer_prefix") : "",
                .answers = line.one_or_more_texts("answer"),
                .max_new_tokens = optional_count(line, "max_new_tokens").value_or(0)};
  if (probe.text.answers.empty()) line.at("answer").refuse("has no answer");
  if (is_filled(line, "stop_strings")) probe.text.stop_strings = line.texts("stop_strings");
  probe.form = {probe.text.stop_strings, is_filled(line, "starts_in_thoughts")
                                             ? line.flag("starts_in_thoughts")
                                             : ends_in_thoughts("", probe.text.answer_prefix)};
  if (is_filled(line, "all_classes")) probe.text.classes = line.texts("all_classes");
  SampleRecord& record = probe.record;
  record.cell = {.task = task_label(line.text("task")), .length = optional_count(line, "length")};
  record.sample = optional_count(line, "sample").value_or(0);
  record.item = optional_count(line, "item");
  if (is_filled(line, "depth")) record.depth = line.real("depth");
  if (is_filled(line, "warnings")) record.warnings = line.texts("warnings");
  record.expected = probe.text.answers;
  // While the text is as `probes` wrote it, the records pair with those of `run`.
  record.prompt_sha256 = probe.text.digest();
  probe.digests["text_sha256"] = record.prompt_sha256;
  for (const char* column : {"text_sha256", "prompt_sha256"}) {
    if (is_filled(line, column)) probe.digests[column] = trim(line.text(column));
  }
  if (line.has("text_sha256") && line.text("text_sha256") == record.prompt_sha256 &&
      line.has("prompt_sha256")) {
    record.prompt_sha256 = line.text("prompt_sha256");
    record.prompt_tokens = optional_count(line, "prompt_tokens");
  }
  return probe;
}

std::unique_ptr<Task> scoring_task(const std::string& label, const Record& line) {
  try {
    std::unique_ptr<Task> task = make_task(label);
    if (task->kind() == RequestKind::kGenerate) return task;
    throw Error("{} is scored from log-probabilities, not from a reply; use `kvstress run`", label);
  } catch (const Error& error) {
    line.refuse(error.what());
  }
}

void read_task_fields(const Record& line, TaskDescription& task) {
  if (const auto shots = optional_count(line, "fewshot")) task.fewshot = *shots;
  if (const auto items = optional_count(line, "split_items")) task.items = *items;
  if (const auto items = optional_count(line, "official_items")) task.official_items = *items;
  if (!is_filled(line, "task_warnings")) return;
  for (const std::string& message : line.texts("task_warnings"))
    add_new(task.warnings, TaskWarning::parse(message));
}

// The lines of one task and length.
class ProbeLines final : public SampleSet {
 public:
  // Probes keep their numbers, so that any subset pairs with the same samples of another run. If
  // the numbers repeat, as when the lines have none, the set is numbered from 0 in their order.
  ProbeLines(const Task& task, std::vector<ProbeLine*> lines, PlannedSet& planned) : task_(task) {
    const auto number = [](const ProbeLine* line) { return line->record.sample; };
    std::ranges::stable_sort(lines, {}, number);
    const bool renumbers = std::ranges::adjacent_find(lines, {}, number) != lines.end() ||
                           number(lines.back()) >= kMaxSamples;
    for (ProbeLine* line : lines) {
      if (renumbers) line->record.sample = static_cast<int>(lines_.size());
      lines_[number(line)] = line;
      planned.only.push_back(number(line));
    }
    planned.samples = size();
    if (planned.samples == std::ssize(lines)) planned.only.clear();
  }

  int size() const override { return lines_.rbegin()->first + 1; }
  Sample sample(int index) const override { return {.text = lines_.at(index)->text}; }
  std::vector<Score> score(const Sample& sample,
                           std::span<const Response> responses) const override {
    return task_.score_reply(sample.text, responses[0].text);
  }
  DataInfo data() const override { return {}; }

 private:
  const Task& task_;
  std::map<int, const ProbeLine*> lines_;
};

}  // namespace

bool is_filled(const Record& line, std::string_view column) {
  return line.has(column) && (line.is_list(column) || !trim(line.text(column)).empty());
}

ProbeFile::ProbeFile(const std::filesystem::path& path)
    : name(path.string()),
      manifest{.config = RunConfig{.grids = {}},
               .model = ModelIdentity{.name = "predictions"},
               .version = std::string(program_version())} {
  const auto add = [&](const Record& line) {
    ProbeLine probe = read_probe(line);
    const auto [earlier, is_new] = by_id.emplace(probe.id, probes.size());
    if (!is_new) {
      line.refuse(fmt::format("the id \"{}\" is repeated from line {}", probe.id,
                              probes[earlier->second].line));
    }
    const CellKey& cell = probe.record.cell;
    if (std::unique_ptr<Task>& task = tasks[cell.task]; !task) {
      task = scoring_task(cell.task, line);
      manifest.tasks.push_back(describe_task(cell.task, *task));
    }
    read_task_fields(line, *std::ranges::find(manifest.tasks, cell.task, &TaskDescription::name));
    if (is_filled(line, "model")) manifest.model.probes_model = line.text("model");
    planned_set(manifest.plan, cell.task, cell.length);
    probes.push_back(std::move(probe));
    return true;
  };
  for_each_record(DataFile::parse(path), add, {.columns = {"id", "task", "context", "question"}});

  for (PlannedSet& planned : manifest.plan) {
    std::vector<ProbeLine*> lines;
    for (ProbeLine& probe : probes) {
      const CellKey& cell = probe.record.cell;
      if (cell.task == planned.task && cell.length == planned.length) lines.push_back(&probe);
    }
    const Task& task = *tasks.at(planned.task);
    sets.push_back({planned.task, planned.length, &task,
                    std::make_unique<ProbeLines>(task, std::move(lines), planned)});
  }
}

}  // namespace kvstress
