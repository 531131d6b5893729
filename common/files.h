// Whole files in and out, with errors that name the file and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace kvstress {

constexpr uint64_t kMaxTextFileBytes = uint64_t{2} << 30;

// The file's bytes. Pipes work too, and "-" is standard input.
std::string read_file(const std::filesystem::path& path, uint64_t max_bytes = kMaxTextFileBytes);

// Text as people save it, as UTF-8 with LF line ends: a byte-order mark is dropped, UTF-16 and
// UTF-32 are converted if they have one, and CRLF becomes LF. Other encodings are refused with the
// line. `source` names the text in errors.
std::string decode_text(std::string bytes, std::string_view source);
// Also refuses a Git LFS pointer.
std::string read_text_file(const std::filesystem::path& path,
                           uint64_t max_bytes = kMaxTextFileBytes);

// The steps of decode_text, for text that is read a line at a time.
// "UTF-16" or "UTF-32" if the first four bytes hold that encoding's mark, and otherwise "".
std::string_view wide_encoding(std::string_view first_bytes);
std::string_view without_byte_order_marks(std::string_view text);
void check_utf8(std::string_view text, std::string_view source, size_t first_line = 1);

// After a crash or a full disk the file holds either its old content or all of the new.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// Throws if these are the first bytes of the stub that Git leaves when LFS is not installed.
void refuse_git_lfs_pointer(std::string_view first_bytes, std::string_view name);
// For a path that seems to be missing: throws if permissions are what hides it.
void refuse_if_forbidden(const std::filesystem::path& path);

// The system's words for the current errno.
std::string last_system_error();

// A broken link counts, so that it is reported and not passed over.
bool has_file(const std::filesystem::path& path);
// A regular file, or a link to one. False too where the path cannot be examined.
bool is_file(const std::filesystem::path& path);

}  // namespace kvstress
