#include "datasets/read/csv_rows.h"

#include <algorithm>

#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMaxColumns = 16384;  // A spreadsheet's limit.

}  // namespace

size_t CsvRow::width() const {
  size_t count = cells.size();
  while (count > 0 && trim(cells[count - 1]).empty()) --count;
  return count;
}

std::optional<CsvRow> CsvRows::next() {
  while (!rest_.empty()) {
    CsvRow row{.line = line_};
    for (bool more = true; more;) {
      std::string cell = read_cell(row);
      if (row.cells.size() < kMaxColumns) {
        row.cells.push_back(std::move(cell));
      } else {
        row.flaw = "more than 16384 columns, which is the limit";
      }
      more = rest_.starts_with(dialect_.separator);
      rest_.remove_prefix(std::min<size_t>(rest_.size(), 1));
      if (more && dialect_.space_after_separator && rest_.starts_with(' ')) rest_.remove_prefix(1);
    }
    ++line_;
    if (row.width() > 0 || !row.flaw.empty()) return row;
  }
  return std::nullopt;
}

std::string CsvRows::read_cell(CsvRow& row) {
  if (dialect_.quotes && rest_.starts_with('"')) return read_quoted(row);
  const std::string_view cell = take_to_cell_end();
  row.has_bare_quote = row.has_bare_quote || cell.find('"') != std::string_view::npos;
  return std::string(cell);
}

std::string CsvRows::read_quoted(CsvRow& row) {
  std::string cell;
  while (rest_.starts_with('"')) {
    const size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos) {
      row.flaw = "a quoted cell is never closed";
      rest_ = {};
      return cell;
    }
    cell += rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) cell += '"';
  }
  line_ += std::count(cell.begin(), cell.end(), '\n');
  if (!trim(take_to_cell_end()).empty()) {
    row.flaw = "text follows a closing quote; inside a quoted cell, write each quote twice";
  }
  return cell;
}

std::string_view CsvRows::take_to_cell_end() {
  size_t end = 0;
  while (end < rest_.size() && rest_[end] != dialect_.separator && rest_[end] != '\n') ++end;
  const std::string_view taken = rest_.substr(0, end);
  rest_.remove_prefix(end);
  return taken;
}

}  // namespace kvstress
