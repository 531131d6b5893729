// One self-contained page: the answer, the cells with their failures, tables, plots and findings.
#include <fmt/core.h>

#include <array>
#include <functional>

#include "common/text.h"
#include "reports/answer.h"
#include "reports/escape.h"
#include "reports/plots/plots.h"
#include "reports/wording.h"
#include "reports/writers/html/parts.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

// Sets an entry that is about a cell. By default it stays as it is.
using CellLink = std::function<std::string(const CellKey&, const std::string& html)>;

// A number and its detail take a column each, so that both line up.
std::string row_html(const Table& table, const std::vector<TableEntry>& entries, const char* tag,
                     const CellLink& link = {}) {
  std::string html = "<tr>";
  for (size_t i = 0; i < entries.size(); ++i) {
    const TableEntry& entry = entries[i];
    std::string main = escape_xml(entry.text);
    if (entry.bold) main = fmt::format("<b>{}</b>", main);
    if (link && entry.cell && !main.empty()) main = link(*entry.cell, main);
    if (!entry.marks.empty()) main += fmt::format(" <sup>{}</sup>", entry.marks);
    const std::string small =
        entry.detail.empty() ? "" : "<small>" + escape_xml(entry.detail) + "</small>";
    if (table.columns[i].layout == ColumnLayout::kNumber) {
      html += fmt::format(R"(<{0} class="number">{1}</{0}><{0} class="detail">{2}</{0}>)", tag,
                          main, small);
    } else {
      html += fmt::format("<{0}>{1}{2}{3}</{0}>", tag, main, small.empty() ? "" : "<br>", small);
    }
  }
  return html + "</tr>\n";
}

std::string paragraph_html(std::string_view style, std::string_view text) {
  return fmt::format("<p class=\"{}\">{}</p>\n", style, escape_xml(text));
}

std::string table_html(const Table& table, const CellLink& link) {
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
    html += row_html(table, row.entries, "td", link);
  }
  html += "</tbody></table></div>\n";
  for (const auto& [mark, note] : table.notes) {
    html += mark.empty()
                ? paragraph_html("warning", note)
                : fmt::format("<p class=\"note\"><sup>{}</sup> {}</p>\n", mark, escape_xml(note));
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
<header><h1>kvstress report</h1><nav>{}</nav></header>
<main>
{}</main>
<script>{}</script>
</body>
</html>
)";

std::string section_html(const TableSection& section, const CellLink& link = {}) {
  std::string html =
      "<h2>" + escape_xml(section.title) + "</h2>\n" + paragraph_html("quiet", section.settings);
  for (const std::string& warning : section.warnings) html += paragraph_html("warning", warning);
  for (const std::string& words : section.paragraphs) html += paragraph_html("words", words);
  for (const Table& table : section.tables) html += table_html(table, link);
  return html;
}

std::string tables_html(std::span<const StoredRun> runs, const ReportOptions& options,
                        const CellNumbers& numbers) {
  const std::vector<TableSection> sections = table_sections(runs, options);
  // Each run has a section, in order, unless --tables has left some out.
  const bool is_by_run = runs.size() == 1 || options.tables.empty();
  std::string html;
  for (size_t i = 0; i < sections.size(); ++i) {
    const CellLink link = [&](const CellKey& cell, const std::string& text) {
      return is_by_run ? numbers.button(i, cell, text) : text;
    };
    html += section_html(sections[i], link);
  }
  return html + "<details><summary>How to read the tables</summary>\n" +
         paragraph_html("quiet", legend_of(sections)) + "</details>\n";
}

std::string figures_html(std::span<const Figure> figures) {
  std::string html = "<div class=\"plots\">\n";
  for (const Figure& figure : figures) html += svg_element({&figure, 1}, 1);
  return html + "</div>\n";
}

std::string plots_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string html;
  for (const PlotKind& kind : all_plot_kinds()) {
    if (kind.name == "paper") continue;  // It stands beside the answer.
    const std::vector<Figure> figures = draw_plots(kind, runs, options);
    if (!figures.empty()) html += fmt::format("<h2>{}</h2>\n{}", kind.title, figures_html(figures));
  }
  return html;
}

std::string statement_html(const Statement& statement) {
  std::string items;
  for (const std::string& item : statement.items)
    items += fmt::format("<li>{}</li>\n", escape_xml(item));
  return fmt::format("<div class=\"statement {}\"><b>{}{}</b>{}</div>\n",
                     statement.standing ? style_of(*statement.standing) : "",
                     escape_xml(statement.lead), items.empty() ? "" : ":",
                     items.empty() ? "" : "<ul>\n" + items + "</ul>");
}

std::string answer_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string html;
  for (const RunAnswer& answer : answers_of(runs)) {
    html += fmt::format("<h2>{}</h2>\n", escape_xml(answer.title));
    for (const Statement& statement : answer.statements) html += statement_html(statement);
    if (!answer.caveat.empty()) html += paragraph_html("quiet", answer.caveat);
    // The next step may be to make this very page.
    if (answer.command.empty() || answer.command.find(" --format html ") != std::string::npos)
      continue;
    html += fmt::format("<h5>{}</h5>\n<code>{}</code>\n", escape_xml(answer.next),
                        escape_xml(answer.command));
  }
  const std::vector<Figure> figures = lead_figures(runs, options);
  if (html.empty() && figures.empty()) return "";
  return "<div>\n" + html + "</div>\n" + (figures.empty() ? "" : figures_html(figures));
}

constexpr std::string_view kWork = R"(<div class="work"><div>
<h2>Cells</h2>
<p class="quiet">Click a cell, here or in a table, for its failures. Arrows move, Enter opens and
Escape comes back.</p>
<p class="quiet"><span class="key safe">Safe</span> <span class="key loses">Not safe</span>
<span class="key needs-samples">Not known yet</span>
<span class="key unknown">Not known from this run</span></p>
<noscript><p class="warning">Listing failures needs JavaScript.</p></noscript>
{}{}</div>
{}<div id="tables">
{}</div></div>
)";

// The cells and their tables, with the failures of one beside them.
std::string work_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  const CellNumbers numbers(runs);
  const std::string tables = tables_html(runs, options, numbers);
  const FailureList failures = failure_list(runs, options);
  return fmt::format(kWork, cell_grids_html(runs, numbers),
                     paragraph_html("quiet", failures.contents), failures.html, tables);
}

}  // namespace

std::string finding_html(const FindingPage& page) {
  return section_html(page.section) + paragraph_html("quiet", page.legend) +
         figures_html(page.figures);
}

std::string html_page(std::string_view title, std::span<const PagePart> parts) {
  std::string links;
  std::string body;
  for (const PagePart& part : parts) {
    if (part.html.empty()) continue;
    if (parts.size() > 1) links += fmt::format("<a href=\"#{}\">{}</a>", part.id, part.label);
    body += fmt::format("<section id=\"{}\">\n{}</section>\n", part.id, part.html);
  }
  return fmt::format(kPage, escape_xml(title), page_style(), links, body, page_script());
}

std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string findings;
  for (const StoredRun& run : runs) {
    for (const StoredFinding& one : run.findings) findings += finding_html(draw_finding(one));
  }
  const std::array parts = {PagePart{"answer", "Answer", answer_html(runs, options)},
                            PagePart{"cells", "Cells and tables", work_html(runs, options)},
                            PagePart{"plots", "Plots", plots_html(runs, options)},
                            PagePart{"findings", "Findings", findings}};
  return html_page(join(run_labels(runs), ", "), parts);
}

}  // namespace kvstress
