// What the standard tasks share: a Benchmark says where the data is and how a record is worded.
#pragma once

#include "datasets/records.h"
#include "datasets/splits.h"
#include "tasks/standard/data_folder.h"
#include "tasks/standard/item_set.h"

namespace kvstress {

// What differs between the splits of one data set.
struct SplitName {
  std::string name;
  size_t count = 0;    // The official number of records.
  std::string member;  // In the publisher's archive.
  std::string labels_member;
  std::string url;  // If the publisher has a file for each split.
  std::string url_sha256;
  std::vector<std::string> other_names;  // What copies call a data set's only split.
};

struct Benchmark {
  FolderLayout layout;   // Its first folder is the task's name.
  SplitSource download;  // What the splits have in common.
  SplitName scored;
  std::optional<SplitName> training;
  int usual_fewshot = 0;

  std::vector<std::string> columns;  // They tell a table's header from a title above it.
  // The texts that a record should not leave empty, if these are not just `columns`.
  std::vector<std::string> text_columns;
  std::string label_column;  // Empty if the records have no labels.
  // `label` comes from that column or from a list of labels; with neither it is the record.
  Item (*word)(const Record& record, const Record& label) = nullptr;
  // Reads a file whose format is the publisher's own. False for any other file.
  bool (*read_own_format)(const DataFile& file, Split& split) = nullptr;
  // From the first record: how this copy of the data differs from the one that lm-eval reads.
  std::optional<std::string> (*caveat)(const Record& first) = nullptr;
};

// A benchmark with the keys that all of them take.
class BenchmarkData {
 public:
  BenchmarkData(Benchmark benchmark, Options& options, DrawKeys::Examples examples);

  const DrawKeys& keys() const { return keys_; }
  // From the task's own keys, else from `--data-dir`, else downloaded.
  ItemPool load(const TaskSetup& setup) const;

 private:
  Split read(const SplitFiles& files, const SplitName& name) const;
  Split download(const SplitName& name) const;
  SplitFiles find_scored(const std::filesystem::path& data_dir) const;
  std::optional<Split> load_training(const TaskSetup& setup) const;

  Benchmark benchmark_;
  DrawKeys keys_;
  std::optional<std::string> file_;
  std::optional<std::string> examples_file_;
};

std::unique_ptr<Task> make_choice_benchmark(Benchmark benchmark, ChoiceScoring scoring,
                                            Options& options);

}  // namespace kvstress
