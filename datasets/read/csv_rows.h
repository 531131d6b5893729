// The rows of CSV and TSV text, with quoting as in RFC 4180.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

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

}  // namespace kvstress
