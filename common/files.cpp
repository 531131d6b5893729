#include "common/files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const {
    if (file != stdin) std::fclose(file);
  }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string utf16_to_utf8(std::string_view bytes, bool big_endian, std::string_view source) {
  if (bytes.size() % 2 != 0) throw Error("{}: UTF-16 text ends inside a character", source);
  const auto unit_at = [&](size_t at) -> char32_t {
    if (at >= bytes.size()) return 0;
    const auto high = static_cast<unsigned char>(bytes[at + (big_endian ? 0 : 1)]);
    return high << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t value = unit_at(at);
    if ((value & 0xFC00) == 0xD800 && (unit_at(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      value = 0x10000 + ((value & 0x3FF) << 10) + (unit_at(at) & 0x3FF);
    } else if ((value & 0xF800) == 0xD800) {
      throw Error("{}: broken UTF-16 at byte {}; save the file as UTF-8", source, at);
    }
    append_utf8(text, value);
  }
  return text;
}

void drop_carriage_returns(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
}

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

std::string read_file(const std::filesystem::path& path, uint64_t max_bytes) {
  const File file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
  if (!file) throw Error("cannot read {}: {}", path.string(), last_system_error());
  const auto check_size = [&](uint64_t size) {
    if (size <= max_bytes) return;
    throw Error("{}: larger than the limit of {} for this kind of file", path.string(),
                format_bytes(static_cast<double>(max_bytes)));
  };
  std::string bytes;
  std::error_code not_regular;
  if (const uint64_t size = std::filesystem::file_size(path, not_regular); !not_regular) {
    check_size(size);
    bytes.reserve(size);
  }
  std::array<char, 1 << 16> chunk;
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    check_size(bytes.size() + count);
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(file.get()))
    throw Error("cannot read {}: {}", path.string(), last_system_error());
  return bytes;
}

std::string decode_text(std::string bytes, std::string_view source) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = utf16_to_utf8(std::string_view(bytes).substr(2), bytes[0] == '\xFE', source);
  }
  size_t marks = 0;
  while (bytes.compare(marks, 3, "\xEF\xBB\xBF") == 0) marks += 3;
  bytes.erase(0, marks);
  const size_t bad = std::min(find_invalid_utf8(bytes).value_or(bytes.size()), bytes.find('\0'));
  if (bad < bytes.size()) {
    throw Error("{}, line {}: byte 0x{:02X} is not UTF-8 text; save the file as UTF-8", source,
                std::count(bytes.data(), bytes.data() + bad, '\n') + 1,
                static_cast<unsigned char>(bytes[bad]));
  }
  drop_carriage_returns(bytes);
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes) {
  return decode_text(read_file(path, max_bytes), path.string());
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  const std::string draft = fmt::format("{}.{}.tmp", path.string(), getpid());
  const File file(std::fopen(draft.c_str(), "wb"));
  if (file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const std::string cause = last_system_error();
  std::remove(draft.c_str());
  throw Error("cannot write {}: {}", path.string(), cause);
}

bool is_git_lfs_pointer(std::string_view first_bytes) {
  return first_bytes.starts_with("version https://git-lfs");
}

}  // namespace kvstress
