// One file from a URL into a cache: locked, resumed, checked, and never seen half-written.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "datasets/download_settings.h"
#include "datasets/net/http.h"

namespace kvstress {

// Whether `folder / name` is sure to lie inside `folder`, on any system.
bool is_safe_relative_path(std::string_view name);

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

struct Transfer {
  std::string url;   // Asked anew on each try, because the address that it redirects to expires.
  std::string name;  // For messages.
  std::filesystem::path target;
  std::optional<uint64_t> size;
  // 64 digits are the content's SHA-256, and 40 are git's SHA-1 of it. Empty if neither is known.
  std::string digest;
};

bool is_hex(std::string_view text, size_t digits);

// The caller holds the target's lock. Returns the server's or the network's last refusal, or
// nothing once the file is in place. Throws when the disk fails or the bytes stay wrong.
std::optional<HttpReply> download_file(HttpClient& client, const Transfer& transfer);

// Downloads it once, and gives its path in our cache, under the URL's own file name. With `sha256`,
// other bytes are refused.
std::filesystem::path download_url(
    std::string_view url, std::string_view sha256 = {},
    const DownloadSettings& settings = DownloadSettings::from_environment());

}  // namespace kvstress
