// One repository's folder in the cache, laid out as huggingface_hub lays it out.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "datasets/hub.h"

namespace kvstress {

// Every name passed in has been checked to be a safe relative path.
class HubCache {
 public:
  HubCache(RepoKind kind, std::string_view id, const DownloadSettings& settings);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path blob(std::string_view etag) const;
  std::filesystem::path lock(std::string_view etag) const;

  // Puts a blob into a snapshot: a relative link, or a copy where links are impossible.
  void link(std::string_view etag, std::string_view commit, std::string_view name) const;

  // The commit that a branch or tag stood for when the Hub was last asked.
  std::optional<std::string> read_ref(std::string_view revision) const;
  void write_ref(std::string_view revision, std::string_view commit) const;

  // A mirror's bare 404 may only mean that the mirror lacks the file. So that is noted in our own
  // cache, where it cannot mislead other tools, and is believed only when nobody can be asked.
  enum class Absence { kConfirmed, kLikely };
  bool is_absent(Absence absence, std::string_view commit, std::string_view name) const;
  void mark_absent(Absence absence, std::string_view commit, std::string_view name) const;

 private:
  std::filesystem::path absence_marker(Absence absence, std::string_view commit,
                                       std::string_view name) const;

  std::filesystem::path folder_;
  std::filesystem::path own_cache_;
};

}  // namespace kvstress
