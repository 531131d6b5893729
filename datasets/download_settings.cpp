#include "datasets/download_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "common/interruption.h"
#include "common/progress.h"
#include "common/text.h"
#include "datasets/net/http.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not blank.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trim(value).empty()) return std::string(trim(value));
  }
  return std::nullopt;
}

bool is_on(const char* name) { return parse_switch(variable({name}).value_or("")).value_or(false); }

std::string home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : ".";
}

// Expands a leading `~`, `$NAME` and `${NAME}`. Like Python, it leaves unknown names as they are.
fs::path expand(std::string text) {
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, home_folder());
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const bool braced = text[at + 1] == '{';
    const size_t first = at + (braced ? 2 : 1);
    size_t end = first;
    while (is_ascii_letter_or_digit(text[end]) || text[end] == '_') ++end;
    const char* value = std::getenv(text.substr(first, end - first).c_str());
    if (value == nullptr || (braced && text[end] != '}')) {
      ++at;
      continue;
    }
    text.replace(at, end + (braced ? 1 : 0) - at, value);
    at += std::string_view(value).size();
  }
  return text;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::optional<std::string> value = variable(names);
  return value ? expand(*value) : fallback;
}

void read_endpoint(const char* name, std::string& endpoint) {
  endpoint = variable({name}).value_or(endpoint);
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (origin_of(endpoint).empty()) {
    throw Error("{} must be a URL that starts with https:// or http://", name);
  }
}

void read_seconds(const char* name, double& seconds) {
  const std::optional<std::string> text = variable({name});
  if (!text) return;
  seconds = parse_real(*text).value_or(0);
  if (seconds <= 0) throw Error("{} is \"{}\", but must be a number of seconds", name, *text);
}

std::string read_token(const fs::path& hf_home) {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  std::string source = "HF_TOKEN";
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, hf_home / "token");
  // In a cache that a team shares, the file may be another user's.
  if (token.empty() && is_file(file) && access(file.c_str(), R_OK) == 0) {
    token = trim(read_text_file(file, 1 << 16));
    source = file.string();
  }
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw Error("{} must hold one access token, with no spaces or line breaks in it", source);
  }
  return token;
}

// Draws downloads on standard error. Those that end in a moment are not worth a line.
class ProgressDisplay {
 public:
  void show(const DownloadProgress& progress) {
    if (progress.ended) {
      line_.clear();
      started_.reset();
      return;
    }
    const auto now = std::chrono::steady_clock::now();
    if (!started_) {
      started_ = now;
      done_at_start_ = static_cast<double>(progress.done);
    }
    const double seconds = std::chrono::duration<double>(now - *started_).count();
    if (seconds < 0.3) return;

    const auto amount = [&](double count) {
      const bool is_bytes = progress.unit == DownloadProgress::Unit::kBytes;
      return is_bytes ? format_bytes(count) : fmt::format("{:.0f} rows", count);
    };
    const auto done = static_cast<double>(progress.done);
    const auto total = static_cast<double>(progress.total.value_or(0));
    const double rate = (done - done_at_start_) / seconds;
    std::string detail = total > 0 ? "of " + amount(total) : amount(done);
    if (rate > 0 && total > done) detail += ", " + format_duration((total - done) / rate) + " left";
    if (rate > 0) detail += fmt::format(", {}/s", amount(rate));
    const std::string_view name = progress.name.substr(progress.name.rfind('/') + 1);
    line_.update(fmt::format("Fetching {}", name),
                 total > 0 ? std::optional(done / total) : std::nullopt, detail);
  }

  void say(std::string_view text) { line_.message(text); }

 private:
  ProgressLine line_;
  std::optional<std::chrono::steady_clock::time_point> started_;
  double done_at_start_ = 0;  // A resumed part does not count towards the speed.
};

thread_local const char* cause_of_ban = nullptr;

}  // namespace

DownloadBan::DownloadBan(const char* cause) : outer_(std::exchange(cause_of_ban, cause)) {}

DownloadBan::~DownloadBan() { cause_of_ban = outer_; }

DownloadSettings DownloadSettings::from_environment() {
  DownloadSettings settings;
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, fs::path(home_folder()) / ".cache");
  const fs::path hf_home = path_variable({"HF_HOME"}, caches / "huggingface");
  settings.hub_cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub");
  // Under HF_HOME, so that copying one folder prepares a machine that has no network.
  settings.own_cache = path_variable({"KVSTRESS_CACHE"}, hf_home / "kvstress");
  read_endpoint("HF_ENDPOINT", settings.hub_endpoint);
  read_endpoint("KVSTRESS_VIEWER_ENDPOINT", settings.viewer_endpoint);
  read_seconds("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout_seconds);
  read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout_seconds);
  settings.token = read_token(hf_home);
  settings.offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
  if (cause_of_ban != nullptr) {
    settings.offline = true;
    settings.offline_cause = cause_of_ban;
  }
  settings.ca_bundle = ca_bundle_from_environment();

  const auto display = std::make_shared<ProgressDisplay>();
  settings.notice = [display](std::string_view text) { display->say(text); };
  if (!is_on("HF_HUB_DISABLE_PROGRESS_BARS")) {
    settings.progress = [display](const DownloadProgress& now) { display->show(now); };
  }
  return settings;
}

std::string ca_bundle_from_environment() {
  return variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or("");
}

void DownloadSettings::sleep_for(double seconds) {
  constexpr double kStepSeconds = 0.25;
  for (; seconds > 0; seconds -= kStepSeconds) {
    check_interruption();
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(seconds, kStepSeconds)));
  }
}

}  // namespace kvstress
