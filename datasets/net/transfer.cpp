#include "datasets/net/transfer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/digest.h"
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

namespace fs = std::filesystem;

constexpr int kMaxWrongCopies = 3;
constexpr uint64_t kMaxUnannouncedBytes = uint64_t{16} << 30;

// `target`.incomplete. It stays after a failure, for the next run to go on from.
class PartFile {
 public:
  explicit PartFile(const fs::path& target) : path_(target.string() + ".incomplete") {
    make_folders_for(path_);
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail();
    size_ = static_cast<uint64_t>(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0));
  }
  ~PartFile() {
    close(descriptor_);
    if (size_ == 0) unlink(path_.c_str());
  }
  PartFile(const PartFile&) = delete;
  PartFile& operator=(const PartFile&) = delete;

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count =
          pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail();
      size_ += count;
      bytes.remove_prefix(count);
    }
  }

  void discard() {
    if (ftruncate(descriptor_, 0) != 0) fail();
    size_ = 0;
  }

  void rename_to(const fs::path& target) {
    if (fsync(descriptor_) != 0 || rename(path_.c_str(), target.c_str()) != 0) fail();
  }

 private:
  [[noreturn]] void fail() const {
    throw Error("cannot write {}: {}; mend that and run again, and the download will go on",
                path_.string(), last_system_error());
  }

  fs::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

std::optional<uint64_t> parse_size(std::string_view text) {
  const std::optional<int64_t> size = parse_integer(text);
  if (!size || *size < 0) return std::nullopt;
  return *size;
}

class Download {
 public:
  Download(HttpClient& client, const Transfer& transfer)
      : client_(client),
        transfer_(transfer),
        part_(transfer.target),
        total_(transfer.size),
        progress_(client.settings(), {.name = transfer.name}) {}

  std::optional<HttpReply> run() {
    require_space();
    Retries retries(client_, transfer_.name);
    uint64_t furthest = part_.size();
    int wrong_copies = 0;
    while (true) {
      HttpReply reply = request_rest();
      if (!reply.ok()) {
        if (part_.size() > furthest) retries.reset();
        furthest = std::max(furthest, part_.size());
        if (!retries.wait_after(reply)) return reply;
        continue;
      }
      const std::string flaw = find_flaw();
      if (flaw.empty()) break;
      part_.discard();
      if (++wrong_copies == kMaxWrongCopies) {
        throw Error(
            "{}: the download was wrong {} times ({}); a proxy or mirror may be altering it, or "
            "the file has changed",
            transfer_.name, kMaxWrongCopies, flaw);
      }
      client_.settings().notice(fmt::format("{}: {}; downloading it again", transfer_.name, flaw));
    }
    part_.rename_to(transfer_.target);
    return std::nullopt;
  }

 private:
  void require_space() const {
    std::error_code unknown;
    const uint64_t available = fs::space(part_.path(), unknown).available;
    if (unknown || !total_ || *total_ <= available + part_.size()) return;
    throw Error("{} takes {}, but only {} is free in {}; make room or set HF_HOME to another disk",
                transfer_.name, format_bytes(static_cast<double>(*total_)),
                format_bytes(static_cast<double>(available)), part_.path().parent_path().string());
  }

  // One request for the bytes that are missing. The reply is ok() if none are missing afterwards.
  HttpReply request_rest() {
    // Only a digest or the server's word can show that two parts belong to one version.
    if (transfer_.digest.empty() && version_.empty()) part_.discard();
    if (total_ && part_.size() >= *total_) return {.status = 200};

    HttpRequest request{.url = transfer_.url};
    if (part_.size() > 0) {
      request.headers.push_back(fmt::format("Range: bytes={}-", part_.size()));
      if (transfer_.digest.empty()) request.headers.push_back("If-Range: " + version_);
    }
    bool started = false;
    bool fits = true;
    request.sink = [&](const HttpReply& reply, std::string_view bytes) {
      if (!started) fits = start_body(reply);
      started = true;
      if (!fits) return false;
      part_.append(bytes);
      progress_.update(part_.size(), total_);
      return part_.size() <= total_.value_or(kMaxUnannouncedBytes);
    };
    HttpReply reply = client_.send(request);
    if (reply.ok() && !started) fits = start_body(reply);

    if (!fits || reply.status == 416) {
      part_.discard();
      return {.fault = HttpReply::Fault::kBroken, .cause = "the server could not resume"};
    }
    if (reply.ok() && total_ && part_.size() < *total_) {
      return {.fault = HttpReply::Fault::kBroken,
              .cause = fmt::format("the reply ended after {} of {} bytes", part_.size(), *total_)};
    }
    return reply;
  }

