#include "tasks/imports/kvpress.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/text.h"
#include "tasks/imports/longbench.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/ruler/ruler_task.h"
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
    if (ruler_kind_of(task) || is_longbench_task(task)) {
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
