// The text of a data file, whether it is plain, gzipped, zstd-compressed or in a zip archive.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

constexpr uint64_t kMaxDataLineBytes = uint64_t{256} << 20;
// For what is held whole: a table, one JSON value, a text.
constexpr uint64_t kMaxDataTextBytes = uint64_t{1} << 30;
// Past its first 64 MiB, a compressed file may grow to this many times its size.
constexpr uint64_t kMaxExpansion = 200;

// Throws past kMaxDataTextBytes.
void check_data_text_size(uint64_t bytes, std::string_view name);

struct DataFile {
  std::filesystem::path path;
  // In a zip archive: the member's path, or its last components. May be empty if there is only one.
  std::string member;

  // A path as users type it, where `data.zip/dev.jsonl` names a member.
  static DataFile parse(const std::filesystem::path& typed);
  // For messages, in the same form.
  std::string name() const;
  // In lower case and without that of the compression: ".jsonl" for `Dev.JSONL.gz`.
  std::string extension() const;
  // Whether that is the extension of a format of records, as opposed to plain text.
  bool is_named_as_records() const;
};

// The files in a zip archive, without folders and macOS's resource forks.
std::vector<std::string> zip_members(const std::filesystem::path& archive);

// SHA-256 of the content, decompressed.
std::string content_sha256(const DataFile& file);

// All of the text, as decode_text gives it.
std::string read_data_text(const DataFile& file);

class ByteSource;

// Lines of text, decoded as by decode_text and read as they are asked for. Compression is
// recognised by content.
class LineReader {
 public:
  explicit LineReader(const DataFile& file);
  ~LineReader();

  // The next line without its end, valid until the next call. Blank lines are returned too.
  std::optional<std::string_view> next();
  // The next that is not blank.
  std::optional<std::string_view> next_filled();
  // The number of the line last returned, from 1.
  size_t line() const { return line_; }
  const std::string& name() const { return name_; }

 private:
  // Reads on until the buffer holds the next LF, and returns its offset: npos at the end.
  size_t find_line_end();

  std::unique_ptr<ByteSource> source_;
  std::string name_;
  std::string buffer_;
  size_t next_ = 0;  // Where the next line starts in the buffer.
  size_t line_ = 0;
};

}  // namespace kvstress
