#include "engine/model/checkpoint_files.h"

#include <algorithm>
#include <set>

#include "common/error.h"
#include "engine/model/config_file.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

bool stays_inside(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

}  // namespace

std::vector<std::string> shard_names(const fs::path& index) {
  const ConfigFile file(index);
  const std::optional<ConfigFile> weight_map = file.section("weight_map");
  if (!weight_map) file.refuse("weight_map", "is missing or empty");
  std::set<std::string> names;
  for (const std::string& name : weight_map->all_texts()) {
    if (!stays_inside(name)) {
      file.refuse("weight_map", fmt::format("names '{}', which is outside the folder", name));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

std::vector<fs::path> checkpoint_files(const fs::path& folder) {
  for (const std::string_view name : kCheckpointNames) {
    const fs::path path = folder / name;
    if (!is_listed(path)) continue;
    if (!is_shard_index(name)) return {path};
    std::vector<fs::path> shards;
    for (const std::string& shard : shard_names(path)) {
      shards.push_back(folder / shard);
      if (is_listed(shards.back())) continue;
      throw Error("{} lists the shard {}, which is missing. Download it into that folder.",
                  path.string(), shard);
    }
    return shards;
  }
  throw Error(
      "{} holds no weights: expected {} or {}, or the .index.json of either. Other formats, such "
      "as GGUF, are not read.",
      folder.string(), kCheckpointNames[0], kCheckpointNames[2]);
}

}  // namespace kvstress
