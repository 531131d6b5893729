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

// Text as people save it, as UTF-8 with LF line ends: a BOM is dropped, UTF-16 is converted and
// CRLF becomes LF. Other encodings are refused with the line. `source` names the text in errors.
std::string decode_text(std::string bytes, std::string_view source);
std::string read_text_file(const std::filesystem::path& path,
                           uint64_t max_bytes = kMaxTextFileBytes);

// After a crash or a full disk the file holds either its old content or all of the new.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// Whether these are the first bytes of the stub that Git leaves when LFS is not installed.
bool is_git_lfs_pointer(std::string_view first_bytes);

// The system's words for the current errno.
std::string last_system_error();

}  // namespace kvstress
