#include "common/files.h"

#include <unicode/ucnv.h>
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

// ICU's name for the encoding that a byte-order mark shows, such as "UTF-16LE"; or else "".
std::string_view marked_encoding(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  const auto size = static_cast<int32_t>(std::min<size_t>(bytes.size(), 4));
  const char* name = ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status);
  return name != nullptr ? name : "";
}

std::string convert_to_utf8(std::string_view bytes, std::string_view source) {
  const std::string encoding(marked_encoding(bytes));
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  std::string text;
  const char* end = bytes.data() + bytes.size();
  for (const char* next = bytes.data(); next < end;) {
    const ptrdiff_t offset = next - bytes.data();
    const UChar32 value = ucnv_getNextUChar(converter.getAlias(), &next, end, &status);
    if (status == U_TRUNCATED_CHAR_FOUND) {
      throw Error("{}: {} text ends inside a character", source, wide_encoding(bytes));
    }
    if (U_FAILURE(status)) {
      throw Error("{}: broken {} at byte {}; save the file as UTF-8", source, wide_encoding(bytes),
                  offset);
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

std::string_view wide_encoding(std::string_view first_bytes) {
  // ICU also knows marks that a UTF-8 text may well start with, such as UTF-7's "+/v8".
  const std::string_view family = marked_encoding(first_bytes).substr(0, 6);
  return family == "UTF-16" || family == "UTF-32" ? family : "";
}

std::string_view without_byte_order_marks(std::string_view text) {
  constexpr std::string_view kMark = "\uFEFF";
  while (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return text;
}

void check_utf8(std::string_view text, std::string_view source, size_t first_line) {
  const size_t bad = std::min(find_invalid_utf8(text).value_or(text.size()), text.find('\0'));
  if (bad == text.size()) return;
  throw Error("{}, line {}: byte 0x{:02X} is not UTF-8 text; save the file as UTF-8", source,
              first_line + std::ranges::count(text.substr(0, bad), '\n'),
              static_cast<unsigned char>(text[bad]));
}

std::string decode_text(std::string bytes, std::string_view source) {
  if (!wide_encoding(bytes).empty()) bytes = convert_to_utf8(bytes, source);
  bytes.erase(0, bytes.size() - without_byte_order_marks(bytes).size());
  check_utf8(bytes, source);
  drop_carriage_returns(bytes);
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes) {
  std::string text = decode_text(read_file(path, max_bytes), path.string());
  refuse_git_lfs_pointer(text, path.string());
  return text;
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

void refuse_git_lfs_pointer(std::string_view first_bytes, std::string_view name) {
  if (!first_bytes.starts_with("version https://git-lfs")) return;
  throw Error("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", name);
}

bool has_file(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

bool is_file(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown);
}

void refuse_if_forbidden(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) || error != std::errc::permission_denied) return;
  throw Error("cannot read {}: {}", path.string(), error.message());
}

}  // namespace kvstress
