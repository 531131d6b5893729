// Plain text within 100 columns, in ASCII wherever the names are.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "common/text.h"
#include "reports/answer.h"
#include "reports/escape.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

using Lines = std::vector<std::string>;

std::string spaces(int count) { return std::string(std::max(count, 0), ' '); }

// One column of the table, head first, with the two parts of each entry.
struct Column {
  std::vector<Lines> entries;
  int width = 0;
  ColumnLayout layout = ColumnLayout::kText;
};

Column set_column(const Table& table, size_t index) {
  std::vector<TableEntry> entries = {table.columns[index].head};
  for (const TableRow& row : table.rows) entries.push_back(row.entries[index]);
  for (TableEntry& entry : entries) {
    entry.text = printable(entry.text);
    entry.detail = printable(entry.detail);
  }
  int text_width = 0;  // Without the head, which may reach over the details.
  for (size_t i = 1; i < entries.size(); ++i) {
    text_width = std::max(text_width, display_width(entries[i].text));
  }
  Column column{.layout = table.columns[index].layout};
  for (const auto& [text, detail, marks, bold, cell] : entries) {
    const int indent =
        column.layout == ColumnLayout::kNumber ? text_width - display_width(text) : 0;
    const std::string upper = beside(spaces(indent) + text + (bold ? "*" : ""), marks);
    const int width = column.layout == ColumnLayout::kStacked
                          ? std::max(display_width(upper), display_width(detail))
                          : display_width(beside(upper, detail));
    column.width = std::max(column.width, width);
    column.entries.push_back({upper, detail});
  }
  return column;
}

// A detail that has no room beside its number goes below it, whole.
Lines lines_of(const Column& column, size_t row) {
  const Lines& parts = column.entries[row];
  const std::string joined = beside(parts[0], parts[1]);
  if (column.layout != ColumnLayout::kStacked && display_width(joined) <= column.width) {
    return {joined};
  }
  return parts;
}

int total_width(const std::vector<Column>& columns, int gap) {
  return std::accumulate(columns.begin(), columns.end(), -gap,
                         [&](int sum, const Column& column) { return sum + column.width + gap; });
}

// Returns the gap between columns. Names are wrapped before numbers are.
int fit(std::vector<Column>& columns) {
  constexpr int kNarrowestName = 18;  // No policy's own name is longer.
  for (const int gap : {3, 2}) {
    if (total_width(columns, gap) <= kTerminalColumns) return gap;
  }
  const int gap = columns[0].layout == ColumnLayout::kStacked ? 2 : 1;
  const auto slack = [](const Column& column) {
    const bool is_name = column.layout != ColumnLayout::kNumber;
    return std::pair(is_name && column.width > kNarrowestName, column.width);
  };
  while (total_width(columns, gap) > kTerminalColumns) {
    --std::max_element(columns.begin(), columns.end(), [&](const Column& a, const Column& b) {
        return slack(a) < slack(b);
      })->width;
  }
  return gap;
}

std::string row_text(const std::vector<Column>& columns, size_t row, int gap) {
  Lines lines;
  int start = 0;
  for (const Column& column : columns) {
    size_t at = 0;
    for (const std::string& line : lines_of(column, row)) {
      if (trim(line).empty()) continue;
      for (const std::string& piece : wrap_text(line, column.width)) {
        if (at == lines.size()) lines.emplace_back();
        lines[at] += spaces(start - display_width(lines[at])) + piece;
        ++at;
      }
    }
    start += column.width + gap;
  }
  return join(lines, "\n") + "\n";
}

std::string grid_text(Table table) {
  Lines below(table.rows.size());
  if (table.columns[0].has_long_details) {
    table.columns[0].layout = ColumnLayout::kText;
    for (size_t i = 0; i < below.size(); ++i) below[i].swap(table.rows[i].entries[0].detail);
  }
  std::vector<Column> columns;
  for (size_t i = 0; i < table.columns.size(); ++i) columns.push_back(set_column(table, i));
  const int gap = fit(columns);
  const std::string rule = std::string(total_width(columns, gap), '-') + "\n";
  std::string text = rule + row_text(columns, 0, gap) + rule;
  for (size_t i = 0; i < table.rows.size(); ++i) {
    if (!table.rows[i].heading.empty())
      text += "\n" + terminal_paragraph("", table.rows[i].heading);
    text += row_text(columns, i + 1, gap);
    if (!below[i].empty()) text += terminal_paragraph("  ", below[i]);
  }
  return text + rule;
}

