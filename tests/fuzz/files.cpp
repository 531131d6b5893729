#include "tests/fuzz/files.h"

#include <fstream>
#include <stdexcept>

#include "common/files.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOpening = "\n-- ";
constexpr std::string_view kClosing = " --\n";

bool is_plain_name(std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789._-";
  return !name.empty() && name.size() < 64 && name[0] != '.' &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

}  // namespace

std::string pack(const Files& files) {
  std::string input;
  for (const auto& [name, content] : files) {
    input.append(kOpening).append(name).append(kClosing).append(content);
  }
  return input;
}

Files unpack(std::string_view input) {
  Files files;
  for (size_t at = input.find(kOpening); at != std::string_view::npos;) {
    input.remove_prefix(at + kOpening.size());
    const size_t name_end = input.find(kClosing);
    if (name_end == std::string_view::npos) break;
    const std::string name(input.substr(0, name_end));
    input.remove_prefix(name_end + kClosing.size());
    at = input.find(kOpening);
    if (is_plain_name(name)) files[name] = input.substr(0, at);
  }
  return files;
}

std::string content_of(const Files& files, const std::string& name) {
  const auto found = files.find(name);
  return found == files.end() ? "" : found->second;
}

Files read_folder(const fs::path& folder) {
  Files files;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    files[path.filename()] = read_file(path);
  }
  return files;
}

fs::path write_folder(const Files& files) {
  static const test::TempDir scratch;
  for (const fs::path& path : fs::directory_iterator(scratch.path())) fs::remove_all(path);
  for (const auto& [name, content] : files) {
    std::ofstream stream(scratch.path() / name, std::ios::binary);
    if (!(stream << content << std::flush)) throw std::runtime_error("cannot write " + name);
  }
  return scratch.path();
}

}  // namespace kvstress::fuzz
