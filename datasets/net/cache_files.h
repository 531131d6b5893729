// What every cache needs from the file system.
#pragma once

#include <filesystem>
#include <string_view>

#include "datasets/download_settings.h"

namespace kvstress {

// Whether `folder / name` is sure to lie inside `folder`, on any system.
bool is_safe_relative_path(std::string_view name);

// Follows links. False too where the path cannot be examined.
bool is_file(const std::filesystem::path& path);

// Creates the folders above a file of a cache.
void make_folders_for(const std::filesystem::path& file);

// An exclusive flock, as huggingface_hub takes it, so the two exclude each other.
class FileLock {
 public:
  // Waits for the lock, with a notice about `what` if another process holds it.
  FileLock(const std::filesystem::path& path, std::string_view what,
           const DownloadSettings& settings);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_ = -1;
};

// Tells the settings' listener of one download, and of its end however that comes.
class ProgressReport {
 public:
  ProgressReport(const DownloadSettings& settings, DownloadProgress progress)
      : settings_(settings), progress_(progress) {}
  ~ProgressReport();
  ProgressReport(const ProgressReport&) = delete;
  ProgressReport& operator=(const ProgressReport&) = delete;

  void update(uint64_t done, std::optional<uint64_t> total);

 private:
  const DownloadSettings& settings_;
  DownloadProgress progress_;
};

}  // namespace kvstress
