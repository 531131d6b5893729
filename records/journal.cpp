#include "records/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

constexpr std::chrono::seconds kSyncEvery{5};
constexpr size_t kCopyBytes = 1 << 20;

// As std::getline, but a line past the limit is an Error before it has filled the memory.
bool read_record_line(std::istream& stream, std::string& line, const std::filesystem::path& file,
                      size_t line_number) {
  constexpr size_t kMaxLineBytes = size_t{64} << 20;  // A reply of a million tokens takes 12 MiB.
  std::array<char, 4096> piece;
  line.clear();
  while (true) {
    stream.getline(piece.data(), piece.size());
    const bool took_line_end = stream.good();
    const size_t count = stream.gcount() - (took_line_end ? 1 : 0);
    if (line.size() + count > kMaxLineBytes) {
      throw Error("{}, line {}: longer than the limit of {}, so it is no record; delete that line",
                  file.string(), line_number, format_bytes(kMaxLineBytes));
    }
    line.append(piece.data(), count);
    if (took_line_end) return true;
    if (stream.bad() || stream.eof()) return !stream.bad() && !line.empty();
    stream.clear();  // The piece was full.
  }
}

// The first line may show that the whole file is in another form: a Git LFS pointer, UTF-16, or
// lines that end in CR alone. None of those is a record cut short.
void refuse_converted_records(std::string_view first_line, const std::filesystem::path& file) {
  refuse_git_lfs_pointer(first_line, file.string());
  const bool lacks_mark = first_line.starts_with(std::string_view("{\0\"\0", 4));
  if (const auto encoding = lacks_mark ? "UTF-16" : wide_encoding(first_line); !encoding.empty()) {
    throw Error("{} has been saved as {}; save it as UTF-8", file.string(), encoding);
  }
  if (first_line.find("}\r{") != std::string_view::npos) {
    throw Error("{} has been saved with CR as its line end; save it with LF", file.string());
  }
}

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

void visit_record_lines(const std::filesystem::path& file,
                        const std::function<void(const RecordLine&)>& visit) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw Error("cannot read {}: {}", file.string(), last_system_error());
  int64_t offset = 0;
  std::string line;
  for (size_t number = 1; read_record_line(stream, line, file, number); ++number) {
    if (number == 1) refuse_converted_records(line, file);
    const std::string_view text = number == 1 ? without_byte_order_marks(line) : line;
    if (!trim(text).empty())
      visit({text, number, offset + (text.data() - line.data()), !stream.eof()});
    offset += std::ssize(line) + 1;
  }
  if (stream.bad()) throw Error("cannot read {}: {}", file.string(), last_system_error());
}

int64_t scan_journal(const std::filesystem::path& file,
                     const std::function<void(const SampleRecord&, LinePlace)>& visit) {
  if (access(file.c_str(), F_OK) != 0 && errno == ENOENT) return 0;
  int64_t intact_bytes = 0;
  std::string damage;
  visit_record_lines(file, [&](const RecordLine& line) {
    if (!damage.empty()) {
      throw Error("{}\nDelete that line, and `kvstress run` will compute its record again", damage);
    }
    const std::string_view text = trim(line.text);
    SampleRecord record;
    try {
      record = parse_record(text, file.string(), line.number);
    } catch (const Error& error) {
      damage = error.what();
      return;
    }
    const LinePlace place{line.offset + (text.data() - line.text.data()), std::ssize(text)};
    visit(record, place);
    intact_bytes = place.offset + place.bytes;
  });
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
