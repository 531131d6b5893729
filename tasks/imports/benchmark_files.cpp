#include "tasks/imports/benchmark_files.h"

#include <map>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "tasks/standard/data_folder.h"

namespace kvstress {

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

}  // namespace kvstress
