// What `explain`, `search`, `analyze`, `memory` and `bench` find. Each makes one JSON document, and
// all that people see is drawn from it, so a stored finding can be shown again in any format.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/json_field.h"
#include "reports/plots/canvas.h"
#include "reports/tables/table.h"

namespace kvstress {

constexpr int kFindingSchemaVersion = 1;
constexpr std::string_view kFindingsFolder = "findings";

struct FindingPage {
  TableSection section;
  std::vector<Figure> figures;
  std::string legend;  // How to read the tables. It stands below them.
};

struct FindingKind {
  std::string_view name;  // The document's "kind".
  FindingPage (*draw)(const JsonField& document);
};

std::vector<FindingKind> all_finding_kinds();
FindingPage draw_finding(const StoredFinding& finding);

// A finding that is drawn when its page is first wanted, and once, however many formats show it.
class ShownFinding {
 public:
  explicit ShownFinding(StoredFinding stored) : stored_(std::move(stored)) {}

  const std::string& json() const { return stored_.json; }
  const FindingPage& page() const;

 private:
  StoredFinding stored_;
  mutable std::optional<FindingPage> page_;
};

std::vector<std::string> finding_format_names();
// Of `options`, only `standalone` has a meaning here.
std::string write_findings(std::span<const ShownFinding> findings, std::string_view format,
                           const ReportOptions& options = {});

// Writes FOLDER/findings/NAME.json and NAME.svg, and returns the first. Any `name` will do: it is
// made fit for a file's name, and different names stay different.
std::filesystem::path store_finding(const std::filesystem::path& folder, std::string_view name,
                                    const ShownFinding& finding);
// From a finding's file, a folder that holds findings/, or findings/ itself, in order of name.
// Anything else has none.
std::vector<StoredFinding> read_findings(const std::filesystem::path& path);

}  // namespace kvstress
