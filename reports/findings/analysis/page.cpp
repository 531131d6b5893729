#include <fmt/core.h>

#include "common/lists.h"
#include "common/text.h"
#include "records/migration.h"
#include "reports/findings/analysis/parts.h"

namespace kvstress {

FindingPage draw_analysis(const JsonField& document) {
  constexpr size_t kMostNames = 3;
  AnalysisParts parts{document["results"].items(), "text " + document["text"]["name"].text()};
  if (parts.results.empty()) document["results"].refuse("is empty");
  std::vector<std::string> names;
  bool has_intervals = false;
  for (const JsonField& result : parts.results) {
    add_new(names, result["model"]["name"].text());
    has_intervals |= result["n"].count() > 1 &&
                     (result.has("persistence") || result.has("mlp") || result.has("errors"));
  }
  TableSection& section = parts.page.section;
  section.title =
      "Analysis of " +
      (names.size() > kMostNames ? fmt::format("{} models", names.size()) : join(names, ", "));
  std::vector<std::string> types;
  for (const JsonField& result : parts.results)
    add_new(types, result["kv"].present() ? result["kv"].text() : kKvOfFormat1);
  section.settings =
      fmt::format("{}; seed {}; kv {}; {} ({})", parts.subtitle(parts.results, false),
                  document["config"]["seed"].count(), join(types, " and "),
                  document["environment"]["device"].text(), document["environment"]["simd"].text());
  section.warnings = parts.warnings = document["warnings"].list(&JsonField::text);
  if (has_intervals) parts.explain("Intervals are 95%, by Student's t over the passages.");

  add_persistence(parts);
  add_mlp_cosines(parts);
  add_attention_maps(parts);
  add_policy_errors(parts);
  section.tables.insert(section.tables.begin(), parts.summaries.begin(), parts.summaries.end());
  return std::move(parts.page);
}

}  // namespace kvstress
