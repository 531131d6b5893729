// What goes into a paper: the tables, each figure as a file of its own, and the figures' data.
#include <fmt/core.h>

#include "common/error.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/plots/plots.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

constexpr std::string_view kFigureColumns =
    "figure,run,subject,policy,label,budget,regime,memory_measure,memory_ratio,memory_bytes,n,"
    "value,low,high,difference,difference_low,difference_high,shown_best\n";

std::string figure_rows(const std::string& file, const StoredRun& run, const PaperPlot& plot) {
  const auto part = [](const std::optional<Interval>& interval, double Interval::*end) {
    return interval ? csv_number((*interval).*end) : "";
  };
  std::string rows;
  for (const MethodScore* score : plot.points) {
    const CellKey& key = score->method;
    const std::optional<ShownMemory>& memory = memory_of(*score, plot.measure);
    const std::vector<std::string> fields = {file,
                                             escape_csv(run.name),
                                             escape_csv(plot.of.name),
                                             escape_csv(key.policy),
                                             escape_csv(key.shown_policy()),
                                             escape_csv(key.budget.value_or("")),
                                             show_regime(key),
                                             to_string(plot.measure),
                                             memory ? csv_number(memory->ratio) : "",
                                             memory ? csv_number(memory->bytes) : "",
                                             std::to_string(score->samples),
                                             csv_number(score->value),
                                             part(score->interval, &Interval::low),
                                             part(score->interval, &Interval::high),
                                             part(score->vs_full, &Interval::value),
                                             part(score->vs_full, &Interval::low),
                                             part(score->vs_full, &Interval::high),
                                             plot.of.board->is_shown_best(key) ? "1" : "0"};
    rows += join(fields, ",") + "\n";
  }
  return rows;
}

}  // namespace

std::vector<PaperFile> paper_files(std::span<const StoredRun> runs, ReportOptions options) {
  if (options.tables.empty()) {
    if (options.metrics.size() > 1 || holds(options.metrics, std::string("all")))
      throw Error("a paper's table has one --metric; for several, add --tables scores");
    const auto has_suite = [](const StoredRun& run) { return !suite_tables(run).empty(); };
    options.tables = {std::ranges::all_of(runs, has_suite) ? "suite" : "averages"};
  }
  std::vector<PaperFile> files = {{"table.tex", write_latex(runs, options)}};
  const std::vector<std::string> labels = run_labels(runs);
  std::string data(kFigureColumns);
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const PaperPlot& plot : paper_plots(runs[i].report, runs[i].conclusions)) {
      const std::string name =
          files.size() == 1 ? "figure.svg" : fmt::format("figure-{}.svg", files.size());
      const Figure figure = draw_paper_plot(plot, runs[i].report, labels[i]);
      files.push_back({name, svg_file({&figure, 1}, 1)});
      data += figure_rows(name, runs[i], plot);
    }
  }
  if (files.size() > 1) files.push_back({"figure.csv", std::move(data)});
  return files;
}

}  // namespace kvstress
