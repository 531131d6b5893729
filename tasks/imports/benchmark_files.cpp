#include "tasks/imports/benchmark_files.h"

#include <map>

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/text.h"
#include "tasks/imports/longbench.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/ruler/ruler_task.h"
#include "tasks/standard/data_folder.h"
#include "tasks/standard/item_set.h"

namespace kvstress {
namespace {

const ReadOptions& imported_columns() {
  static const ReadOptions kOptions{
      .columns = {"context", "question", "input", "answer", "answers", "outputs"}};
  return kOptions;
}

std::optional<std::string> task_named_by(const Record& record) {
  if (!record.has("task")) return std::nullopt;
  return ascii_lower(trim(record.text("task")));
}

// Records of any task. Those of RULER and LongBench go to their own tasks, which know the metric.
class KvpressTask final : public Task {
 public:
  explicit KvpressTask(Options& options)
      : file_(options.text("file", "required", "records with context, question and answer")),
        task_(options.text("task", "the only one", "which of the file's tasks to run")),
        metric_(options.choice("metric", {"contains", "contains_any", "f1", "rouge_l"},
                               "contains asks for all answers; the others take the best")),
        samples_(ask_for_samples(options)) {
    if (!file_) options.refuse("name the records, as in kvpress:file=records.jsonl");
  }

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override { return {{metric_}}; }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    const DataFile file = DataFile::parse(*file_);
    WordedSplit split{.task = "kvpress",
                      .source = file.name(),
                      .samples = samples_,
                      .overflow = Overflow::kCutContextEnd};
    const std::string task = task_ ? ascii_lower(*task_) : only_task(file);
    if (ruler_kind_of(task) || find_longbench_task(task) != nullptr) {
      throw Error("{}: these records of {} have a metric of their own; run {}:file={}", file.name(),
                  task, task, *file_);
    }
    // Either may be empty throughout: a summary needs no question, and a puzzle no context.
    EmptyColumns empty;
    for_each_record_of(file, {task}, [&](const Record& record) {
      split.records.push_back(read_kvpress_record(record));
      empty.note(record, "context");
      empty.note(record, "question");
    });
    split.warnings = empty.warnings();
    return make_worded_set(std::move(split), *this, setup);
  }

  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    require_answers(text);
    if (metric_ == "f1") return {{metric_, best_over(text.answers, reply, word_f1)}};
    if (metric_ == "rouge_l") return {{metric_, best_over(text.answers, reply, rouge_l)}};
    double found = 0;
    for (const std::string& answer : text.answers) {
      found += is_option_letter(answer) ? chooses_option(reply, answer, text.answers)
                                        : ruler_recall(reply, {&answer, 1});
    }
    const double recall = found / static_cast<double>(text.answers.size());
    return {{metric_, metric_ == "contains_any" && recall > 0 ? 1 : recall}};
  }

 private:
  static std::string only_task(const DataFile& file) {
    std::vector<std::string> tasks;
    const auto note = [&](const Record& record) {
      if (const auto task = task_named_by(record)) add_new(tasks, *task);
      return true;
    };
    for_each_record(file, note, imported_columns());
    if (tasks.size() > 1) {
      throw Error("{} holds several tasks ({}); choose one with task=NAME", file.name(),
                  join(tasks, ", "));
    }
    return tasks.empty() ? "" : tasks[0];
  }

  std::optional<std::string> file_;
  std::optional<std::string> task_;
  std::string metric_;
  std::optional<int> samples_;
};

}  // namespace

std::optional<DataFile> find_wanted_file(const std::filesystem::path& data_dir,
                                         const WantedFile& wanted) {
  static const std::vector<std::string> kJson = {".jsonl", ".json"};
  static const std::vector<std::string> kOthers = {".csv", ".tsv", ".parquet", ".arrow"};
  std::map<int, std::vector<DataFile>> by_rank;
  for (const DataFile& file : files_in_folder(data_dir, {.folders = wanted.folders})) {
    const bool is_json = holds(kJson, file.extension());
    const bool is_of_kind = is_json || holds(kOthers, file.extension());
    if (wanted.example.ends_with(".txt") ? file.extension() != ".txt" : !is_of_kind) continue;
    const std::string inner = std::filesystem::path(file.name()).lexically_relative(data_dir);
    const int suitability = wanted.suitability(ascii_lower(inner.substr(inner.find('/') + 1)));
    if (suitability == 0) continue;
    by_rank[4 * suitability + (is_json ? 2 : 0) + (file.member.empty() ? 1 : 0)].push_back(file);
  }
  if (by_rank.empty()) return std::nullopt;
  const std::vector<DataFile>& best = by_rank.rbegin()->second;
  if (best.size() > 1) {
    throw Error("both {} and {} could be meant; remove one, or give the task {}=PATH",
                best[0].name(), best[1].name(), wanted.key);
  }
  return best[0];
}

DataFile require_wanted_file(const std::filesystem::path& data_dir, const WantedFile& wanted) {
  if (std::optional<DataFile> file = find_wanted_file(data_dir, wanted)) return *file;
  throw Error("--data-dir {} has no file such as {}/{}; add it, or give the task {}=PATH",
              data_dir.string(), wanted.folders[0], wanted.example, wanted.key);
}

bool path_names(std::string_view path, std::string_view name) {
  const auto is_part_of_name = [&](size_t at) {
    return at < path.size() && (is_ascii_lower(path[at]) || is_ascii_digit(path[at]));
  };
  for (size_t at = path.find(name); at != std::string_view::npos; at = path.find(name, at + 1)) {
    if ((at == 0 || !is_part_of_name(at - 1)) && !is_part_of_name(at + name.size())) return true;
  }
  return false;
}

bool is_kvpress_record(const Record& record) {
  return record.has("question") || record.has("max_new_tokens");
}

WordedRecord read_kvpress_record(const Record& record) {
  constexpr int64_t kMostNewTokens = 1 << 20;
  const int64_t cap = record.integer("max_new_tokens");
  if (cap < 1 || cap > kMostNewTokens) {
    record.at("max_new_tokens").refuse(fmt::format("must be from 1 to {}", kMostNewTokens));
  }
  if (trim(record.text("context")).empty() && trim(record.text("question")).empty()) {
    record.refuse("the context and the question are both empty");
  }
  return {
      .text =
          SampleText{.context = record.text("context"),
                     .question = record.text("question"),
                     .answer_prefix = record.text("answer_prefix"),
                     .answers = answers_in(record.at(record.has("answers") ? "answers" : "answer")),
                     .max_new_tokens = static_cast<int>(cap)},
      .place = record.place()};
}

void for_each_record_of(const DataFile& file, const std::vector<std::string>& tasks,
                        const std::function<void(const Record&)>& visit) {
  std::vector<std::string> others;
  bool found = false;
  const auto take = [&](const Record& record) {
    const std::optional<std::string> task = task_named_by(record);
    if (task && !holds(tasks, *task)) {
      add_new(others, *task);
      return true;
    }
    if (!task && !others.empty()) record.at("task");  // It could be any of the file's tasks.
    found = true;
    visit(record);
    return true;
  };
  for_each_record(file, take, imported_columns());
  if (!found) {
    throw Error("{} has no record of {}; its tasks are: {}", file.name(), tasks[0],
                join(others, ", "));
  }
}

std::unique_ptr<Task> make_kvpress(Options& options) {
  return std::make_unique<KvpressTask>(options);
}

}  // namespace kvstress
