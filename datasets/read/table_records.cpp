// CSV and TSV as people save them: finds the separator, the quoting and the header.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

// The rows of CSV and TSV text, with quoting as in RFC 4180.
struct CsvDialect {
  char separator = ',';
  bool quotes = true;
  bool space_after_separator = false;  // `a, b, c`
};

struct CsvRow {
  size_t line = 0;
  std::vector<std::string> cells;
  std::string_view flaw;        // What is wrong with its quoting, if anything.
  bool has_bare_quote = false;  // Inside a cell that is not quoted.

  // The cells up to the last one that is not blank.
  size_t width() const;
};

// The text has LF line ends. Rows whose cells are all blank are passed over.
class CsvRows {
 public:
  CsvRows(std::string_view text, size_t first_line, CsvDialect dialect)
      : rest_(text), line_(first_line), dialect_(dialect) {}

  std::optional<CsvRow> next();

 private:
  std::string read_cell(CsvRow& row);
  std::string read_quoted(CsvRow& row);
  std::string_view take_to_cell_end();

  std::string_view rest_;
  size_t line_;
  CsvDialect dialect_;
};

constexpr size_t kMaxColumns = 16384;  // A spreadsheet's limit.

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

constexpr size_t kSampledRows = 100;
constexpr size_t kMaxTitleRows = 20;

struct Table {
  std::string name;
  std::string text;
  size_t first_line;
  std::set<std::string> wanted;  // Folded names that the header may hold.

  CsvRows rows(CsvDialect dialect) const { return {text, first_line, dialect}; }
};

// One way to read the table, and the evidence for it.
struct DialectTrial {
  CsvDialect dialect;
  size_t title_rows = 0;
  CsvRow header;
  size_t wanted_found = 0;
  double fitting_share = 0;  // Of the sampled rows below the header.

  auto merit() const {
    // Any text fits a table of one column, so that is the last resort.
    const bool is_table = header.width() > 1 && fitting_share >= 0.5;
    return std::tuple(wanted_found, is_table, fitting_share, header.width());
  }
};

bool fits(const CsvRow& row, const CsvRow& header) {
  return row.flaw.empty() && row.cells.size() >= header.width() && row.width() <= header.width();
}

size_t count_wanted(const CsvRow& row, const Table& table) {
  std::set<std::string> found;
  for (const std::string& cell : row.cells) {
    if (table.wanted.contains(fold_name(cell))) found.insert(fold_name(cell));
  }
  return found.size();
}

// The row with the most wanted names. Failing that, the first that is as wide as most rows are and
// mostly filled: a title is narrower, or padded with empty cells.
size_t find_header(const std::vector<CsvRow>& rows, const Table& table) {
  const size_t candidates = std::min(rows.size(), kMaxTitleRows + 1);
  size_t best = 0;
  for (size_t i = 1; i < candidates; ++i) {
    if (count_wanted(rows[i], table) > count_wanted(rows[best], table)) best = i;
  }
  if (count_wanted(rows[best], table) > 0) return best;

  std::map<size_t, size_t> rows_by_width;
  for (const CsvRow& row : rows) ++rows_by_width[row.width()];
  size_t usual = 0;
  size_t most = 0;
  for (const auto& [width, count] : rows_by_width) {
    if (count >= most) std::tie(usual, most) = std::pair(width, count);
  }
  for (size_t i = 0; i < candidates; ++i) {
    if (rows[i].width() >= usual) return i;
  }
  return 0;
}

DialectTrial try_dialect(const Table& table, CsvDialect dialect) {
  std::vector<CsvRow> sample;
  for (CsvRows rows = table.rows(dialect); sample.size() < kSampledRows;) {
    std::optional<CsvRow> row = rows.next();
    if (!row) break;
    sample.push_back(std::move(*row));
  }
  DialectTrial trial{.dialect = dialect};
  if (sample.empty()) return trial;
  trial.title_rows = find_header(sample, table);
  trial.header = sample[trial.title_rows];
  trial.wanted_found = count_wanted(trial.header, table);
  const auto below = std::span(sample).subspan(trial.title_rows);
  const auto fitting =
      std::ranges::count_if(below, [&](const CsvRow& row) { return fits(row, trial.header); });
  trial.fitting_share = static_cast<double>(fitting) / static_cast<double>(below.size());
  return trial;
}

bool has_spaced_names(const CsvRow& header) {
  const auto names = std::span(header.cells).first(header.width());
  return names.size() > 1 &&
         std::all_of(names.begin() + 1, names.end(),
                     [](const std::string& name) { return name.starts_with(' '); });
}

