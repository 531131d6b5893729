// One self-contained page: the tables, the plots and the failed samples.
#include <fmt/core.h>

#include "common/text.h"
#include "reports/escape.h"
#include "reports/html/assets.h"
#include "reports/html/failures.h"
#include "reports/plots/plots.h"
#include "reports/tables/table.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

std::string paragraph(std::string_view style, std::string_view text) {
  return fmt::format("<p class=\"{}\">{}</p>\n", style, escape_xml(text));
}

// A number and its detail take a column each, so that both line up.
std::string row_html(const Table& table, const std::vector<TableEntry>& entries, const char* tag) {
  std::string html = "<tr>";
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [text, detail, marks] = entries[i];
    const std::string main = escape_xml(text) + (marks.empty() ? "" : " <sup>" + marks + "</sup>");
    const std::string small = detail.empty() ? "" : "<small>" + escape_xml(detail) + "</small>";
    if (table.columns[i].layout == ColumnLayout::kNumber) {
      html += fmt::format(R"(<{0} class="number">{1}</{0}><{0} class="detail">{2}</{0}>)", tag,
                          main, small);
    } else {
      html += fmt::format("<{0}>{1}{2}{3}</{0}>", tag, main, small.empty() ? "" : "<br>", small);
    }
  }
  return html + "</tr>\n";
}

std::string table_html(const Table& table) {
  std::vector<TableEntry> heads;
  size_t width = 0;
  for (const TableColumn& column : table.columns) {
    heads.push_back(column.head);
    width += column.layout == ColumnLayout::kNumber ? 2 : 1;
  }
  std::string html = "<h3>" + escape_xml(table.title) +
                     "</h3>\n<div class=\"scroll\"><table><thead>" + row_html(table, heads, "th") +
                     "</thead><tbody>\n";
  for (const TableRow& row : table.rows) {
    if (!row.heading.empty()) {
      html += fmt::format("<tr><th colspan=\"{}\">{}</th></tr>\n", width, escape_xml(row.heading));
    }
    html += row_html(table, row.entries, "td");
  }
  html += "</tbody></table></div>\n";
  for (const auto& [mark, note] : table.notes) {
    html += mark.empty()
                ? paragraph("warning", note)
                : fmt::format("<p class=\"note\"><sup>{}</sup> {}</p>\n", mark, escape_xml(note));
  }
  return html;
}

std::string tables_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string html = paragraph("quiet", kTableLegend);
  for (const TableSection& section : table_sections(runs, options)) {
    html += "<h2>" + escape_xml(section.title) + "</h2>\n" + paragraph("quiet", section.settings);
    for (const std::string& warning : section.warnings) html += paragraph("warning", warning);
    for (const Table& table : section.tables) html += table_html(table);
  }
  return html;
}

std::string plots_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string html;
  for (const PlotKind& kind : all_plot_kinds()) {
    const std::vector<Figure> figures = draw_plots(kind, runs, options);
    if (figures.empty()) continue;
    html += fmt::format("<h2>{}</h2>\n<div class=\"plots\">\n", kind.title);
    for (const Figure& figure : figures) html += svg_element({&figure, 1}, 1);
    html += "</div>\n";
  }
  return html;
}

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>kvstress: {}</title>
<style>{}</style>
</head>
<body>
<h1>kvstress report</h1>
<nav><a href="#tables">Tables</a><a href="#plots">Plots</a><a href="#failed">Failed samples</a></nav>
<section id="tables">
{}</section>
<section id="plots">
{}</section>
<section id="failed">
<h2>Failed samples</h2>
{}</section>
<script>{}</script>
</body>
</html>
)";

}  // namespace

std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  return fmt::format(kPage, escape_xml(join(run_labels(runs), ", ")), kPageStyle,
                     tables_html(runs, options), plots_html(runs, options), failures_html(runs),
                     kPageScript);
}

}  // namespace kvstress
