#include <array>

#include "common/error.h"
#include "common/text.h"
#include "records/findings/analysis.h"
#include "records/findings/bench.h"
#include "records/findings/explanation.h"
#include "records/findings/memory.h"
#include "records/findings/search.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

struct FindingKind {
  std::string_view name;  // The document's "kind".
  FindingPage (*draw)(const JsonField& document);
};

template <typename Finding>
constexpr FindingKind kKindOf = {
    Finding::kKind, [](const JsonField& document) { return draw_page(document.as<Finding>()); }};

constexpr std::array kFindingKinds = {kKindOf<Explanation>, kKindOf<Analysis>,
                                      kKindOf<SearchFinding>, kKindOf<Sizing>,
                                      kKindOf<BenchResult>};

}  // namespace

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
  for (const FindingKind& kind : kFindingKinds) {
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
