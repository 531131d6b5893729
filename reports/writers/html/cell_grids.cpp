// The page's map of a run: one button for each cell.
#include <fmt/core.h>

#include <set>

#include "common/lists.h"
#include "reports/escape.h"
#include "reports/views.h"
#include "reports/wording.h"
#include "reports/writers/html/parts.h"

namespace kvstress {
namespace {

using CellList = std::vector<const Cell*>;

// Where a cell stands in its grid. Names may be alike, so keys tell rows and columns apart.
struct GridHead {
  CellKey key;
  std::string name;

  bool operator==(const GridHead& other) const { return key == other.key; }
};

class GridWriter {
 public:
  GridWriter(const StoredRun& run, size_t place, const CellNumbers& numbers)
      : run_(run), place_(place), numbers_(numbers) {
    std::set<Regime> regimes;
    for (const Cell& cell : run.report.cells) {
      if (cell.key.regime) regimes.insert(*cell.key.regime);
    }
    names_regimes_ = regimes.size() > 1;
  }

  // Whichever there are more of, budgets or tasks, run across.
  std::string html() const {
    const std::vector<CellList> sets = cells_by_set(run_.report);
    std::set<std::optional<std::string>> budgets;
    for (const Cell& cell : run_.report.cells) budgets.insert(cell.key.budget);
    std::string html;
    if (sets.size() > budgets.size()) {
      html = grid("", list_of(run_.report.cells, [](const Cell& cell) { return &cell; }), true);
    } else {
      for (const CellList& set : sets) html += grid(name_of_set(*set[0]), set, false);
    }
    return "<div class=\"grids\">\n" + html + "</div>\n";
  }

 private:
  const MetricDescription& main_metric(const Cell& cell) const {
    return run_.report.task(cell.key.task).metrics[0];
  }

  std::string name_of_set(const Cell& cell) const {
    return show_task(run_.report.task(cell.key.task), cell.key.length) + ": " +
           show_metric(main_metric(cell));
  }

  GridHead row_of(const Cell& cell, bool sets_across) const {
    CellKey key = method_of(cell.key);
    if (!sets_across) key.budget.reset();
    return {key, with_regime(show_method(key), names_regimes_ ? key.regime : std::nullopt)};
  }

  GridHead column_of(const Cell& cell, bool sets_across) const {
    if (sets_across) return {cell.key.full(), name_of_set(cell)};
    return {{.budget = cell.key.budget}, cell.key.budget ? show_budget(*cell.key.budget) : "all"};
  }

  std::string button(const Cell& cell) const {
    const CellMetric* metric = cell.find_metric(main_metric(cell).name);
    const std::string score =
        metric == nullptr ? "none" : show_number(metric->score.value, main_metric(cell).kind);
    const CellVerdict* verdict = run_.conclusions.find(cell.key);
    const std::string title = fmt::format("{}: {}{}", cell.key.name(), score,
                                          verdict == nullptr ? "" : "; " + verdict->reason);
    return numbers_.button(
        place_, cell.key, score,
        fmt::format(R"( class="{}" title="{}")",
                    verdict == nullptr ? "" : style_of(verdict->standing), escape_xml(title)));
  }

  std::string grid(const std::string& title, const CellList& cells, bool sets_across) const {
    std::vector<GridHead> rows;
    std::vector<GridHead> columns;
    std::map<std::pair<CellKey, CellKey>, const Cell*> placed;
    for (const Cell* cell : cells) {
      const GridHead row = row_of(*cell, sets_across);
      const GridHead column = column_of(*cell, sets_across);
      add_new(rows, row);
      add_new(columns, column);
      placed[{row.key, column.key}] = cell;
    }
    std::string html = title.empty() ? "<div>" : "<div><h3>" + escape_xml(title) + "</h3>\n";
    html += R"(<div class="scroll"><table class="grid"><thead><tr><td></td>)";
    for (const GridHead& column : columns)
      html += fmt::format("<th scope=\"col\">{}</th>", escape_xml(column.name));
    html += "</tr></thead><tbody>\n";
    for (const GridHead& row : rows) {
      html += fmt::format("<tr><th scope=\"row\">{}</th>", escape_xml(row.name));
      for (const GridHead& column : columns) {
        const auto found = placed.find({row.key, column.key});
        html += fmt::format("<td>{}</td>", found == placed.end() ? "" : button(*found->second));
      }
      html += "</tr>\n";
    }
    return html + "</tbody></table></div></div>\n";
  }

  const StoredRun& run_;
  size_t place_;
  const CellNumbers& numbers_;
  bool names_regimes_ = false;
};

}  // namespace

CellNumbers::CellNumbers(std::span<const StoredRun> runs) {
  size_t number = 0;
  for (size_t run = 0; run < runs.size(); ++run) {
    for (const Cell& cell : runs[run].report.cells) numbers_[{run, cell.key}] = number++;
  }
}

std::string CellNumbers::button(size_t run, const CellKey& cell, const std::string& html,
                                std::string_view attributes) const {
  const auto found = numbers_.find({run, cell});
  if (found == numbers_.end()) return html;
  return fmt::format("<button data-cell=\"{}\"{}>{}</button>", found->second, attributes, html);
}

std::string cell_grids_html(std::span<const StoredRun> runs, const CellNumbers& numbers) {
  const std::vector<std::string> labels = run_labels(runs);
  std::string html;
  for (size_t run = 0; run < runs.size(); ++run) {
    if (runs.size() > 1) html += fmt::format("<h3>{}</h3>\n", escape_xml(labels[run]));
    html += GridWriter(runs[run], run, numbers).html();
  }
  return html;
}

}  // namespace kvstress
