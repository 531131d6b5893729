#include "datasets/data_file.h"

#include <algorithm>
#include <utility>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// Files that users bring by mistake get a better message than "not UTF-8".
std::unique_ptr<ByteSource> open_text(const DataFile& file) {
  std::unique_ptr<ByteSource> source = open_bytes(file);
  const std::string_view start = source->peek(10);
  const auto refuse = [&](std::string_view what) { throw Error("{} is {}", file.name(), what); };
  if (columnar_format(start)) {
    refuse("a Parquet or Arrow file, which is read only as records from an uncompressed file");
  }
  if (start.starts_with("\xFD"
                        "7zXZ") ||
      (start.starts_with("BZh") && start.ends_with("1AY&SY"))) {
    refuse("compressed with xz or bzip2; unpack it, or use gzip, zstd or zip");
  }
  if (start.starts_with("\xD0\xCF\x11\xE0")) refuse("an Excel file; save it as CSV in UTF-8");
  return source;
}

std::string read_rest(ByteSource& source, std::string_view name) {
  std::string bytes;
  while (source.read_into(bytes)) check_data_text_size(bytes.size(), name);
  return bytes;
}

void check_line_size(uint64_t bytes, size_t line, std::string_view name) {
  if (bytes <= kMaxDataLineBytes) return;
  throw Error("{}, line {}: longer than the limit of {}", name, line,
              format_bytes(kMaxDataLineBytes));
}

// Reads the file a second time, holding none of it. A pipe cannot be, and passes.
void check_all_line_sizes(const DataFile& file) {
  if (file.path == "-" || !is_file(file.path)) return;
  const std::unique_ptr<ByteSource> source = open_bytes(file);
  size_t line = 1;
  uint64_t bytes = 0;
  for (std::string piece; source->read_into(piece); piece.clear()) {
    size_t start = 0;
    for (size_t end = 0; (end = piece.find('\n', start)) != std::string::npos; start = end + 1) {
      check_line_size(std::exchange(bytes, 0) + end - start, line++, file.name());
    }
    check_line_size(bytes += piece.size() - start, line, file.name());
  }
}

}  // namespace

DataFile DataFile::parse(const fs::path& typed) {
  std::error_code unknown;
  if (fs::exists(typed, unknown)) return {typed};
  for (fs::path above = typed.parent_path(); above.has_relative_path();
       above = above.parent_path()) {
    if (is_file(above)) return {above, typed.lexically_relative(above).string()};
  }
  return {typed};
}

std::string DataFile::name() const {
  return member.empty() ? path.string() : fmt::format("{}/{}", path.string(), member);
}

std::string DataFile::extension() const {
  fs::path file = ascii_lower(name());
  const fs::path last = file.extension();
  if (last == ".gz" || last == ".zst" || last == ".zip") file = file.stem();
  return file.extension().string();
}

bool DataFile::is_named_as_records() const {
  constexpr std::string_view kExtensions[] = {".json", ".jsonl",   ".ndjson", ".csv",
                                              ".tsv",  ".parquet", ".arrow"};
  return holds(kExtensions, extension());
}

void check_data_text_size(uint64_t bytes, std::string_view name) {
  if (bytes <= kMaxDataTextBytes) return;
  throw Error("{}: larger than the limit of {}; only JSON Lines may be of any size", name,
              format_bytes(kMaxDataTextBytes));
}

std::string content_sha256(const DataFile& file) {
  const std::unique_ptr<ByteSource> source = open_bytes(file);
  Digest digest;
  for (std::string piece; source->read_into(piece); piece.clear()) digest.add(piece);
  return digest.finish();
}

std::string read_data_text(const DataFile& file) {
  check_data_text_size(least_bytes(file), file.name());
  return decode_text(read_rest(*open_text(file), file.name()), file.name());
}

LineReader::LineReader(const DataFile& file) : source_(open_text(file)), name_(file.name()) {
  if (!wide_encoding(source_->peek(4)).empty()) {
    buffer_ = decode_text(read_rest(*source_, name_), name_);
    source_.reset();
  }
  // Excel for the Mac ends rows with CR alone, and has LF only inside cells.
  const size_t end = find_line_end();
  if (trim(std::string_view(buffer_).substr(0, end)).find('\r') == std::string::npos) return;
  if (source_) buffer_ += read_rest(*std::exchange(source_, nullptr), name_);
  size_t kept = 0;
  for (size_t at = 0; at < buffer_.size(); ++at) {
    const char c = buffer_[at];
    if (c != '\r' || buffer_[at + 1] != '\n') buffer_[kept++] = c == '\r' ? '\n' : c;
  }
  buffer_.resize(kept);
}

LineReader::~LineReader() = default;

size_t LineReader::find_line_end() {
  size_t end = buffer_.find('\n', next_);
  if (end != std::string::npos || !source_) return end;
  buffer_.erase(0, next_);
  next_ = 0;
  while (end == std::string::npos && source_) {
    const size_t searched = buffer_.size();
    check_line_size(searched, line_ + 1, name_);
    // Once for a file, at its first very long line.
    if (reserve_for_longest_line(buffer_)) check_all_line_sizes(DataFile::parse(name_));
    if (!source_->read_into(buffer_)) source_.reset();
    end = buffer_.find('\n', searched);
  }
  return end;
}

std::optional<std::string_view> LineReader::next() {
  const size_t found = find_line_end();
  if (next_ >= buffer_.size()) return std::nullopt;
  const size_t end = std::min(found, buffer_.size());
  std::string_view text = std::string_view(buffer_).substr(next_, end - next_);
  next_ = end + 1;
  ++line_;
  // On any line, because files that each have one get concatenated.
  text = without_byte_order_marks(text);
  while (text.ends_with('\r')) text.remove_suffix(1);
  check_utf8(text, name_, line_);
  return text;
}

std::optional<std::string_view> LineReader::next_filled() {
  std::optional<std::string_view> line = next();
  while (line && trim(*line).empty()) line = next();
  return line;
}

}  // namespace kvstress
