#include "tasks/standard/corpus.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "datasets/hub.h"
#include "datasets/records.h"
#include "tasks/standard/data_folder.h"

namespace kvstress {
namespace {

constexpr int64_t kC4ValidationDocuments = 364'608;

bool holds_records(const DataFile& file) {
  constexpr std::array<std::string_view, 7> kExtensions = {".json", ".jsonl",   ".ndjson", ".csv",
                                                           ".tsv",  ".parquet", ".arrow"};
  return std::find(kExtensions.begin(), kExtensions.end(), file.extension()) != kExtensions.end();
}

// Reads until its room is used up, and then tells whether anything was left.
class CorpusReader {
 public:
  explicit CorpusReader(const CorpusSource& source)
      : column_(source.column), room_bytes_(int64_t{source.mebibytes} << 20) {}

  void read(const DataFile& file, Split& split) {
    if (stopped_early_) return;
    if (holds_records(file)) {
      read_documents(file, split);
    } else {
      read_text(file, split);
    }
  }
  bool stopped_early() const { return stopped_early_; }

 private:
  bool take(std::string_view text) {
    stopped_early_ = room_bytes_ <= 0;
    room_bytes_ -= static_cast<int64_t>(text.size()) + 1;
    return !stopped_early_;
  }

  void read_documents(const DataFile& file, Split& split) {
    const auto add = [&](const Record& record) {
      std::string text = record.text(column_);
      if (!take(text)) return false;
      split.items.push_back({.context = std::move(text), .place = record.place()});
      return true;
    };
    for_each_record(file, add, {.columns = {column_}});
  }

  void read_text(const DataFile& file, Split& split) {
    Item document{.place = file.name()};
    LineReader lines(file);
    for (auto line = lines.next(); line && take(*line); line = lines.next()) {
      document.context.append(*line).push_back('\n');
    }
    // Whether a file ends in a newline is its editor's choice.
    document.context.resize(document.context.find_last_not_of('\n') + 1);
    split.items.push_back(std::move(document));
  }

  std::string column_;
  int64_t room_bytes_;
  bool stopped_early_ = false;
};

SplitFiles require_c4(const std::filesystem::path& data_dir, std::vector<std::string> folders) {
  const FolderLayout layout{
      .folders = std::move(folders),
      .foreign_words = {"noclean", "noblocklist", "realnewslike", "multilingual"},
      .suffixes = {"2k"}};
  return require_split(data_dir, layout, "validation");
}

}  // namespace

DataFile first_c4_shard(const std::filesystem::path& data_dir) {
  return require_c4(data_dir, {"c4"}).shards.front();
}

Split read_corpus(const CorpusSource& source, const TaskSetup& setup) {
  Split split;
  SplitFiles files;
  if (source.file) {
    files.shards = {DataFile::parse(*source.file)};
  } else if (setup.data_dir) {
    files = require_c4(*setup.data_dir, {"perplexity", "c4"});
  } else {
    constexpr std::string_view kFirstShard = "en/c4-validation.00000-of-00008.json.gz";
    HubRepo repo(RepoKind::kDataset, "allenai/c4");
    files.shards = {{repo.file(kFirstShard)}};
    split.source = fmt::format("{}@{} {}", repo.id(), repo.commit(), kFirstShard);
  }
  if (split.source.empty()) split.source = describe(files);
  if (!source.file) split.official_items = kC4ValidationDocuments;

  CorpusReader reader(source);
  for (const DataFile& file : files.shards) reader.read(file, split);
  if (reader.stopped_early()) {
    split.warnings.push_back(fmt::format(
        "Only the first {} MiB of the text were read; the key `mebibytes` raises that limit.",
        source.mebibytes));
  }
  return split;
}

}  // namespace kvstress
