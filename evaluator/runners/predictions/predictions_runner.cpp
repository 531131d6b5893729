#include "evaluator/runners/predictions/predictions_runner.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/plan/manifest.h"
#include "records/references.h"
#include "tasks/echo.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

// A table has an empty cell where JSON has null.
bool is_filled(const Record& line, std::string_view column) {
  return line.has(column) && (line.is_list(column) || !trim(line.text(column)).empty());
}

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

// Ids such as uuid/1024/0 are the same for every seed and model. A digest is not.
void refuse_other_probe(const ProbeFile& file, const ProbeLine& probe, const Record& line) {
  for (const auto& own : probe.digests) {
    const std::string& column = own.first;
    if (!is_filled(line, column)) continue;
    const std::string digest(trim(line.text(column)));
    if (digest == own.second) continue;
    const auto owner = std::ranges::find_if(file.probes, [&](const ProbeLine& other) {
      return other.digests.contains(column) && other.digests.at(column) == digest;
    });
    line.at(column).refuse(fmt::format(
        "this is not the digest of the probe \"{}\" in {}, so the prediction answers another: {}",
        probe.id, file.name,
        owner != file.probes.end() ? fmt::format("the probe \"{}\"", owner->id)
                                   : "one made with another seed, model or setting"));
  }
}

// A model may recite its prompt now and then, within its cap. A program that fails to cut the
// prompt off does so in all its predictions.
class EchoCheck {
 public:
  void note(const ProbeLine& probe, const Record& line) {
    Count& count = by_task_[probe.record.cell.task];
    ++count.predictions;
    const std::optional<Echo> echo = find_echo(line.text("prediction"), probe.text, probe.form);
    if (!echo) return;
    const int cap = probe.text.max_new_tokens;
    if (echo->sign == Echo::Sign::kCertain || (cap > 0 && echo->exceeds(cap))) refuse(line.place());
    if (echo->sign == Echo::Sign::kLikely && count.echoes++ == 0) count.first_place = line.place();
  }

  void finish() const {
    for (const auto& [task, count] : by_task_) {
      if (2 * count.echoes > count.predictions) refuse(count.first_place);
    }
  }

 private:
  struct Count {
    int predictions = 0;
    int echoes = 0;
    std::string first_place;
  };

  [[noreturn]] static void refuse(const std::string& place) {
    throw Error(
        "{}: the prediction repeats the prompt, and would be scored for what the prompt says. "
        "Give only the new tokens: transformers' generate() returns the prompt too, so decode "
        "output[0, input_ids.shape[1]:]",
        place);
  }

  std::map<std::string, Count> by_task_;
};

Answer read_answer(const ProbeLine& probe, const PredictionSet& set, const Record& line) {
  Answer answer{probe.record};
  SampleRecord& record = answer.record;
  record.cell = {record.cell.task, record.cell.length, set.name, set.budget, set.regime};
  const std::string prediction = line.text("prediction");
  if (is_error_message(prediction, probe.text)) {
    line.at("prediction")
        .refuse("is an error message, and no model's reply; answer this probe again");
  }
  if (trim(prediction).empty()) record.warnings.emplace_back("the prediction is empty");
  const Reply reply = parse_reply(prediction, probe.form);
  answer.add_response({&reply, 1});
  if (const auto bytes = is_filled(line, "bytes") ? line.integer("bytes") : set.bytes) {
    if (*bytes < 1) line.at("bytes").refuse("must be above zero");
    record.cache = {
        .peak_bytes = *bytes, .mean_bytes = static_cast<double>(*bytes), .declared = true};
  }
  return answer;
}

using Answers = std::map<CellKey, std::map<int, Answer>>;

void read_answers(const ProbeFile& file, const PredictionSet& set, Answers& answers) {
  std::vector<size_t> answered_at(file.probes.size());  // A line, or 0.
  EchoCheck echoes;
  const auto add = [&](const Record& line) {
    const std::string id(trim(line.text("id")));
    const auto probe = file.by_id.find(id);
    if (probe == file.by_id.end()) {
      line.refuse(fmt::format("unknown id \"{}\": {} has no such probe", id, file.name));
    }
    if (const size_t earlier = std::exchange(answered_at[probe->second], line.line())) {
      line.refuse(fmt::format("the id \"{}\" is repeated from line {}", id, earlier));
    }
    refuse_other_probe(file, file.probes[probe->second], line);
    echoes.note(file.probes[probe->second], line);
    const Answer answer = read_answer(file.probes[probe->second], set, line);
    if (!answers[answer.record.cell].emplace(answer.record.sample, answer).second) {
      throw Error("two sets of predictions are named {}", set.name);
    }
    return true;
  };
  for_each_record(DataFile::parse(set.file), add, {.columns = {"id", "prediction"}});
  echoes.finish();
  const auto first = std::find(answered_at.begin(), answered_at.end(), 0);
  if (first == answered_at.end()) return;
  throw Error("{}: the prediction for {} of the {} probes is missing, first for the id \"{}\"",
              set.file.string(), std::count(first, answered_at.end(), 0), file.probes.size(),
              file.probes[first - answered_at.begin()].id);
}

