// The tasks of LongBench v1 (Bai et al. 2023, arXiv:2308.14508), and how each is scored.
#include "tasks/imports/longbench.h"

#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "datasets/net/transfer.h"
#include "tasks/imports/benchmark_files.h"
#include "tasks/imports/kvpress.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/item_set.h"

namespace kvstress {
namespace {

enum class LongBenchMetric {
  kF1,
  kRougeL,
  kClassification,
  kRetrieval,
  kCount,
  kCodeSimilarity,
  kNeedsSegmentation,  // Over Chinese words, as jieba's dictionary cuts them.
};

enum class LongBenchForm {
  kChat,
  kCode,      // No chat template.
  kExamples,  // No chat template, and only the first line is scored.
};

struct LongBenchTask {
  std::string_view name;
  LongBenchMetric metric;
  int max_new_tokens = 0;
  std::string_view our_prompt;  // For want of LongBench's own. It has {context} and {input}.
  LongBenchForm form = LongBenchForm::kChat;
  int records = 200;
};

using enum LongBenchMetric;
using enum LongBenchForm;

constexpr std::string_view kShortAnswer =
    "A question about this text follows it.\n\n{context}\n\n"
    "Reply with a few words and nothing else.\nQuestion: {input}\nAnswer:";
constexpr std::string_view kPaper =
    "A question about this research paper follows it.\n\n{context}\n\n"
    "Reply with one phrase or sentence, with yes or no where that settles it, or with "
    "unanswerable where the paper does not say.\nQuestion: {input}\nAnswer:";
constexpr std::string_view kSummary =
    "Here is some text to sum up.\n\n{context}\n\nSum up all of it in about a page.\nSummary:";
constexpr std::string_view kMeeting =
    "These are the words spoken at a meeting.\n\n{context}\n\n"
    "Respond to this request in a few sentences.\nRequest: {input}\nResponse:";
constexpr std::string_view kLikeTheExamples =
    "Finish the last entry in the manner of those before it.\n\n{context}\n\n{input}";
constexpr std::string_view kLikeTheLines =
    "Finish the last entry in the manner of those before it.\n\n{context}\n{input}";
constexpr std::string_view kDistinct =
    "Some of these paragraphs appear more than once.\n\n{context}\n\n"
    "How many different paragraphs are there? Reply with the number alone.\nNumber:";
constexpr std::string_view kSource =
    "These paragraphs are numbered.\n\n{context}\n\nThis sums up one of them:\n\n{input}\n\n"
    "Which one? Reply with its number alone.\nNumber:";
constexpr std::string_view kSourceInChinese =
    "下列各段都有编号。\n\n{context}\n\n这段话概括了其中一段：\n\n{input}\n\n"
    "是哪一段？只写出它的编号。\n编号：";

constexpr auto kLongBenchTasks = std::to_array<LongBenchTask>({
    {"narrativeqa", kF1, 128, kShortAnswer},
    {"qasper", kF1, 128, kPaper},
    {"multifieldqa_en", kF1, 64, kShortAnswer, kChat, 150},
    {"hotpotqa", kF1, 32, kShortAnswer},
    {"2wikimqa", kF1, 32, kShortAnswer},
    {"musique", kF1, 32, kShortAnswer},
    {"gov_report", kRougeL, 512, kSummary},
    {"qmsum", kRougeL, 512, kMeeting},
    {"multi_news", kRougeL, 512, kSummary},
    {"trec", kClassification, 64, kLikeTheLines, kExamples},
    {"triviaqa", kF1, 32, kLikeTheExamples, kExamples},
    {"samsum", kRougeL, 128, kLikeTheExamples, kExamples},
    {"passage_count", kCount, 32, kDistinct},
    {"passage_retrieval_en", kRetrieval, 32, kSource},
    {"lcc", kCodeSimilarity, 64, "{context}", kCode, 500},
    {"repobench-p", kCodeSimilarity, 64, "{context}{input}", kCode, 500},
    {"lsht", kClassification, 64, kLikeTheLines, kExamples},
    {"passage_retrieval_zh", kRetrieval, 32, kSourceInChinese},
    {"multifieldqa_zh", kNeedsSegmentation},
    {"dureader", kNeedsSegmentation},
    {"vcsum", kNeedsSegmentation},
});

double retrieval_match(std::string_view reply, std::string_view answer) {
  const auto numbers = runs_of(answer, is_ascii_digit);
  if (numbers.empty()) throw Error("the answer \"{}\" has no paragraph's number", answer);
  return share_of_numbers(reply, numbers[0]);
}

namespace fs = std::filesystem;

constexpr LongBenchPrompts kPrompts = {
    "LongBench/config/dataset2prompt.json",
    "56d22ad4f382169c2b8a11ff4c982a4a1bea096c8152b0f0b85b64686b157c30", "longbench"};
constexpr std::string_view kContextField = "{context}";

// As Python's str.format, for plain {name} fields.
std::string fill_fields(std::string_view pattern, const Record& record) {
  std::string filled;
  while (!pattern.empty()) {
    const size_t close = pattern.starts_with('{') ? pattern.find('}') : std::string_view::npos;
    const bool is_escape = pattern.starts_with("{{") || pattern.starts_with("}}");
    if (is_escape || close == std::string_view::npos) {
      filled += pattern[0];
      pattern.remove_prefix(is_escape ? 2 : 1);
    } else {
      filled += record.text(pattern.substr(1, close - 1));
      pattern.remove_prefix(close + 1);
    }
  }
  return filled;
}

// The question starts after {context} and the newlines that follow it.
SampleText word_record(std::string_view pattern, const Record& record) {
  const size_t after_context = pattern.find(kContextField) + kContextField.size();
  const size_t seam = std::min(pattern.find_first_not_of('\n', after_context), pattern.size());
  SampleText text{.context = fill_fields(pattern.substr(0, seam), record),
                  .question = fill_fields(pattern.substr(seam), record),
                  .answers = answers_in(record.at("answers"))};
  // With no question, the first new token would never meet a cut cache: the last line plays it.
  if (text.question.empty()) {
    const size_t line = text.context.rfind('\n', text.context.find_last_not_of(" \t\n")) + 1;
    text.question = text.context.substr(line);
    text.context.resize(line);
  }
  if (text.question.empty()) record.at("context").refuse("is empty");
  return text;
}

WantedFile named_file(const std::string& name, std::string key, const char* folder = "longbench") {
  const std::string stem = name.substr(0, name.find('.') + 1);
  return {.folders = {folder},
          .example = name,
          .key = std::move(key),
          .suitability = [=](const std::string& path) {
            const std::string file = fs::path(path).filename();
            return file == name ? 2 : file.starts_with(stem) ? 1 : 0;
          }};
}

std::string longbench_metric_name(LongBenchMetric metric) {
  constexpr std::array kNames = {"f1",        "rouge_l", "classification",
                                 "retrieval", "count",   "code_similarity"};
  return kNames.at(static_cast<size_t>(metric));
}

// The best over the answers.
double score_longbench(const LongBenchTask& task, const SampleText& text, std::string_view reply) {
  if (task.form == kExamples) reply = first_line_of(reply);
  if (task.metric == kClassification) {
    if (text.classes.empty()) throw Error("{} cannot be scored without all_classes", task.name);
    return best_over(text.answers, reply, [&](std::string_view given, std::string_view gold) {
      return class_match(given, gold, text.classes);
    });
  }
  const TextMetric metric = task.metric == kF1          ? word_f1
                            : task.metric == kRougeL    ? rouge_l
                            : task.metric == kRetrieval ? retrieval_match
                            : task.metric == kCount     ? share_of_numbers
                                                        : code_similarity;
  return best_over(text.answers, reply, metric);
}

class LongBenchImport final : public Task {
 public:
  explicit LongBenchImport(Options& options)
      : name_(options.name()),
        task_(*find_named(kLongBenchTasks, name_)),
        file_(options.text("file", "from --data-dir, else downloaded",
                           "LongBench's records, or kvpress's")),
        prompts_(options.text("prompts", "found with the data, else ours",
                              "LongBench's dataset2prompt.json: a path, download or ours")),
        max_length_(options.optional_integer("max_length", "about 500 below the window", 32,
                                             Options::kNoLimit, "longer prompts are cut to this")),
        samples_(ask_for_samples(options)) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override {
    return {{longbench_metric_name(task_.metric)}};
  }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return {{longbench_metric_name(task_.metric), score_longbench(task_, text, reply)}};
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    WordedSplit split{.task = name_,
                      .official_items = task_.records,
                      .samples = samples_,
                      .overflow = Overflow::kCutMiddle,
                      .max_length = max_length_,
                      .uses_chat = task_.form == LongBenchForm::kChat};
    const DataFile file = locate_records(setup, split.source);
    std::optional<std::string> pattern;  // None for kvpress's records.
    EmptyColumns empty;
    for_each_record_of(file, {name_, name_ + "_e"}, [&](const Record& record) {
      refuse_other_dataset(record);
      if (split.records.empty()) pattern = start_split(record, setup, split);
      split.records.push_back(pattern ? WordedRecord{word_record(*pattern, record), record.place()}
                                      : read_kvpress_record(record));
      empty.note(record, "context");
      if (pattern.value_or(std::string(task_.our_prompt)).find("{input}") != std::string::npos) {
        empty.note(record, pattern ? "input" : "question");
      }
      SampleText& text = split.records.back().text;
      if (pattern) text.max_new_tokens = task_.max_new_tokens;
      if (task_.metric == LongBenchMetric::kClassification) {
        text.classes = record.texts("all_classes");
      }
    });
    empty.refuse_if_always_empty();
    add_all_new(split.warnings, empty.warnings());
    return make_worded_set(std::move(split), *this, setup);
  }

