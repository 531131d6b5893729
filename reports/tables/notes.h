// Turns the warnings of a table's cells into footnotes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reports/tables/table.h"

namespace kvstress {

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