void declare(PredictionSet& set, std::string_view key, std::string_view value) {
  const std::string name = ascii_lower(trim(key));
  if (name == "budget") {
    set.budget = Budget(value).text();
  } else if (name == "regime") {
    set.regime = parse_regime(value);
  } else if (name == "bytes") {
    const SettingValue bytes{"bytes", {std::string(value)}};
    set.bytes = parse_integer(value) ? bytes.whole64(1, INT64_MAX) : bytes.bytes();
  } else {
    set.name += fmt::format(":{}={}", key, value);
  }
}

class PredictionsRunner final : public Runner {
 public:
  PredictionsRunner(const ProbeFile& probes, std::span<const PredictionSet> sets) : sets_(sets) {
    for (const PredictionSet& set : sets) read_answers(probes, set, answers_);
  }

  Origin origin() const override {
    return {std::string(build_id()), std::string(kPredictionsDevice)};
  }

  std::vector<CellKey> cells(const TaskSet& samples, Manifest& /*manifest*/) override {
    std::vector<CellKey> keys;
    for (const PredictionSet& set : sets_) {
      keys.push_back({samples.name, samples.length, set.name, set.budget, set.regime});
    }
    return keys;
  }

  void run(const Jobs& jobs) override {
    while (const std::optional<Job> job = jobs.next()) {
      std::vector<Answer> answers;
      for (const int cell : job->cells) {
        answers.push_back(std::move(answers_.at(jobs.planned.cells[cell]).at(job->index)));
      }
      jobs.finish(*job, std::move(answers));
    }
  }

 private:
  std::span<const PredictionSet> sets_;
  Answers answers_;
};

}  // namespace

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

PredictionSet parse_prediction_set(std::string_view text) {
  constexpr size_t kNone = std::string_view::npos;
  size_t end = text.find_first_of(":=");
  PredictionSet set{.name = std::string(trim(text.substr(0, end)))};
  while (end != kNone && text[end] == ':') {
    const size_t key = end + 1;
    const size_t equals = text.find('=', key);
    end = equals == kNone ? kNone : text.find_first_of(":=", equals + 1);
    if (end == kNone) break;
    declare(set, text.substr(key, equals - key), text.substr(equals + 1, end - equals - 1));
  }
  if (end == kNone || set.name.empty() || end + 1 == text.size()) {
    throw Error(
        "cannot read the predictions \"{}\"; write NAME=FILE, or "
        "NAME:budget=20%:regime=streaming:bytes=9M=FILE",
        text);
  }
  set.file = text.substr(end + 1);
  const Label label = take_label(set.name);
  set.name = label.name;
  set.label = label.text;
  if (ascii_lower(set.name) != kFullPolicy) return set;
  if (set.budget || set.regime) throw Error("\"{}\": full has no budget or regime", text);
  set.name = kFullPolicy;
  return set;
}

void refuse_shared_file(std::span<const PredictionSet> sets) {
  const auto full = std::ranges::find(sets, kFullPolicy, &PredictionSet::name);
  if (full == sets.end()) return;
  const DataFile reference = DataFile::parse(full->file);
  for (const PredictionSet& set : sets) {
    const DataFile file = DataFile::parse(set.file);
    std::error_code missing;  // Reading it will say so.
    if (set.name != kFullPolicy && file.member == reference.member &&
        std::filesystem::equivalent(file.path, reference.path, missing)) {
      throw Error(
          "the predictions full ({}) and {} ({}) are the same file, so comparing them would show "
          "nothing",
          reference.name(), set.name, file.name());
    }
  }
}

std::unique_ptr<Runner> make_predictions_runner(const ProbeFile& probes,
                                                std::span<const PredictionSet> sets) {
  return std::make_unique<PredictionsRunner>(probes, sets);
}

}  // namespace kvstress
