// One self-contained page: the tables, the plots, the stored findings and the failed samples.
#include <fmt/core.h>

#include <array>

#include "common/text.h"
#include "reports/html/failures.h"
#include "reports/html/page.h"
#include "reports/plots/plots.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

std::string tables_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  const std::vector<TableSection> sections = table_sections(runs, options);
  std::string html = paragraph_html("quiet", legend_of(sections));
  for (const TableSection& section : sections) html += section_html(section);
  return html;
}

std::string plots_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string html;
  for (const PlotKind& kind : all_plot_kinds()) {
    const std::vector<Figure> figures = draw_plots(kind, runs, options);
    if (!figures.empty()) html += fmt::format("<h2>{}</h2>\n{}", kind.title, figures_html(figures));
  }
  return html;
}

}  // namespace

std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string findings;
  for (const StoredRun& run : runs) {
    for (const StoredFinding& one : run.findings) findings += finding_html(draw_finding(one));
  }
  const std::array parts = {
      PagePart{"tables", "Tables", tables_html(runs, options)},
      PagePart{"plots", "Plots", plots_html(runs, options)},
      PagePart{"findings", "Findings", findings},
      PagePart{"failed", "Failed samples", "<h2>Failed samples</h2>\n" + failures_html(runs)}};
  return html_page(join(run_labels(runs), ", "), parts);
}

}  // namespace kvstress
