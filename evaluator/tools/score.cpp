#include "evaluator/tools/score.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"
#include "datasets/records.h"
#include "evaluator/plan/build.h"
#include "evaluator/run/set_sweep.h"
#include "evaluator/tools/merge/merge.h"
#include "evaluator/tools/probes.h"
#include "records/references.h"
#include "tasks/non_replies.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

struct ProbeLine {
  std::string id;
  size_t line = 0;
  SampleText text;
  ReplyForm form;
  std::map<std::string, std::string> digests;  // By column.
  SampleRecord record;                         // What all its cells share.
};

struct ProbeFile {
  std::string name;
  std::string model;
  std::vector<ProbeLine> probes;
  std::map<std::string, size_t> by_id;
  std::map<std::string, std::unique_ptr<Task>> tasks;  // By label.
  std::map<std::string, TaskDescription> descriptions;
};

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
  record.prompt_sha256 = text_digest(probe.text);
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
  if (is_filled(line, "task_warnings")) add_all_new(task.warnings, line.texts("task_warnings"));
}

ProbeFile read_probes(const std::filesystem::path& path) {
  ProbeFile file{.name = path.string()};
  const auto add = [&](const Record& line) {
    ProbeLine probe = read_probe(line);
    const auto [earlier, is_new] = file.by_id.emplace(probe.id, file.probes.size());
    if (!is_new) {
      line.refuse(fmt::format("the id \"{}\" is repeated from line {}", probe.id,
                              file.probes[earlier->second].line));
    }
    const std::string& label = probe.record.cell.task;
    if (std::unique_ptr<Task>& task = file.tasks[label]; !task) {
      task = scoring_task(label, line);
      file.descriptions[label] = describe_task(label, *task);
    }
    read_task_fields(line, file.descriptions[label]);
    if (is_filled(line, "model")) file.model = line.text("model");
    file.probes.push_back(std::move(probe));
    return true;
  };
  for_each_record(DataFile::parse(path), add, {.columns = {"id", "task", "context", "question"}});
  return file;
}

// Probes keep their numbers, so that any subset pairs with the same samples of another run. If the
// numbers repeat, as when the lines have none, the set is numbered from 0 in their order.
void number_samples(PlannedSet& set, const std::vector<SampleRecord*>& ascending) {
  for (const SampleRecord* record : ascending) set.only.push_back(record->sample);
  if (std::adjacent_find(set.only.begin(), set.only.end()) != set.only.end() ||
      set.only.back() >= kMaxSamples) {
    for (SampleRecord* record : ascending) record->sample = set.samples++;
  }
  set.samples = ascending.back()->sample + 1;
  if (set.samples == std::ssize(ascending)) set.only.clear();
}

Manifest plan_probes(ProbeFile& file) {
  Manifest manifest{.config = RunConfig{.grids = {}},
                    .model = ModelIdentity{.name = "predictions", .probes_model = file.model},
                    .origins = {{std::string(build_id()), std::string(kPredictionsDevice), ""}},
                    .version = std::string(program_version())};
  std::multimap<int, SampleRecord*> by_number;
  for (ProbeLine& probe : file.probes) {
    const CellKey& cell = probe.record.cell;
    planned_set(manifest.plan, cell.task, cell.length);
    by_number.emplace(probe.record.sample, &probe.record);
  }
  for (PlannedSet& set : manifest.plan) {
    std::vector<SampleRecord*> ascending;
    for (const auto& [number, record] : by_number) {
      if (record->cell.task == set.task && record->cell.length == set.length)
        ascending.push_back(record);
    }
    number_samples(set, ascending);
    add_new(manifest.tasks, file.descriptions.at(set.task));
  }
  return manifest;
}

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

SampleRecord score_line(const ProbeFile& file, const ProbeLine& probe, const PredictionSet& set,
                        const Record& line) {
  SampleRecord record = probe.record;
  record.cell = {record.cell.task, record.cell.length, set.name, set.budget, set.regime};
  const std::string prediction = line.text("prediction");
  if (is_error_message(prediction, probe.text)) {
    line.at("prediction")
        .refuse("is an error message, and no model's reply; answer this probe again");
  }
  if (trim(prediction).empty()) record.warnings.emplace_back("the prediction is empty");
  const Reply reply = parse_reply(prediction, probe.form);
  add_replies(record, {&reply, 1});
  add_scores(record, file.tasks.at(record.cell.task)->score_reply(probe.text, reply.answer));
  if (const auto bytes = is_filled(line, "bytes") ? line.integer("bytes") : set.bytes) {
    if (*bytes < 1) line.at("bytes").refuse("must be above zero");
    record.cache = {
        .peak_bytes = *bytes, .mean_bytes = static_cast<double>(*bytes), .declared = true};
  }
  return record;
}

void score_set(const ProbeFile& file, const PredictionSet& set,
               std::vector<SampleRecord>& records) {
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
    records.push_back(score_line(file, file.probes[probe->second], set, line));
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

void declare(PredictionSet& set, std::string_view key, std::string_view value) {
  const std::string name = ascii_lower(trim(key));
  if (name == "budget") {
    set.budget = Budget(value).text();
  } else if (name == "regime") {
    set.regime = parse_regime(value);
  } else if (name == "bytes") {
    set.bytes = parse_integer(value) ? parse_whole_setting("bytes", value, 1, INT64_MAX)
                                     : parse_size_setting("bytes", value);
  } else {
    set.name += fmt::format(":{}={}", key, value);
  }
}

}  // namespace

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
  if (ascii_lower(set.name) != kFullPolicy) return set;
  if (set.budget || set.regime) throw Error("\"{}\": full has no budget or regime", text);
  set.name = kFullPolicy;
  return set;
}

Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice) {
  refuse_shared_file(sets);
  ProbeFile file = read_probes(probes);
  Manifest manifest = plan_probes(file);
  std::vector<SampleRecord> records;
  for (const PredictionSet& set : sets) {
    for (PlannedSet& planned : manifest.plan) {
      CellKey cell{planned.task, planned.length, set.name, set.budget, set.regime};
      if (holds(planned.cells, cell)) throw Error("two sets of predictions are named {}", set.name);
      planned.cells.push_back(std::move(cell));
    }
    score_set(file, set, records);
  }
  const auto visit_records = [&](const auto& visit) {
    for (const SampleRecord& record : records) visit(record);
  };
  Report report = merge_runs({{"these predictions", std::move(manifest), visit_records}}, out);
  const Cell* added = report.find_cell(records.at(0).cell);
  if (added != nullptr && report.find_cell(added->reference_key()) == nullptr) {
    notice("No set of predictions is named full, so these have no reference to compare with");
  }
  return report;
}

}  // namespace kvstress
