#include "reports/tables/notes.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"

namespace kvstress {
namespace {

// a to z, then aa, ab.
std::string letters(size_t index) {
  const std::string last(1, static_cast<char>('a' + index % 26));
  return index < 26 ? last : letters(index / 26 - 1) + last;
}

}  // namespace

Footnotes::Footnotes(std::span<const Cell* const> cells) {
  if (cells.empty()) return;
  for (const CellWarning& warning : cells[0]->warnings) {
    const std::string message = warning.message(cells[0]->n);
    const auto has_it = [&](const Cell* cell) {
      return std::any_of(cell->warnings.begin(), cell->warnings.end(),
                         [&](const auto& other) { return other.message(cell->n) == message; });
    };
    if (std::all_of(cells.begin(), cells.end(), has_it)) shared_.push_back(message);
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
      if (std::count(shared_.begin(), shared_.end(), warning.message(cell->n)) > 0) continue;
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
