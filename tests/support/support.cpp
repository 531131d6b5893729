#include "tests/support/support.h"

#include <clocale>
#include <cstdlib>
#include <fstream>

#include "common/error.h"
#include "common/files.h"

namespace kvstress::test {

TempDir::TempDir() {
  std::string pattern = (std::filesystem::temp_directory_path() / "kvstress-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot create {}", pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::write(const std::filesystem::path& name,
                                     std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  write_file_atomically(file, content);
  return file;
}

std::filesystem::path fixture(const std::filesystem::path& name) {
  return std::filesystem::absolute("tests/fixtures" / name);
}

void skip(std::string_view reason) {
  if (std::getenv("KVSTRESS_REQUIRE_DATA") != nullptr) {
    FAIL_CHECK("no test may be skipped here: " << std::string(reason));
    return;
  }
  MESSAGE("skipped: " << std::string(reason));
  if (const char* list = std::getenv("KVSTRESS_SKIPS"); list != nullptr) {
    std::ofstream(list, std::ios::app) << fmt::format("skipped: {}\n", reason);
  }
}

bool set_locale(const char* name) {
  // Only for this call: while LOCPATH is set, glibc's newlocale leaks, and the sanitizers say so.
  if (const char* made = std::getenv("KVSTRESS_LOCALES")) setenv("LOCPATH", made, 1);
  const bool is_set = std::setlocale(LC_ALL, name) != nullptr;
  unsetenv("LOCPATH");
  if (is_set) return true;
  skip(fmt::format("the locale {} is not installed", name));
  return false;
}

std::optional<std::filesystem::path> real_data(const std::filesystem::path& name) {
  const char* root = std::getenv("KVSTRESS_TEST_DATA");
  const auto path = std::filesystem::absolute((root != nullptr ? root : "../shared/data") / name);
  if (std::filesystem::exists(path)) return path;
  skip("needs " + path.string());
  return std::nullopt;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

bool contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return true;
  MESSAGE("\"" << std::string(part) << "\" is not in: " << std::string(text.substr(0, 2000)));
  return false;
}

}  // namespace kvstress::test