// Spreadsheets and pandas quote TSV as they quote CSV. Scripts, and GLUE, write quotes as plain
// text, and read the other way one such quote can swallow rows. So the whole file decides.
bool tsv_uses_quotes(const Table& table) {
  size_t quoted_rows = 0;
  for (CsvRows rows = table.rows({.separator = '\t'}); const auto row = rows.next();
       ++quoted_rows) {
    if (!row->flaw.empty() || row->has_bare_quote) return false;
  }
  size_t plain_rows = 0;
  std::set<size_t> widths;
  for (CsvRows rows = table.rows({.separator = '\t', .quotes = false});
       const auto row = rows.next(); ++plain_rows) {
    widths.insert(row->cells.size());
  }
  if (plain_rows != quoted_rows && widths.size() == 1 && *widths.begin() > 1) {
    throw Error("{}: {} rows if its quotes enclose cells, but {} if they are text; save it as CSV",
                table.name, quoted_rows - 1, plain_rows - 1);
  }
  return true;
}

DialectTrial choose_dialect(const Table& table, std::string_view separators) {
  std::optional<DialectTrial> best;
  for (const char separator : separators) {
    DialectTrial trial = try_dialect(table, {.separator = separator});
    if (has_spaced_names(trial.header)) {
      trial = try_dialect(table, {.separator = separator, .space_after_separator = true});
    }
    if (separator == '\t') {
      DialectTrial plain = try_dialect(table, {.separator = separator, .quotes = false});
      if (plain.header.width() > 1 && !tsv_uses_quotes(table)) trial = std::move(plain);
    }
    if (!best || trial.merit() > best->merit()) best = std::move(trial);
  }
  return *best;
}

[[noreturn]] void refuse(const Table& table, const CsvRow& row, std::string_view reason) {
  throw Error("{}, line {}: {}", table.name, row.line, reason);
}

// A column without a name, such as pandas' index, has an empty one here.
std::vector<std::string> column_names(const Table& table, const CsvRow& header) {
  if (!header.flaw.empty()) refuse(table, header, header.flaw);
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& cell : std::span(header.cells).first(header.width())) {
    const std::string& name = names.emplace_back(trim(cell));
    if (name.size() > kMaxColumnNameBytes) {
      refuse(table, header,
             fmt::format("the name of column {} is longer than the limit of {} bytes; a table "
                         "needs a header",
                         names.size(), kMaxColumnNameBytes));
    }
    if (!name.empty() && !seen.insert(name).second) {
      refuse(table, header, fmt::format("the header names the column \"{}\" twice", name));
    }
  }
  return names;
}

}  // namespace

void read_table_records(LineReader& lines, std::string_view first,
                        const std::vector<std::string>& columns, const RecordVisitor& visit) {
  Table table{.name = lines.name(), .first_line = lines.line()};
  for (const std::string& column : columns) {
    table.wanted.insert(fold_name(column));
    table.wanted.insert(fold_name(column.substr(0, column.find_first_of(".["))));
  }
  table.wanted.erase("");
  std::string separators = ",\t;|";
  if (first.size() == 5 && first.starts_with("sep=")) {  // Excel's hint.
    separators = first.substr(4);
    first = {};
  }
  for (std::optional<std::string_view> line = first; line; line = lines.next()) {
    table.text.append(*line) += '\n';
    check_data_text_size(table.text.size(), table.name);
  }

  const DialectTrial trial = choose_dialect(table, separators);
  const std::vector<std::string> names = column_names(table, trial.header);
  CsvRows rows = table.rows(trial.dialect);
  for (size_t i = 0; i <= trial.title_rows; ++i) rows.next();
  while (std::optional<CsvRow> row = rows.next()) {
    if (!row->flaw.empty()) refuse(table, *row, row->flaw);
    if (!fits(*row, trial.header)) {
      refuse(table, *row,
             fmt::format("{} cells, but the header on line {} has {}; a cell that holds the "
                         "separator or a line break needs quotes",
                         row->cells.size(), trial.header.line, names.size()));
    }
    if (names.size() > 1 && row->cells == trial.header.cells) {
      refuse(table, *row, "the header stands here again; remove this line");
    }
    Json record = Json::object();
    auto& cells = record.get_ref<Json::object_t&>();
    for (size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) cells.emplace_back(names[i], std::move(row->cells[i]));
    }
    if (!visit(
            Record(std::move(record), {.file = table.name, .line = row->line, .is_table = true}))) {
      return;
    }
  }
}

}  // namespace kvstress
