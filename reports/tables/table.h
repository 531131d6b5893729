// Tables as plain text in rows and columns. What they say is decided once, here; a writer only
// typesets and escapes it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reports/formats.h"
#include "reports/memory.h"
#include "reports/views.h"

namespace kvstress {

struct TableEntry {
  std::string text;
  std::string detail;  // Set smaller, such as an interval.
  std::string marks;   // Which of the table's notes apply: "a,b(3)".
  bool bold = false;
  std::optional<CellKey> cell;  // The one cell whose score this is.
};

enum class ColumnLayout {
  kText,     // Flush left.
  kNumber,   // Flush right, with the detail beside it.
  kStacked,  // Flush left, with the detail below it.
};

struct TableColumn {
  TableEntry head;
  ColumnLayout layout = ColumnLayout::kText;
  bool has_long_details = false;  // Of a first column. A terminal gives each a line of its own.
};

struct TableRow {
  std::string heading;  // If set, a line above this row that holds for it and those that follow.
  std::vector<TableEntry> entries;
};

struct TableNote {
  std::string mark;  // Empty if the note holds for every cell.
  std::string text;
};

struct Table {
  std::string title;
  std::vector<TableColumn> columns;
  std::vector<TableRow> rows;
  std::vector<TableNote> notes;
  std::vector<std::string> legend;  // How to read its columns. A report says each of these once.
  std::string last_group;           // Of add_row.
  // It sums up the others, so a terminal shows it last. Too wide, it is shown in parts.
  bool is_summary = false;

  // The row gets `group` as its heading, unless it is also that of the row above.
  TableRow& add_row(const std::string& group, std::vector<TableEntry> entries);
};

// A table with columns of text, and then columns of numbers.
Table table_with_columns(std::string title, const std::vector<std::string>& texts,
                         const std::vector<std::string>& numbers);
void drop_empty_columns(Table& table);
// Puts below the name in the last row the flags that select the cell's cache in its engine, if any.
void add_engine_flags(Table& table, const Cell& cell);

// The paired difference from `full` with its interval, or nothing.
TableEntry difference_entry(const CellMetric& metric, MetricKind kind);
// "0.21x", with the bytes and perhaps the number type as its detail.
TableEntry memory_entry(const View& view, const Cell& cell, MemoryMeasure measure, bool name_type);

// One run, or the comparison of several.
struct TableSection {
  std::string title;
  std::string settings;
  std::vector<std::string> warnings;
  std::vector<Table> tables;
  std::vector<std::string> paragraphs;  // Above the tables, such as a verdict.
};

inline constexpr const char* kMemoryLegend =
    "Memory is the cache plus the policy's own state, at its peak or as its mean over the "
    "answer. An x marks a multiple of full's.";

// Turns the warnings of a table's cells into footnotes.
class Footnotes {
 public:
  // What all of `cells` share is said once, and gets no mark.
  explicit Footnotes(std::span<const Cell* const> cells);

  // "a,b(3)", where 3 is the number of samples concerned.
  std::string marks(const Cell& cell);
  // For a figure that is made of several cells.
  std::string marks(std::span<const Cell* const> cells);
  std::string mark(const std::string& text);
  std::vector<TableNote> notes() const;

 private:
  struct Marked {
    std::string text;
    bool has_count = false;
  };

  size_t index_of(const std::string& text);

  std::vector<std::string> shared_;
  std::vector<Marked> marked_;
};

}  // namespace kvstress
