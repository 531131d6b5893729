#include "tasks/standard/benchmark.h"

#include "common/error.h"
#include "common/lists.h"
#include "tasks/standard/item.h"

namespace kvstress {
namespace {

// Words the records of one split, and pairs them with a list of labels if there is one.
class RecordReader {
 public:
  RecordReader(const Benchmark& benchmark, const SplitFiles& files) : benchmark_(benchmark) {
    if (files.labels && !benchmark.label_column.empty()) {
      labels_ = read_records(*files.labels, {.format = RecordFormat::kList});
    }
  }

  void add(const Record& record, Split& split) {
    if (split.items.empty() && benchmark_.caveat != nullptr) {
      if (auto caveat = benchmark_.caveat(record)) split.warnings.push_back(std::move(*caveat));
    }
    split.items.push_back(word(record, split.items.size()));
    split.items.back().place = record.place();
    const std::vector<std::string>& texts = benchmark_.text_columns;
    for (const std::string& column : texts.empty() ? benchmark_.columns : texts) {
      empty_.note(record, column);
    }
  }

  void finish(Split& split) const {
    empty_.refuse_if_always_empty();
    add_all_new(split.warnings, empty_.warnings());
    if (labels_.size() <= split.items.size()) return;
    labels_[split.items.size()].refuse(
        fmt::format("this label has no item: there are {} labels, but {} has {} items",
                    labels_.size(), split.source, split.items.size()));
  }

 private:
  Item word(const Record& record, size_t row) const {
    const std::string& column = benchmark_.label_column;
    if (labels_.empty())
      return benchmark_.word(record, column.empty() ? record : record.at(column));
    if (row >= labels_.size()) {
      record.refuse(fmt::format("this item has no label: {} has only {} labels",
                                labels_[0].origin().file, labels_.size()));
    }
    Item item = benchmark_.word(record, labels_[row]);
    const std::optional<Record> own = record.find(column);
    if (own && benchmark_.word(record, *own).gold != item.gold) {
      own->refuse(fmt::format("the label is {}, but {} says {}", own->text(), labels_[row].place(),
                              labels_[row].text()));
    }
    return item;
  }

  const Benchmark& benchmark_;
  std::vector<Record> labels_;
  EmptyColumns empty_;
};

class ChoiceBenchmark final : public Task {
 public:
  ChoiceBenchmark(BenchmarkData data, ChoiceScoring scoring)
      : data_(std::move(data)), scoring_(scoring) {}

  RequestKind kind() const override { return RequestKind::kScore; }
  std::vector<MetricDescription> metrics() const override { return choice_metrics(scoring_); }
  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    return make_choice_set(data_.load(setup), data_.keys(), setup, scoring_);
  }

 private:
  BenchmarkData data_;
  ChoiceScoring scoring_;
};

}  // namespace

BenchmarkData::BenchmarkData(Benchmark benchmark, Options& options, DrawKeys::Examples examples)
    : benchmark_(std::move(benchmark)),
      keys_(options, examples, benchmark_.usual_fewshot),
      file_(options.text("file", "from --data-dir, else downloaded", "the scored split")) {
  if (examples == DrawKeys::Examples::kAllowed) {
    examples_file_ = options.text("examples", "the training split", "a file of few-shot examples");
  }
}

ItemPool BenchmarkData::load(const TaskSetup& setup) const {
  const SplitName& scored = benchmark_.scored;
  ItemPool pool{.task = benchmark_.layout.folders[0], .is_lm_eval_task = true};
  if (file_) {
    pool.scored = read(split_in_file(*file_), scored);
  } else if (setup.data_dir) {
    pool.scored = read(find_scored(*setup.data_dir), scored);
  } else {
    pool.scored = download(scored);
  }
  if (keys_.fewshot(setup) > 0) pool.training = load_training(setup);
  return pool;
}

SplitFiles BenchmarkData::find_scored(const std::filesystem::path& data_dir) const {
  for (const std::string& name : benchmark_.scored.other_names) {
    if (auto files = find_split(data_dir, benchmark_.layout, name)) return *files;
  }
  return require_split(data_dir, benchmark_.layout, benchmark_.scored.name);
}

std::optional<Split> BenchmarkData::load_training(const TaskSetup& setup) const {
  if (examples_file_) return read(split_in_file(*examples_file_), {});
  if (!benchmark_.training) return std::nullopt;
  const SplitName& training = *benchmark_.training;
  if (setup.data_dir) {
    const auto files = find_split(*setup.data_dir, benchmark_.layout, training.name);
    if (files) return read(*files, training);
    return std::nullopt;
  }
  // Whoever names a local file does not expect a download.
  if (file_) return std::nullopt;
  return download(training);
}

Split BenchmarkData::read(const SplitFiles& files, const SplitName& name) const {
  Split split{.source = describe(files)};
  if (name.count > 0) split.official_items = name.count;
  RecordReader reader(benchmark_, files);
  ReadOptions options{.columns = benchmark_.columns};
  if (!benchmark_.label_column.empty()) options.columns.push_back(benchmark_.label_column);
  for (const DataFile& file : files.shards) {
    if (benchmark_.read_own_format != nullptr && benchmark_.read_own_format(file, split)) continue;
    const auto add = [&](const Record& record) {
      reader.add(record, split);
      return true;
    };
    for_each_record(file, add, options);
  }
  reader.finish(split);
  return split;
}

Split BenchmarkData::download(const SplitName& name) const {
  SplitSource source = benchmark_.download;
  source.split = name.name;
  source.count = name.count;
  source.member = name.member;
  source.labels_member = name.labels_member;
  if (!name.url.empty()) {
    source.url = name.url;
    source.url_sha256 = name.url_sha256;
  }
  const DownloadedSplit downloaded = download_split(source);
  Split split = read({{downloaded.file}, downloaded.labels}, name);
  if (split.items.size() != name.count) {
    throw Error(
        "{}, downloaded from {}, has {} items where the official split has {}; delete it "
        "and try again, or pass --data-dir",
        split.source, downloaded.origin, split.items.size(), name.count);
  }
  split.source = downloaded.origin;
  return split;
}

std::unique_ptr<Task> make_choice_benchmark(Benchmark benchmark, ChoiceScoring scoring,
                                            Options& options) {
  return std::make_unique<ChoiceBenchmark>(
      BenchmarkData(std::move(benchmark), options, DrawKeys::Examples::kAllowed), scoring);
}

}  // namespace kvstress
