#include "tasks/standard/data_folder.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// The best first. Parquet and Arrow come last, so that a result does not depend on the build.
constexpr std::array<std::string_view, 8> kExtensions = {".jsonl", ".json", ".tsv",     ".csv",
                                                         ".txt",   ".raw",  ".parquet", ".arrow"};
constexpr int kMaxFolderDepth = 8;

Words words_of(std::string_view name) {
  std::string spaced = ascii_lower(name);
  for (char& c : spaced) {
    if (std::string_view("-_./\\").find(c) != std::string_view::npos) c = ' ';
  }
  Words words = split(spaced, ' ');
  std::erase(words, "");
  return words;
}

Words names_for(std::string_view split) {
  if (split == "validation") return {"validation", "valid", "val", "dev"};
  return {std::string(split)};
}

fs::path inner_path(const DataFile& file) {
  return file.member.empty() ? file.path : file.path / file.member;
}

// The path up to its format's extension: `piqa/dev` for `piqa/dev.jsonl.gz`.
std::string without_extension(const DataFile& file) {
  const std::string path = inner_path(file).string();
  return path.substr(0, ascii_lower(path).rfind(file.extension()));
}

// In order of name, with each zip archive replaced by its members. Hidden files are passed over.
void list_files(const fs::path& folder, int depth, std::vector<DataFile>& files) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) throw Error("{}: cannot read this folder: {}", folder.string(), error.message());
  for (const fs::path& path : std::set<fs::path>(fs::begin(entries), fs::end(entries))) {
    if (path.filename().string().starts_with('.')) continue;
    if (fs::is_directory(path, error)) {
      if (depth > 0) list_files(path, depth - 1, files);
    } else if (ascii_lower(path.extension().string()) == ".zip") {
      for (const std::string& member : zip_members(path)) files.push_back({path, member});
    } else {
      files.push_back({path});
    }
  }
}

std::optional<fs::path> task_folder(const fs::path& data_dir, const FolderLayout& layout) {
  std::error_code error;
  const fs::directory_iterator entries(data_dir, error);
  if (error) throw Error("--data-dir {}: {}", data_dir.string(), error.message());
  const std::set<fs::path> paths(fs::begin(entries), fs::end(entries));
  for (const std::string& name : layout.folders) {
    for (const fs::path& path : paths) {
      if (words_of(path.filename().string()) == words_of(name) && fs::is_directory(path, error)) {
        return path;
      }
    }
  }
  return std::nullopt;
}

// The place of a file among the shards of its split.
struct ShardName {
  Words stem;                    // Without the shard's number.
  std::optional<int64_t> total;  // From `-00000-of-00004`, which a hash may follow.
};

ShardName shard_name(const DataFile& file) {
  ShardName name{words_of(fs::path(without_extension(file)).filename().string())};
  Words& words = name.stem;
  for (size_t i = 0; i + 2 < words.size(); ++i) {
    if (parse_integer(words[i]) && words[i + 1] == "of" && parse_integer(words[i + 2])) {
      name.total = parse_integer(words[i + 2]);
      words.resize(i);
    }
  }
  if (words.size() == 1 && parse_integer(words[0])) words.clear();
  return name;
}

bool is_of_split(const DataFile& file, const fs::path& folder, const FolderLayout& layout,
                 std::string_view split) {
  const fs::path relative = inner_path(file).lexically_relative(folder);
  for (const std::string& word : words_of(relative.string())) {
    if (holds(layout.foreign_words, word)) return false;
  }
  const Words names = names_for(split);
  Words stem = shard_name(file).stem;
  if (!stem.empty() && holds(layout.suffixes, stem.back())) stem.pop_back();
  if (!stem.empty() && holds(names, stem.back())) return true;
  // The Hub's exports name the folder instead: `validation/0000.parquet`, `test/data-0-of-1.arrow`.
  const bool nameless = stem.empty() || stem == Words{"data"} || stem == Words{"default"};
  return nameless && holds(names, ascii_lower(relative.parent_path().filename().string()));
}

std::optional<DataFile> labels_among(const std::vector<DataFile>& files, const DataFile& items) {
  const std::string wanted = ascii_lower(without_extension(items)) + "-labels";
  for (const DataFile& file : files) {
    if (file.extension() == ".lst" && ascii_lower(without_extension(file)) == wanted) return file;
  }
  return std::nullopt;
}

}  // namespace

std::vector<DataFile> files_in_folder(const fs::path& data_dir, const FolderLayout& layout) {
  std::vector<DataFile> files;
  if (const auto folder = task_folder(data_dir, layout))
    list_files(*folder, kMaxFolderDepth, files);
  return files;
}

std::optional<SplitFiles> find_split(const fs::path& data_dir, const FolderLayout& layout,
                                     std::string_view split) {
  const std::optional<fs::path> folder = task_folder(data_dir, layout);
  if (!folder) return std::nullopt;
  std::vector<DataFile> files;
  list_files(*folder, kMaxFolderDepth, files);

  // Rank, then the name that the shards of one copy share.
  std::map<size_t, std::map<std::string, std::vector<DataFile>>> copies;
  for (const DataFile& file : files) {
    const size_t format =
        std::find(kExtensions.begin(), kExtensions.end(), file.extension()) - kExtensions.begin();
    if (format == kExtensions.size() || !is_of_split(file, *folder, layout, split)) continue;
    const ShardName name = shard_name(file);
    const fs::path copy = name.total || name.stem.empty()
                              ? inner_path(file).parent_path() / join(name.stem, "-")
                              : inner_path(file);
    copies[2 * format + (file.member.empty() ? 0 : 1)][copy.string()].push_back(file);
  }
  if (copies.empty()) return std::nullopt;

  const auto& best = copies.begin()->second;
  const std::vector<DataFile>& shards = best.begin()->second;
  if (best.size() > 1) {
    throw Error("both {} and {} could be the {} split; remove one, or name one with {}:{}=PATH",
                shards[0].name(), best.rbegin()->second[0].name(), split, layout.folders[0],
                split == "train" ? "examples" : "file");
  }
  return SplitFiles{shards, labels_among(files, shards[0])};
}

SplitFiles require_split(const fs::path& data_dir, const FolderLayout& layout,
                         std::string_view split) {
  if (std::optional<SplitFiles> found = find_split(data_dir, layout, split)) return *found;
  const std::optional<fs::path> folder = task_folder(data_dir, layout);
  if (!folder) {
    throw Error(
        "--data-dir {} has no subfolder named {}; add it, or leave out --data-dir to "
        "download the data",
        data_dir.string(), join(layout.folders, " or "));
  }
  throw Error(
      "{} has no {} split: no data file's name ends in {}, as {}.jsonl does; rename the "
      "file, or give the task file=PATH",
      folder->string(), split, join(names_for(split), " or "), split);
}

SplitFiles split_in_file(const fs::path& typed) {
  const DataFile file = DataFile::parse(typed);
  std::vector<DataFile> beside;
  if (file.member.empty()) {
    const fs::path list = without_extension(file) + "-labels.lst";
    std::error_code error;
    if (fs::exists(list, error)) beside.push_back({list});
  } else {
    for (const std::string& member : zip_members(file.path)) beside.push_back({file.path, member});
  }
  return {{file}, labels_among(beside, file)};
}

std::string describe(const SplitFiles& files) {
  const std::string first = files.shards.at(0).name();
  return files.shards.size() == 1 ? first
                                  : fmt::format("{} and {} more", first, files.shards.size() - 1);
}

}  // namespace kvstress
