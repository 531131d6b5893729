// Tables in the Markdown that GitHub and GitLab render.
#include "common/text.h"
#include "reports/answer.h"
#include "reports/escape.h"
#include "reports/tables/sections.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

std::string entry_text(const TableEntry& entry, ColumnLayout layout) {
  std::string text = escape_markdown(entry.text);
  if (entry.bold) text = "**" + text + "**";
  if (!entry.detail.empty()) {
    text += (layout == ColumnLayout::kStacked ? "<br>" : " ") + escape_markdown(entry.detail);
  }
  if (!entry.marks.empty()) text += " <sup>" + entry.marks + "</sup>";
  return std::string(trim(text));
}

std::string markdown_line(const std::vector<std::string>& fields) {
  return "| " + join(fields, " | ") + " |\n";
}

std::string markdown_table(const Table& table) {
  std::vector<std::string> heads;
  std::vector<std::string> rules;
  for (const TableColumn& column : table.columns) {
    heads.push_back(entry_text(column.head, column.layout));
    rules.emplace_back(column.layout == ColumnLayout::kNumber ? "--:" : ":--");
  }
  std::string text =
      "### " + escape_markdown(table.title) + "\n\n" + markdown_line(heads) + markdown_line(rules);
  for (const TableRow& row : table.rows) {
    std::vector<std::string> fields(heads.size());
    if (!row.heading.empty()) {
      fields[0] = "**" + escape_markdown(row.heading) + "**";
      text += markdown_line(fields);
    }
    for (size_t i = 0; i < fields.size(); ++i) {
      fields[i] = entry_text(row.entries[i], table.columns[i].layout);
    }
    text += markdown_line(fields);
  }
  if (!table.notes.empty()) text += "\n";
  for (const auto& [mark, note] : table.notes) {
    text += mark.empty() ? "- **Warning:** " : "- <sup>" + escape_markdown(mark) + "</sup> ";
    text += escape_markdown(note) + "\n";
  }
  return text + "\n";
}

std::string markdown_answer(const RunAnswer& answer) {
  std::string text = "## " + escape_markdown(answer.title) + "\n\n";
  for (const Statement& statement : answer.statements) {
    text += "- **" + escape_markdown(statement.lead) + "**\n";
    for (const std::string& item : statement.items) text += "  - " + escape_markdown(item) + "\n";
  }
  if (!answer.caveat.empty()) text += "\n" + escape_markdown(answer.caveat) + "\n";
  // No text on one line can end an indented block.
  if (!answer.command.empty())
    text += "\n" + escape_markdown(answer.next) + ":\n\n    " + printable(answer.command) + "\n";
  return text + "\n";
}

}  // namespace

std::string markdown_text(const std::vector<TableSection>& sections, std::string_view legend) {
  std::string text;
  for (const TableSection& section : sections) {
    text += "## " + escape_markdown(section.title) + "\n\n";
    if (!section.settings.empty()) text += escape_markdown(section.settings) + "\n\n";
    for (const std::string& warning : section.warnings) {
      text += "> **Warning:** " + escape_markdown(warning) + "\n\n";
    }
    for (const std::string& words : section.paragraphs) text += escape_markdown(words) + "\n\n";
    for (const Table& table : section.tables) text += markdown_table(table);
  }
  return legend.empty() ? text : text + escape_markdown(legend) + "\n";
}

std::string write_markdown(std::span<const StoredRun> runs, const ReportOptions& options) {
  const std::vector<TableSection> sections = table_sections(runs, options, Detail::kBrief);
  std::string text;
  if (options.tables.empty()) {
    for (const RunAnswer& answer : answers_of(runs)) text += markdown_answer(answer);
  }
  return text + markdown_text(sections, "") +
         "<details><summary>How to read the tables</summary>\n\n" +
         escape_markdown(legend_of(sections)) + "\n\n</details>\n";
}

}  // namespace kvstress
