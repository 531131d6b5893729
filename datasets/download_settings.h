// Where downloads come from, where they go, and who hears of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace kvstress {

struct DownloadProgress {
  enum class Unit { kBytes, kRows };

  std::string_view name;
  Unit unit = Unit::kBytes;
  uint64_t done = 0;
  std::optional<uint64_t> total;
  bool ended = false;  // The last call for this name, whether or not the download succeeded.
};

struct DownloadSettings {
  std::string hub_endpoint = "https://huggingface.co";
  std::string viewer_endpoint = "https://datasets-server.huggingface.co";
  std::filesystem::path hub_cache;  // Shared with huggingface_hub.
  std::filesystem::path own_cache;  // Plain URLs and the viewer's rows.
  std::string token;                // For the Hub only. Empty means none.
  std::string ca_bundle;            // Empty means the system's certificates.
  bool offline = false;
  // Why, and what to do about it.
  std::string offline_cause = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids downloads; unset it";
  // These limit a stall, not a whole transfer.
  double metadata_timeout_seconds = 10;
  double download_timeout_seconds = 10;
  int retries = 5;  // Of one request.

  std::function<void(const DownloadProgress&)> progress = [](const DownloadProgress&) {};
  // Retries, waits and fall-backs, in a sentence each.
  std::function<void(std::string_view)> notice = [](std::string_view) {};
  std::function<void(double seconds)> wait = sleep_for;

  // Reads huggingface_hub's variables and ours (docs/downloads.md). Progress and notices go to
  // standard error.
  static DownloadSettings from_environment();
  static void sleep_for(double seconds);
};

// While it lives, from_environment() on this thread is offline, for this cause.
class DownloadBan {
 public:
  explicit DownloadBan(const char* cause);
  ~DownloadBan();
  DownloadBan(const DownloadBan&) = delete;
  DownloadBan& operator=(const DownloadBan&) = delete;

 private:
  const char* outer_;
};

// The certificates that SSL_CERT_FILE or its like names. Empty means the system's.
std::string ca_bundle_from_environment();

}  // namespace kvstress
