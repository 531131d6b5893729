// The table of findings. A new kind is one file that draws it, and one line here.
#include "common/error.h"
#include "common/text.h"
#include "reports/findings/explanation/page.h"
#include "reports/findings/finding.h"
#include "reports/findings/memory_page.h"
#include "reports/findings/search_page.h"

namespace kvstress {

FindingPage draw_analysis(const JsonField& document);
FindingPage draw_bench(const JsonField& document);

std::vector<FindingKind> all_finding_kinds() {
  // clang-format off
  return {
      {"explanation", draw_explanation},
      {"analysis", draw_analysis},
      {"search", draw_search},
      {"memory", draw_memory},
      {"bench", draw_bench},
  };
  // clang-format on
}

FindingPage draw_finding(const StoredFinding& finding) {
  const JsonField document = JsonField::parse(finding.json, finding.source);
  if (document.is_list() || !document.has("kind")) {
    throw Error("{} is neither a run nor a finding: it has no \"kind\"", finding.source);
  }
  const std::string name = document["kind"].text();
  if (document["schema_version"].count() > kFindingSchemaVersion) {
    document["schema_version"].refuse("is from a later kvstress; upgrade to read it");
  }
  std::vector<std::string> names;
  for (const FindingKind& kind : all_finding_kinds()) {
    if (kind.name == name) return kind.draw(document);
    names.emplace_back(kind.name);
  }
  document["kind"].refuse("should be one of: " + join(names, ", "));
}

const FindingPage& ShownFinding::page() const {
  if (!page_) page_ = draw_finding(stored_);
  return *page_;
}

}  // namespace kvstress