 private:
  void refuse_other_dataset(const Record& record) const {
    if (!record.has("dataset")) return;
    const std::string dataset = ascii_lower(trim(record.text("dataset")));
    if (dataset == name_ || dataset == name_ + "_e") return;
    record.at("dataset").refuse(fmt::format("the record is of {}, not of {}", dataset, name_));
  }

  DataFile locate_records(const TaskSetup& setup, std::string& source) const {
    if (file_ || setup.data_dir) {
      DataFile file =
          file_ ? DataFile::parse(*file_)
                : require_wanted_file(*setup.data_dir, named_file(name_ + ".jsonl", "file"));
      source = file.name();
      return file;
    }
    HubRepo repo(RepoKind::kDataset, "THUDM/LongBench");
    DataFile file{repo.file("data.zip"), "data/" + name_ + ".jsonl"};
    source = fmt::format("{}@{} {}", repo.id(), repo.commit(), name_);
    return file;
  }

  // The first record tells the layout. Returns the template, unless the records are worded.
  std::optional<std::string> start_split(const Record& first, const TaskSetup& setup,
                                         WordedSplit& split) const {
    if (first.has("dataset") && first.text("dataset").ends_with("_e")) {
      split.official_items.reset();
      split.warnings.emplace_back("The records are LongBench-E's, scored over all their lengths.");
    }
    if (is_kvpress_record(first)) {
      if (prompts_) first.refuse("kvpress's records are already worded; leave out prompts=");
      split.overflow = Overflow::kCutContextEnd;
      split.uses_chat = true;
      split.warnings.emplace_back("The wording, the cap and the truncation are kvpress's.");
      return std::nullopt;
    }
    if (setup.chat_forced && !split.uses_chat) {
      split.warnings.emplace_back("LongBench runs this task without a chat template.");
    }
    const std::optional<DataFile> prompts = locate_prompts(kPrompts, prompts_, file_, setup, split);
    if (!prompts) return std::string(task_.our_prompt);
    const Record pattern = read_records(*prompts, {.format = RecordFormat::kJson}).at(0).at(name_);
    if (pattern.text().find(kContextField) == std::string::npos) {
      pattern.refuse("the template has no {context}");
    }
    split.source += fmt::format(", prompt from {}", prompts->path.filename().string());
    return pattern.text();
  }