// Each with the first column. They are as few as fit, and about equally wide.
std::vector<Table> in_parts(const Table& table) {
  constexpr int kGap = 2;
  std::vector<int> widths(table.columns.size());
  for (size_t i = 0; i < widths.size(); ++i) widths[i] = set_column(table, i).width;
  // From the right, so that the sums stay together.
  const auto ends_within = [&](int room) {
    std::vector<size_t> ends = {widths.size()};
    for (int width = widths[0], i = static_cast<int>(widths.size()) - 1; i > 0; --i) {
      if (width > widths[0] && width + kGap + widths[i] > room) {
        ends.insert(ends.begin(), i + 1);
        width = widths[0];
      }
      width += kGap + widths[i];
    }
    return ends;
  };
  const size_t count = ends_within(kTerminalColumns).size();
  int room = kTerminalColumns;
  while (room > 0 && ends_within(room - 1).size() == count) --room;
  std::vector<Table> parts;
  size_t begin = 1;
  for (const size_t end : ends_within(room)) {
    Table& part = parts.emplace_back(table);
    const auto narrow = [&](auto& list) {
      list.resize(end);
      list.erase(list.begin() + 1, list.begin() + static_cast<std::ptrdiff_t>(begin));
    };
    narrow(part.columns);
    for (TableRow& row : part.rows) narrow(row.entries);
    begin = end;
  }
  return parts;
}

std::string table_text(const Table& table) {
  std::string text = terminal_paragraph("", table.title);
  for (Table& part : table.is_summary ? in_parts(table) : std::vector{table})
    text += grid_text(std::move(part));
  const auto has_bold = [](const TableRow& row) {
    return std::ranges::any_of(row.entries, &TableEntry::bold);
  };
  if (std::ranges::any_of(table.rows, has_bold)) text += "*: shown to be the best at its size\n";
  for (const auto& [mark, note] : table.notes) {
    text += terminal_paragraph(mark.empty() ? "Warning: " : mark + ": ", note);
  }
  return text;
}

// What `report` would show besides.
std::string more_hint(const StoredRun& run, const ReportOptions& options) {
  std::set<std::string> others;
  for (const View& view : views_of(run.report, {.metrics = {"all"}})) {
    if (view.task->is_probe && view.metric != view.task->metrics.data() &&
        !view.metric->is_graded) {
      others.insert(view.metric->name);
    }
  }
  const auto is_folded = [](const SuiteScores& suite) {
    return !suite.benchmark.empty() && suite.mean.tasks.size() > 1;
  };
  std::string text = "More in `kvstress report`: --legend explains the columns";
  if (options.tables.empty() && std::ranges::any_of(run.conclusions.suites, is_folded))
    text += "; --tables scores has each task's intervals; --paper DIR writes a table and a figure";
  if (options.metrics.empty() && !others.empty())
    text += "; --metric all adds " + join(Lines(others.begin(), others.end()), ", ");
  return terminal_paragraph("", text + ".");
}

// It can still be pasted: lines are continued as a shell reads them, and never within quotes.
std::string command_text(const std::string& command) {
  const std::string shown = printable(command);
  const size_t quote = std::min(shown.find('\''), shown.size());
  std::string text;
  std::string line = " ";
  for (size_t at = 0; at < shown.size();) {
    const size_t flag = shown.find(" --", at);
    const size_t end = flag < quote ? flag : shown.size();
    const std::string part = shown.substr(at, end - at);
    if (at > 0 && display_width(line + part) + 3 > kTerminalColumns)
      text += std::exchange(line, "   ") + " \\\n";
    line += " " + part;
    at = end + 1;
  }
  return text + line + "\n";
}

std::string answer_text(const RunAnswer& answer) {
  std::string text = "\n" + terminal_paragraph("", answer.title);
  text +=
      std::string(std::min(kTerminalColumns, display_width(printable(answer.title))), '=') + "\n";
  for (const Statement& statement : answer.statements) {
    text += terminal_paragraph("", statement.lead + (statement.items.empty() ? "." : ":"));
    for (const std::string& item : statement.items) text += terminal_paragraph("  - ", item);
  }
  if (!answer.caveat.empty()) text += terminal_paragraph("", answer.caveat);
  if (answer.command.empty()) return text;
  return fmt::format("{}\n{}{}", text, terminal_paragraph("", answer.next + ":"),
                     command_text(answer.command));
}

}  // namespace

std::string terminal_text(const std::vector<TableSection>& sections) {
  std::string text;
  for (const TableSection& section : sections) {
    text += terminal_paragraph("", section.title);
    if (!section.settings.empty()) text += terminal_paragraph("", section.settings);
    for (const std::string& warning : section.warnings) {
      text += terminal_paragraph("Warning: ", warning);
    }
    for (const std::string& paragraph : section.paragraphs) {
      text += "\n" + terminal_paragraph("", paragraph);
    }
    for (const Table& table : section.tables) text += "\n" + table_text(table);
    text += "\n";
  }
  return text;
}

std::string write_terminal(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::vector<TableSection> sections = table_sections(runs, options, Detail::kBrief);
  std::string answers;
  if (options.tables.empty()) {
    // The end is what stays on the screen.
    for (TableSection& section : sections)
      std::stable_partition(section.tables.begin(), section.tables.end(),
                            [](const Table& table) { return !table.is_summary; });
    for (const RunAnswer& answer : answers_of(runs)) answers += answer_text(answer);
  }
  return terminal_text(sections) +
         (options.legend ? terminal_paragraph("", legend_of(sections))
                         : more_hint(runs[0], options)) +
         answers;
}

}  // namespace kvstress
