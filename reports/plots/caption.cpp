#include "reports/plots/caption.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr std::string_view kQuietColour = "#555555";

struct Concerned {
  std::vector<const Cell*> cells;
  int samples = 0;
  int of_samples = 0;
};

std::string name_concerned(const Concerned& concerned, std::span<const Cell* const> all) {
  constexpr size_t kMostNames = 6;
  if (concerned.cells.size() == all.size()) return "";
  std::set<std::string> names;
  for (const Cell* cell : concerned.cells) names.insert(show_method(cell->key));
  const auto is_named = [&](const Cell* cell) { return names.contains(show_method(cell->key)); };
  const size_t named = std::count_if(all.begin(), all.end(), is_named);
  if (names.size() > kMostNames || named != concerned.cells.size()) {
    return fmt::format(" for {} of {} cells", concerned.cells.size(), all.size());
  }
  return " for " + join(std::vector(names.begin(), names.end()), ", ");
}

}  // namespace

double Caption::draw_head(Canvas& canvas, double width) const {
  const double room = width - 2 * kFigureMargin;
  const double y = canvas.paragraph({kFigureMargin, 10}, room, title, {.size = 13, .bold = true});
  return canvas.paragraph({kFigureMargin, y}, room, subtitle,
                          {.size = 10.5, .colour = kQuietColour});
}

double Caption::draw_notes(Canvas& canvas, double top, double width) const {
  for (const std::string& note : notes) {
    top = canvas.paragraph({kFigureMargin, top}, width - 2 * kFigureMargin, note,
                           {.size = 9.5, .colour = kQuietColour});
  }
  return top;
}

std::vector<std::string> warning_notes(const Report& report, std::span<const Cell* const> cells) {
  std::vector<std::string> notes;
  for (const std::string& warning : report.all_warnings()) notes.push_back("Warning: " + warning);
  std::map<std::string, Concerned> by_text;
  for (const Cell* cell : cells) {
    for (const CellWarning& warning : cell->warnings) {
      Concerned& concerned = by_text[warning.text];
      concerned.cells.push_back(cell);
      concerned.samples += warning.samples.value_or(cell->n);
      concerned.of_samples += cell->n;
    }
  }
  for (const auto& [text, concerned] : by_text) {
    notes.push_back(fmt::format("Warning{}: {}", name_concerned(concerned, cells), text));
    if (concerned.samples == concerned.of_samples) continue;
    notes.back() += fmt::format(" ({} of {} samples)", concerned.samples, concerned.of_samples);
  }
  return notes;
}

}  // namespace kvstress