  std::string name_;
  const LongBenchTask& task_;
  std::optional<std::string> file_;
  std::optional<std::string> prompts_;
  std::optional<int> max_length_;
  std::optional<int> samples_;
};

}  // namespace

std::optional<DataFile> locate_prompts(const LongBenchPrompts& prompts,
                                       const std::optional<std::string>& key,
                                       const std::optional<std::string>& records,
                                       const TaskSetup& setup, WordedSplit& split) {
  const std::string name = fs::path(prompts.path).filename();
  const auto download = [&] {
    return DataFile{download_url(fmt::format("https://raw.githubusercontent.com/THUDM/LongBench/"
                                             "2e00731f8d0bff23dc4325161044d0ed8af94c1e/{}",
                                             prompts.path),
                                 prompts.sha256)};
  };
  if (key && ascii_lower(*key) != "ours") {
    return ascii_lower(*key) == "download" ? download() : DataFile::parse(*key);
  }
  if (!key && records) {
    const fs::path beside = fs::path(*records).replace_filename(name);
    if (std::error_code error; fs::exists(beside, error)) return DataFile{beside};
  }
  if (!key && setup.data_dir) {
    const WantedFile wanted = named_file(name, "prompts", prompts.folder);
    if (std::optional<DataFile> found = find_wanted_file(*setup.data_dir, wanted)) return found;
  }
  // Whoever has local data does not expect a download.
  if (key || records || setup.data_dir) {
    split.warnings.push_back(fmt::format(
        "The prompt's wording is kvstress's, so scores are not comparable with published ones; "
        "prompts=PATH reads LongBench's {}.",
        name));
    return std::nullopt;
  }
  try {
    return download();
  } catch (const Error& error) {
    // Another wording gives other scores, which must not hang on the network.
    throw Error(
        "{}\nGive {} LongBench's {} with prompts=PATH, or take our wording with prompts=ours",
        error.what(), split.task, name);
  }
}

bool is_longbench_task(std::string_view name) {
  return find_named(kLongBenchTasks, name) != nullptr;
}

std::unique_ptr<Task> make_longbench(Options& options) {
  if (find_named(kLongBenchTasks, options.name())->metric == LongBenchMetric::kNeedsSegmentation) {
    options.refuse(fmt::format(
        "{} is scored over Chinese words as jieba segments them, which kvstress cannot do; of "
        "LongBench's Chinese tasks, lsht and passage_retrieval_zh run",
        options.name()));
  }
  return std::make_unique<LongBenchImport>(options);
}

}  // namespace kvstress
