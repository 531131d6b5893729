// Where findings are kept: a JSON file and a picture each, in a folder beside a run's two files.
#include <algorithm>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "records/run_files.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestStem = 80;
constexpr uint64_t kMaxFindingBytes = uint64_t{256} << 20;

bool is_plain(char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-'; }

// In lower case, since some file systems ignore case. The digest keeps such names apart.
std::string file_stem(std::string_view name) {
  std::string stem;
  for (const char c : ascii_lower(name.substr(0, kLongestStem))) {
    if (is_plain(c)) {
      stem += c;
    } else if (!stem.ends_with('-')) {
      stem += '-';
    }
  }
  if (stem == name && !stem.empty()) return stem;
  return stem + (stem.ends_with('-') ? "" : "-") + sha256(name).substr(0, 8);
}

StoredFinding read_finding(const fs::path& file) {
  return {file.string(), read_text_file(file, kMaxFindingBytes)};
}

}  // namespace

fs::path store_finding(const fs::path& folder, std::string_view name, const ShownFinding& finding) {
  const fs::path place = folder / kFindingsFolder;
  std::error_code error;
  fs::create_directories(place, error);
  if (error) throw Error("cannot make the folder {}: {}", place.string(), error.message());
  const std::string stem = file_stem(name);
  write_file_atomically(place / (stem + ".json"), finding.json());
  write_file_atomically(place / (stem + ".svg"), write_findings({&finding, 1}, "svg"));
  return place / (stem + ".json");
}

std::vector<StoredFinding> read_findings(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    const bool is_finding =
        ascii_lower(path.extension().string()) == ".json" && path.filename() != kReportFile;
    if (!is_finding || !fs::exists(path, ignored)) return {};
    return {read_finding(path)};
  }
  const bool is_the_folder = fs::weakly_canonical(path, ignored).filename() == kFindingsFolder &&
                             !fs::exists(path / kReportFile, ignored);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(is_the_folder ? path : path / kFindingsFolder, ignored)) {
    const fs::path& file = entry.path();
    // macOS leaves "._NAME" beside a file that it copies.
    if (file.extension() == ".json" && !file.filename().string().starts_with('.')) {
      files.push_back(file);
    }
  }
  std::sort(files.begin(), files.end());
  std::vector<StoredFinding> findings;
  findings.reserve(files.size());
  for (const fs::path& file : files) findings.push_back(read_finding(file));
  return findings;
}

}  // namespace kvstress
