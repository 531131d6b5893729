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

// Real data that is not part of the repository, under $KVSTRESS_TEST_DATA or ../shared/data. When
// it is missing the test should return: this prints why it is skipped, or fails it in CI.
std::optional<std::filesystem::path> real_data(const std::filesystem::path& name);

// The message of the Error that `action` throws, or "(no error)".
std::string error_of(const std::function<void()>& action);

// For CHECK(contains(text, part)): a failure prints both.
bool contains(std::string_view text, std::string_view part);

}  // namespace kvstress::test