  // Whether the body continues the part. A server that ignores Range starts from the beginning.
  bool start_body(const HttpReply& reply) {
    if (reply.status == 206) {
      const std::string range = reply.header("content-range");  // bytes 100-999/1000
      if (!total_) total_ = parse_size(range.substr(range.rfind('/') + 1));
      return range.starts_with(fmt::format("bytes {}-", part_.size()));
    }
    part_.discard();
    if (!transfer_.size) total_ = parse_size(reply.header("content-length"));
    const std::string etag = reply.header("etag");
    version_ = server_text(etag.starts_with('"') ? etag : reply.header("last-modified"));
    return true;
  }

  std::string find_flaw() const {
    if (const uint64_t limit = total_.value_or(kMaxUnannouncedBytes); part_.size() > limit) {
      return fmt::format("the server sent more than {} bytes", limit);
    }
    if (transfer_.digest.empty()) return {};
    const bool is_git = transfer_.digest.size() == 40;
    Digest digest(is_git ? Digest::Kind::kSha1 : Digest::Kind::kSha256);
    if (is_git) digest.add(fmt::format("blob {}{}", part_.size(), '\0'));
    const std::string found = digest.add_file(part_.path()).finish();
    if (found == transfer_.digest) return {};
    return fmt::format("its digest is {}, not {}", found, transfer_.digest);
  }

  HttpClient& client_;
  const Transfer& transfer_;
  PartFile part_;
  std::optional<uint64_t> total_;
  std::string version_;  // The server's name for the content: a strong ETag or a date.
  ProgressReport progress_;
};

// The file keeps its name, because readers take hints from the extension. The digest is part of the
// key, so a file is only ever found under a digest that it was checked against.
std::filesystem::path cache_path(std::string_view url, std::string_view digest,
                                 const DownloadSettings& settings) {
  const std::string_view path = url.substr(0, url.find_first_of("?#"));
  std::string name(path.substr(path.rfind('/') + 1));
  std::erase_if(name, [](char c) { return !is_name_character(c); });
  if (!is_safe_relative_path(name)) name = "file";
  const std::string key = sha256(fmt::format("{} {}", url, ascii_lower(digest))).substr(0, 24);
  return settings.own_cache / "urls" / key / name;
}

}  // namespace

bool is_safe_relative_path(std::string_view name) {
  const auto is_forbidden = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '\\'; };
  if (std::ranges::any_of(name, is_forbidden)) return false;
  const std::vector<std::string> parts = split(name, '/');
  return std::ranges::none_of(parts, [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.size() > 240;
  });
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

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::optional<HttpReply> download_file(HttpClient& client, const Transfer& transfer) {
  return Download(client, transfer).run();
}

std::filesystem::path download_url(std::string_view url, std::string_view sha256,
                                   const DownloadSettings& settings) {
  const Transfer transfer{.url = std::string(url),
                          .name = printable_url(std::string(url)),
                          .target = cache_path(url, sha256, settings),
                          .digest = ascii_lower(sha256)};
  if (!sha256.empty() && !is_hex(transfer.digest, 64)) {
    throw Error("{}: \"{}\" is not a SHA-256 digest of 64 hexadecimal digits", transfer.name,
                sha256);
  }
  if (is_file(transfer.target)) return transfer.target;
  if (settings.offline) {
    throw Error("{} is not in the cache, and {}", transfer.name, settings.offline_cause);
  }
  const FileLock lock(transfer.target.string() + ".lock", transfer.name, settings);
  if (is_file(transfer.target)) return transfer.target;
  HttpClient client(settings, /*with_token=*/false);
  if (const auto failure = download_file(client, transfer)) {
    throw Error("cannot download {}: {}", transfer.name, failure->describe());
  }
  return transfer.target;
}

}  // namespace kvstress
