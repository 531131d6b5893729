// What `explain`, `search`, `analyze` and `memory` store, drawn again in one of the formats.
#include "reports/findings/finding.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/shown_text.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

bool run(const Files& files) {
  static const std::vector<std::string> formats = finding_format_names();
  const ShownFinding finding(StoredFinding{"finding.json", content_of(files, "finding.json")});
  const std::string& format = formats[finding.json().size() % formats.size()];
  return accepts([&] {
    const std::string text = write_findings({&finding, 1}, format);
    if (format != "json") check_shown_text(text, format);
  });
}

std::vector<Files> seeds() {
  std::vector<Files> all;
  for (auto [name, json] : read_folder(test::fixture("findings"))) {
    // Each length leads to another format.
    for (size_t i = 0; i < finding_format_names().size(); ++i) {
      all.push_back({{"finding.json", json += '\n'}});
    }
  }
  return all;
}

}  // namespace

extern const Harness findings_harness = {run, seeds};

}  // namespace kvstress::fuzz
