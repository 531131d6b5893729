#include "engine/model/checkpoint/stored_tensor.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr uint64_t kMaxStandInBytes = 1 << 20;

void refuse_stand_in(const std::filesystem::path& path, std::string_view content) {
  if (content.empty()) throw Error("{} is empty. Download it again.", path.string());
  refuse_git_lfs_pointer(content, path.string());
  const std::string start = ascii_lower(trim(content).substr(0, 16));
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    throw Error("{} is a web page, not the weights. Download the file itself.", path.string());
  }
}

}  // namespace

WeightsFile::WeightsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = std::filesystem::file_size(path_, error);
  if (error) throw Error("cannot read {}: {}", path_.string(), error.message());
  if (size_ <= kMaxStandInBytes) refuse_stand_in(path_, read_file(path_));
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot read {}: {}", path_.string(), last_system_error());
}

WeightsFile::~WeightsFile() { ::close(descriptor_); }

void WeightsFile::require(uint64_t offset, uint64_t bytes) const {
  if (const uint64_t end = saturated_sum(offset, bytes); end > size_) {
    throw Error("{} is cut off: it has {} bytes, but needs at least {}. Download it again.",
                path_.string(), size_, end);
  }
}

void WeightsFile::read(uint64_t offset, uint64_t bytes, void* out) const {
  require(offset, bytes);
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_.string(), last_system_error());
    if (count == 0) throw Error("{} was cut off while it was being read", path_.string());
    done += count;
  }
}

std::string WeightsFile::read(uint64_t offset, uint64_t bytes) const {
  require(offset, bytes);
  std::string content(bytes, '\0');
  read(offset, bytes, content.data());
  return content;
}

void WeightsFile::refuse_as_damaged(std::string_view cause) const {
  throw Error("{} is damaged: {}. Download or save it again.", path_.string(),
              replace_invalid_utf8(cause));
}

void check_tensor_count(const WeightsFile& file, size_t count) {
  if (count <= kMaxTensors) return;
  throw Error("{} holds more than the limit of {} tensors", file.path().string(), kMaxTensors);
}

}  // namespace kvstress
