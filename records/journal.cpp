#include "records/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "records/bounded_line.h"
#include "records/record_lines.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

constexpr std::chrono::seconds kSyncEvery{5};
constexpr size_t kCopyBytes = 1 << 20;

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

bool copy_lines(int from, std::span<const LinePlace> lines, int to) {
  std::string buffer;
  for (const LinePlace& line : lines) {
    const size_t start = buffer.size();
    buffer.resize(start + line.bytes + 1, '\n');
    if (pread(from, &buffer[start], line.bytes, line.offset) != line.bytes) return false;
    if (buffer.size() < kCopyBytes) continue;
    if (!write_all(to, buffer)) return false;
    buffer.clear();
  }
  return write_all(to, buffer) && fsync(to) == 0;
}

}  // namespace

int64_t scan_journal(const std::filesystem::path& file,
                     const std::function<void(const SampleRecord&, LinePlace)>& visit) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream && errno == ENOENT) return 0;
  if (!stream) throw Error("cannot read {}: {}", file.string(), last_system_error());
  int64_t intact_bytes = 0;
  int64_t offset = 0;
  std::string damage;
  std::string line;
  for (size_t number = 1; read_record_line(stream, line, file, number);
       ++number, offset += std::ssize(line) + 1) {
    if (number == 1) refuse_converted_records(line, file);
    const std::string_view text = trim(number == 1 ? without_byte_order_marks(line) : line);
    if (text.empty()) continue;
    if (!damage.empty()) {
      throw Error("{}\nDelete that line, and `kvstress run` will compute its record again", damage);
    }
    SampleRecord record;
    try {
      record = parse_record(text, file.string(), number);
    } catch (const Error& error) {
      damage = error.what();
      continue;
    }
    const LinePlace place{offset + (text.data() - line.data()), std::ssize(text)};
    visit(record, place);
    intact_bytes = place.offset + place.bytes;
  }
  if (stream.bad()) throw Error("cannot read {}: {}", file.string(), last_system_error());
  return intact_bytes;
}

Journal::Journal(std::filesystem::path file, int64_t intact_bytes) : file_(std::move(file)) {
  open_file();
  char next = 0;
  const bool has_line_end =
      intact_bytes > 0 && pread(descriptor_, &next, 1, intact_bytes) == 1 && next == '\n';
  const int64_t kept = intact_bytes + (has_line_end ? 1 : 0);
  if ((size_ != kept && ftruncate(descriptor_, kept) != 0) ||
      (intact_bytes > 0 && !has_line_end && !write_all(descriptor_, "\n"))) {
    const int cause = errno;
    close(descriptor_);
    errno = cause;
    fail();
  }
  size_ = intact_bytes > 0 ? intact_bytes + 1 : 0;
}

Journal::~Journal() { close(descriptor_); }

void Journal::open_file() {
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
  size_ = lseek(descriptor_, 0, SEEK_END);
}

void Journal::fail() const {
  throw Error("cannot write {}: {}", file_.string(), last_system_error());
}

void Journal::append(std::string_view lines) {
  if (!write_all(descriptor_, lines)) fail();
  size_ += std::ssize(lines);
  if (std::chrono::steady_clock::now() - synced_at_ >= kSyncEvery) sync();
}

void Journal::sync() {
  if (fsync(descriptor_) != 0) fail();
  synced_at_ = std::chrono::steady_clock::now();
}

bool Journal::is_laid_out_as(std::span<const LinePlace> lines) const {
  int64_t offset = 0;
  for (const LinePlace& line : lines) {
    if (line.offset != offset) return false;
    offset += line.bytes + 1;
  }
  return offset == size_;
}

void Journal::rewrite(std::span<const LinePlace> lines) {
  if (is_laid_out_as(lines)) return sync();
  const std::string draft = fmt::format("{}.{}.tmp", file_.string(), getpid());
  const int copy = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (copy < 0) fail();
  const bool replaced =
      copy_lines(descriptor_, lines, copy) && rename(draft.c_str(), file_.c_str()) == 0;
  const int cause = errno;
  close(copy);
  if (!replaced) {
    unlink(draft.c_str());
    errno = cause;
    fail();
  }
  close(descriptor_);
  open_file();
}

}  // namespace kvstress
