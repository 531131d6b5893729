// What tests of all layers share. Tests run from the repository's root.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace kvstress::test {

// A folder that is removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Writes a file, with any folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

// A committed file or folder under tests/fixtures.
std::filesystem::path fixture(const std::filesystem::path& name);

// For a case that cannot run here, and then returns. CTest shows it; in CI it is a failure.
void skip(std::string_view reason);

// Sets the process's locale, or skips. CTest provides those that tests/CMakeLists.txt names.
bool set_locale(const char* name);

// Real data that is not part of the repository, under $KVSTRESS_TEST_DATA or ../shared/data. When
// it is missing this skips, and the test should return.
std::optional<std::filesystem::path> real_data(const std::filesystem::path& name);

// The message of the Error that `action` throws, or "(no error)".
std::string error_of(const std::function<void()>& action);

// For CHECK(contains(text, part)): a failure prints both.
bool contains(std::string_view text, std::string_view part);

}  // namespace kvstress::test
