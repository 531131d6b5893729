#include "reports/tables/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/lists.h"
#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// a to z, then aa, ab.
std::string letters(size_t index) {
  const std::string last(1, static_cast<char>('a' + index % 26));
  return index < 26 ? last : letters(index / 26 - 1) + last;
}

}  // namespace

TableRow& Table::add_row(const std::string& group, std::vector<TableEntry> entries) {
  const bool is_new = std::exchange(last_group, group) != group;
  return rows.emplace_back(TableRow{is_new ? group : "", std::move(entries)});
}

Table table_with_columns(std::string title, const std::vector<std::string>& texts,
                         const std::vector<std::string>& numbers) {
  Table table{std::move(title)};
  for (const std::string& head : texts) table.columns.push_back({{head}, ColumnLayout::kText});
  for (const std::string& head : numbers) table.columns.push_back({{head}, ColumnLayout::kNumber});
  return table;
}

void drop_empty_columns(Table& table) {
  for (size_t column = table.columns.size(); column-- > 0;) {
    const auto is_empty = [&](const TableRow& row) {
      const TableEntry& entry = row.entries[column];
      return entry.text.empty() && entry.detail.empty() && entry.marks.empty();
    };
    if (!std::ranges::all_of(table.rows, is_empty)) continue;
    table.columns.erase(table.columns.begin() + column);
    for (TableRow& row : table.rows) row.entries.erase(row.entries.begin() + column);
  }
}

void add_engine_flags(Table& table, const Cell& cell) {
  if (!cell.cache || cell.cache->use.engine_flags.empty()) return;
  table.rows.back().entries[0].detail =
      cell.cache->use.engine + ": " + cell.cache->use.engine_flags;
  table.columns[0].layout = ColumnLayout::kStacked;
  table.columns[0].has_long_details = true;
}

TableEntry difference_entry(const CellMetric& metric, MetricKind kind) {
  if (!metric.vs_full) return {};
  const Interval& difference = metric.vs_full->difference;
  TableEntry entry{show_number(difference.value, kind, Sign::kAlways),
                   show_interval(difference, kind, Sign::kAlways)};
  if (metric.vs_full->n != metric.n)
    entry.detail = beside(entry.detail, fmt::format("n={}", metric.vs_full->n));
  return entry;
}

TableEntry memory_entry(const View& view, const Cell& cell, MemoryMeasure measure, bool name_type) {
  const std::optional<ShownMemory> memory = memory_of(view, cell, measure);
  if (!memory) return {"unknown"};
  TableEntry entry{memory->ratio ? show_ratio(*memory->ratio) : "", format_bytes(memory->bytes)};
  const std::string& type = cell.cache->use.number_type;
  // A long name would only crowd a row whose policy has it already.
  const bool is_repeated =
      type.size() > 8 && std::ranges::all_of(split(type, '/'), [&](const std::string& part) {
        return cell.key.shown_policy().find(part) != std::string::npos;
      });
  if (name_type && !type.empty() && !is_repeated) entry.detail += " " + type;
  return entry;
}

Footnotes::Footnotes(std::span<const Cell* const> cells) {
  if (cells.empty()) return;
  for (const CellWarning& warning : cells[0]->warnings) {
    const std::string message = warning.message(cells[0]->n);
    const auto has_it = [&](const Cell* cell) {
      return std::ranges::any_of(
          cell->warnings, [&](const auto& other) { return other.message(cell->n) == message; });
    };
    if (std::ranges::all_of(cells, has_it)) shared_.push_back(message);
  }
}

size_t Footnotes::index_of(const std::string& text) {
  for (size_t i = 0; i < marked_.size(); ++i) {
    if (marked_[i].text == text) return i;
  }
  marked_.push_back({text});
  return marked_.size() - 1;
}

std::string Footnotes::mark(const std::string& text) { return letters(index_of(text)); }

std::string Footnotes::marks(const Cell& cell) { return marks(std::vector{&cell}); }

std::string Footnotes::marks(std::span<const Cell* const> cells) {
  std::vector<CellWarning> warnings;
  for (const Cell* cell : cells) {
    for (const CellWarning& warning : cell->warnings) {
      if (holds(shared_, warning.message(cell->n))) continue;
      const auto known = std::ranges::find(warnings, warning.text, &CellWarning::text);
      if (known == warnings.end()) {
        warnings.push_back(warning);
      } else if (known->samples) {
        const int64_t sum = int64_t{*known->samples} + warning.samples.value_or(cell->n);
        known->samples = static_cast<int>(std::min<int64_t>(sum, INT32_MAX));
      }
    }
  }
  std::vector<std::string> all;
  for (const CellWarning& warning : warnings) {
    all.push_back(mark(warning.text));
    if (warning.samples) {
      all.back() += fmt::format("({})", *warning.samples);
      marked_[index_of(warning.text)].has_count = true;
    }
  }
  return join(all, ",");
}

std::vector<TableNote> Footnotes::notes() const {
  std::vector<TableNote> all;
  all.reserve(shared_.size() + marked_.size());
  for (const std::string& message : shared_) all.push_back({.text = message});
  for (size_t i = 0; i < marked_.size(); ++i) {
    const auto& [text, has_count] = marked_[i];
    all.push_back(has_count ? TableNote{letters(i) + "(N)", "on N samples, " + text}
                            : TableNote{letters(i), text});
  }
  return all;
}

}  // namespace kvstress
