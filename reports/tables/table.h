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

std::vector<std::string> table_kind_names();
// kBrief: unless tables or metrics are asked for, a benchmark's table stands for those of its
// tasks.
enum class Detail { kWhole, kBrief };
std::vector<TableSection> table_sections(std::span<const StoredRun> runs,
                                         const ReportOptions& options,
                                         Detail detail = Detail::kWhole);

// Plain text within 100 columns.
std::string terminal_text(const std::vector<TableSection>& sections);

// How to read these tables.
std::string legend_of(const std::vector<TableSection>& sections);
inline constexpr const char* kMemoryLegend =
    "Memory is the cache plus the policy's own state, at its peak or as its mean over the "
    "answer. An x marks a multiple of full's.";

// For each view and measure of memory: a row per cell, with its score, its difference from `full`
// and its memory.
std::vector<Table> cell_tables(std::span<const View> views);
// For each view and reference: the cells by rising memory, with the best at each size marked.
std::vector<Table> ranking_tables(std::span<const View> views);
// A row per compressed cell of a probe: its needles' survival, and its failures by kind.
std::vector<Table> needle_tables(std::span<const View> views);
// For each suite and measure of memory: a row per method, and a column per task and for their mean.
std::vector<Table> suite_tables(const StoredRun& run);
// For each of leading_boards() and measure of memory: a row per policy, and a column per budget.
std::vector<Table> average_tables(const StoredRun& run);

// For each task and length that has graded metrics besides its main one: a row per cell.
std::vector<Table> graded_tables(const Report& report);
// For a table that shows a KL divergence.
void note_kl_floor(Table& table, std::span<const Cell* const> cells);

// For each generative task and length: a row per cell, with how its replies differ from full's.
std::vector<Table> generation_tables(const Report& report);
std::vector<Table> long_reply_tables(const Report& report);
// Each policy's paired differences from `full`, with a row per task and a column per budget.
std::vector<Table> budget_tables(std::span<const View> whole_views);
// Tasks against methods, with the fewer of the two across, in tables of a few columns each.
std::vector<Table> tasks_side_by_side(std::span<const View> views);
// For RULER's tasks: a row per method, with its mean at each length and its effective length.
std::vector<Table> effective_length_tables(const StoredRun& run);
// For each view that several runs have: a row per method and a column per run.
std::vector<Table> runs_side_by_side(std::span<const StoredRun> runs, const ReportOptions& options);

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
