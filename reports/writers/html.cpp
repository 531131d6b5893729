// One self-contained page: the tables, the plots, the stored findings and the failed samples.
#include <fmt/core.h>

#include <array>

#include "common/text.h"
#include "reports/escape.h"
#include "reports/plots/plots.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

// The page's style and script. Neither holds anything from a run.
inline constexpr std::string_view kPageStyle = R"css(
body { font: 15px/1.45 system-ui, Helvetica, Arial, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 1420px; margin: 2em auto; padding: 0 1.2em; overflow-wrap: break-word; }
h1 { font-size: 1.6em; margin-bottom: .2em; }
h2 { font-size: 1.25em; margin: 1.8em 0 .3em; border-bottom: 1px solid #ddd; }
h3 { font-size: 1em; margin: 1.5em 0 .4em; }
nav a { margin-right: 1.2em; color: #005a8e; }
small, .quiet { color: #555; }
.quiet, .note { font-size: .88em; margin: .25em 0; max-width: 62em; }
.warning { border-left: 4px solid #d55e00; background: #fdf3ec; padding: .25em .7em;
           margin: .4em 0; max-width: 60em; }
.words { max-width: 55em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; border-block: 2px solid #222; margin-bottom: .4em;
        font-variant-numeric: tabular-nums; }
th, td { padding: .2em .7em; text-align: left; vertical-align: baseline; }
thead tr { border-bottom: 1px solid #222; }
tbody tr:hover { background: #f3f6f9; }
tbody th { font-weight: normal; font-style: italic; padding-top: .7em; }
sup { line-height: 0; }
td > sup, .note sup { vertical-align: baseline; }
th small { font-weight: normal; }
.number { text-align: right; padding-right: .3em; }
.number, .detail { white-space: nowrap; }
.detail { padding-left: 0; }
.plots { display: flex; flex-wrap: wrap; align-items: flex-start; }
svg { max-width: 100%; height: auto; }
#filter { display: flex; flex-wrap: wrap; gap: .4em 1.2em; align-items: baseline; padding: .6em 0; }
#filter select { max-width: 16em; }
#count { font-weight: bold; }
#failures { width: 100%; font-size: .88em; }
#failures td { border-top: 1px solid #eee; }
#failures td:nth-child(5), #worst td:first-child { white-space: nowrap; }
.reply, #failures td:nth-child(n+10) { font-family: ui-monospace, Menlo, Consolas, monospace;
                              font-size: .92em; white-space: pre-wrap; overflow-wrap: anywhere;
                              min-width: 22em; }
.one-run #failures tr > :first-child, .one-run #filter label:first-child { display: none; }
mark { background: #ffd9c2; color: #7a2500; text-decoration: underline; }
del { color: #666; background: #eee; }
@media print { nav, #filter { display: none; } }
)css";

inline constexpr std::string_view kPageScript = R"js(
const form = document.getElementById('filter');
if (form) {
  const menus = [...form.querySelectorAll('select')];
  const rows = [...document.querySelectorAll('#failures tbody tr')].map(element => {
    const copy = element.cloneNode(true);
    copy.querySelectorAll('del').forEach(missing => missing.remove());
    const cells = [...copy.cells].map(cell => cell.textContent);
    return {element, cells, text: cells.slice(-2).join('\n').toLowerCase()};
  });
  const update = () => {
    const text = form.elements.text.value.toLowerCase();
    let shown = 0;
    for (const row of rows) {
      const matches = menus.every((menu, i) => !menu.value || menu.value === row.cells[i]) &&
          (!form.elements.lost.checked || row.element.classList.contains('lost')) &&
          row.text.includes(text);
      row.element.hidden = !matches;
      shown += matches;
    }
    document.getElementById('count').value = `${shown} of ${rows.length} shown`;
  };
  form.addEventListener('input', update);
  form.addEventListener('submit', event => event.preventDefault());
  update();
}
)js";

// A number and its detail take a column each, so that both line up.
std::string row_html(const Table& table, const std::vector<TableEntry>& entries, const char* tag) {
  std::string html = "<tr>";
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [text, detail, marks, bold, cell] = entries[i];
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

std::string paragraph_html(std::string_view style, std::string_view text) {
  return fmt::format("<p class=\"{}\">{}</p>\n", style, escape_xml(text));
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
<h1>kvstress report</h1>
<nav>{}</nav>
{}<script>{}</script>
</body>
</html>
)";

std::string section_html(const TableSection& section) {
  std::string html =
      "<h2>" + escape_xml(section.title) + "</h2>\n" + paragraph_html("quiet", section.settings);
  for (const std::string& warning : section.warnings) html += paragraph_html("warning", warning);
  for (const std::string& words : section.paragraphs) html += paragraph_html("words", words);
  for (const Table& table : section.tables) html += table_html(table);
  return html;
}

std::string tables_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  const std::vector<TableSection> sections = table_sections(runs, options);
  std::string html = paragraph_html("quiet", legend_of(sections));
  for (const TableSection& section : sections) html += section_html(section);
  return html;
}

std::string figures_html(std::span<const Figure> figures) {
  std::string html = "<div class=\"plots\">\n";
  for (const Figure& figure : figures) html += svg_element({&figure, 1}, 1);
  return html + "</div>\n";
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
  return fmt::format(kPage, escape_xml(title), kPageStyle, links, body, kPageScript);
}

std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::string findings;
  for (const StoredRun& run : runs) {
    for (const StoredFinding& one : run.findings) findings += finding_html(draw_finding(one));
  }
  const std::array parts = {
      PagePart{"tables", "Tables", tables_html(runs, options)},
      PagePart{"worst", "Worst prompts", partings_html(runs)},
      PagePart{"plots", "Plots", plots_html(runs, options)},
      PagePart{"findings", "Findings", findings},
      PagePart{"failed", "Failed samples", "<h2>Failed samples</h2>\n" + failures_html(runs)}};
  return html_page(join(run_labels(runs), ", "), parts);
}

}  // namespace kvstress
