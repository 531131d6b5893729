#include "datasets/net/cache_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr std::string_view kCacheAdvice = "set HF_HOME to a folder that you can write to";

bool is_still_at(int descriptor, const std::filesystem::path& path) {
  struct stat held {};
  struct stat named {};
  return fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace

bool is_safe_relative_path(std::string_view name) {
  const auto is_forbidden = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '\\'; };
  if (std::any_of(name.begin(), name.end(), is_forbidden)) return false;
  const std::vector<std::string> parts = split(name, '/');
  return std::none_of(parts.begin(), parts.end(), [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.size() > 240;
  });
}

bool is_file(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown);
}

void make_folders_for(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::create_directories(file.parent_path(), error);
  if (error) {
    throw Error("cannot create {}: {}; {}", file.parent_path().string(), error.message(),
                kCacheAdvice);
  }
}

FileLock::FileLock(const std::filesystem::path& path, std::string_view what,
                   const DownloadSettings& settings) {
  make_folders_for(path);
  bool announced = false;
  while (true) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (descriptor_ < 0) {
      throw Error("cannot write {}: {}; {}", path.string(), last_system_error(), kCacheAdvice);
    }
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
      // Python removes the file when it lets go, and a lock on a removed file excludes nobody.
      if (is_still_at(descriptor_, path)) return;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return;  // Some cluster file systems have no locks. The digest check still guards the file.
    }
    close(descriptor_);
    if (!announced) settings.notice(fmt::format("{}: waiting for another download of it", what));
    announced = true;
    settings.wait(0.2);
  }
}

FileLock::~FileLock() { close(descriptor_); }

ProgressReport::~ProgressReport() {
  progress_.ended = true;
  settings_.progress(progress_);
}

void ProgressReport::update(uint64_t done, std::optional<uint64_t> total) {
  progress_.done = done;
  progress_.total = total;
  settings_.progress(progress_);
}

}  // namespace kvstress
