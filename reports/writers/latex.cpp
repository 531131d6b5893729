// booktabs tables, each in a float that carries its own caption, settings and warnings.
#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "reports/escape.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

// A float cannot break across pages, so a longer table goes on in another.
constexpr size_t kMostLines = 40;

// Real minus signs and multiplication signs, which only numbers may be given.
std::string number_text(const std::string& plain) {
  const std::string escaped = escape_latex(plain);
  std::string text;
  const auto is_digit = [&](size_t i) { return i < escaped.size() && is_ascii_digit(escaped[i]); };
  for (size_t i = 0; i < escaped.size(); ++i) {
    if (escaped[i] == '-' && is_digit(i + 1)) {
      text += "$-$";
    } else if (escaped[i] == 'x' && is_digit(i - 1) && !is_digit(i + 1)) {
      text += "$\\times$";
    } else {
      text += escaped[i];
    }
  }
  return text;
}

bool has_details(const Table& table, size_t column) {
  return table.columns[column].layout == ColumnLayout::kNumber &&
         std::ranges::any_of(
             table.rows, [&](const TableRow& row) { return !row.entries[column].detail.empty(); });
}

std::string small(const std::string& text) {
  return text.empty() ? "" : "{\\scriptsize " + text + "}";
}

// Other tables have a column for their marks.
std::string mark_text(const Table& table, const std::string& marks) {
  return table.is_summary ? "\\textsuperscript{" + marks + "}" : " " + small(marks);
}

// A number and its detail take a column each, and a stacked row takes two lines.
std::string latex_row(const Table& table, const std::vector<TableEntry>& entries, bool is_head) {
  std::vector<std::string> upper;
  std::vector<std::string> lower;
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto typeset = [&](const std::string& text) {
      return is_head || i == 0 ? escape_latex(text) : number_text(text);
    };
    const TableEntry& entry = entries[i];
    const std::string detail = small(typeset(entry.detail));
    upper.push_back(entry.bold ? "\\textbf{" + typeset(entry.text) + "}" : typeset(entry.text));
    if (!entry.marks.empty()) upper.back() += mark_text(table, entry.marks);
    if (has_details(table, i)) upper.push_back(detail);
    if (table.columns[i].layout == ColumnLayout::kStacked) lower.push_back(detail);
  }
  if (lower.empty()) return join(upper, " & ") + " \\\\\n";
  return join(upper, " & ") + " \\\\[-2pt]\n" + join(lower, " & ") + " \\\\[2pt]\n";
}

std::string tabular(const Table& table, std::span<const TableRow> rows) {
  std::string format;
  std::vector<TableEntry> heads;
  size_t width = 0;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    heads.push_back(table.columns[i].head);
    format += table.columns[i].layout == ColumnLayout::kNumber ? "r" : "l";
    if (has_details(table, i)) format += "@{\\ }l";
    width += has_details(table, i) ? 2 : 1;
  }
  std::string text = "\\begin{tabular}{@{}" + format + "@{}}\n\\toprule\n" +
                     latex_row(table, heads, true) + "\\midrule\n";
  for (const TableRow& row : rows) {
    if (!row.heading.empty()) {
      text += fmt::format("\\addlinespace\n\\multicolumn{{{}}}{{@{{}}l}}{{\\emph{{{}}}}} \\\\\n",
                          width, escape_latex(row.heading));
    }
    text += latex_row(table, row.entries, false);
  }
  return text + "\\bottomrule\n\\end{tabular}";
}

std::string notes_text(const Table& table, const TableSection& section, std::string_view legend) {
  std::string text;
  for (const std::string& warning : section.warnings) {
    text += "Warning: " + escape_latex(warning) + ".\\par\n";
  }
  for (const auto& [mark, note] : table.notes) {
    // Under a paper's table, the notes run on as one paragraph.
    if (table.is_summary) {
      text += mark.empty() ? "" : mark_text(table, mark);
    } else {
      text += mark.empty() ? "Warning: " : mark + ": ";
    }
    text += escape_latex(table.is_summary && mark.empty() ? capitalised(note) : note);
    text += note.ends_with('.') ? "" : ".";
    text += table.is_summary ? "\n" : "\\par\n";
  }
  return text + escape_latex(legend);
}

std::string floats(Table table, const TableSection& section, std::string_view legend) {
  std::string caption = escape_latex(table.title) + ". " + escape_latex(section.title);
  if (!section.settings.empty()) caption += " (" + escape_latex(section.settings) + ")";
  const size_t step = kMostLines / (table.columns[0].layout == ColumnLayout::kStacked ? 2 : 1);
  std::string text;
  std::string heading;
  constexpr size_t kMostInOneColumn = 7;
  const std::string kind =
      table.is_summary && table.columns.size() > kMostInOneColumn ? "{table*}" : "{table}";
  for (size_t i = 0; i < table.rows.size(); ++i) {
    if (!table.rows[i].heading.empty()) heading = table.rows[i].heading;
    if (i % step != 0) continue;
    table.rows[i].heading = heading;
    const auto rows = std::span(table.rows).subspan(i, std::min(step, table.rows.size() - i));
    text += fmt::format(
        "\\begin{0}[htbp]\n\\centering\n\\caption{{{1}{2}.}}\n\\smallskip\n\\footnotesize\n"
        "\\setlength{{\\tabcolsep}}{{4pt}}\n"
        "\\resizebox{{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}}{{!}}{{%\n"
        "{3}}}\n\\par\\smallskip\n{{\\scriptsize\\raggedright\n{4}\\par}}\n\\end{0}\n\n",
        kind, caption, i > 0 ? ", continued" : "", tabular(table, rows),
        notes_text(table, section, legend));
  }
  return text;
}

}  // namespace

std::string latex_floats(const std::vector<TableSection>& sections, std::string_view legend) {
  std::string body;
  for (const TableSection& section : sections) {
    for (const std::string& words : section.paragraphs) body += escape_latex(words) + "\n\n";
    if (section.tables.empty()) body += notes_text({}, section, legend) + "\n\n";
    for (const Table& table : section.tables) body += floats(table, section, legend);
  }
  return body;
}

std::string latex_file(const std::string& floats, bool standalone) {
  const std::string packages = "\\usepackage{booktabs,graphicx}\n";
  if (!standalone) return "% Needs " + packages + floats;
  return "\\documentclass{article}\n" + packages + "\\begin{document}\n\n" + floats +
         "\\end{document}\n";
}

std::string write_latex(std::span<const StoredRun> runs, const ReportOptions& options) {
  const std::vector<TableSection> sections = table_sections(runs, options, Detail::kBrief);
  return latex_file(latex_floats(sections, legend_of(sections)), options.standalone);
}

}  // namespace kvstress
