#include "common/error.h"
#include "common/text.h"
#include "evaluator/cli/commands.h"
#include "reports/formats.h"
#include "reports/plots/plots.h"
#include "reports/run_files.h"
#include "reports/views.h"

namespace kvstress {
namespace {

constexpr int kMostRuns = 64;

std::vector<std::string> plot_names() {
  std::vector<std::string> names;
  for (const PlotKind& kind : all_plot_kinds()) names.emplace_back(kind.name);
  return names;
}

std::string format_summaries() {
  std::vector<std::string> summaries;
  for (const ReportFormat& format : all_report_formats()) {
    summaries.push_back(fmt::format("{} ({})", format.name, format.summary));
  }
  return "The formats are " + join(summaries, ", ") + ".";
}

int report(const Arguments& arguments) {
  const ReportFormat& format = find_report_format(arguments.text("format").value_or("table"));
  ReportOptions options{.metrics = arguments.list("metric"),
                        .standalone = arguments.has("standalone"),
                        .by_memory = arguments.has("by-memory"),
                        .generation = arguments.has("generation")};
  if (const auto plot = arguments.choice("plot", plot_names())) options.plots = {*plot};
  if (arguments.has("plot") && format.name != "svg") throw Error("--plot needs --format svg");
  if (options.standalone && format.name != "latex") {
    throw Error("--standalone needs --format latex");
  }
  if (options.by_memory && (format.name == "svg" || format.name == "lm-eval")) {
    throw Error("--by-memory needs a format with tables; for a picture, use --plot memory");
  }
  if (options.generation && (format.name == "svg" || format.name == "lm-eval")) {
    throw Error("--generation needs a format with tables");
  }

  std::vector<StoredRun> runs;
  for (const std::string& path : arguments.operands()) {
    runs.push_back(read_run(path, format.needs_records ? WithRecords::kYes : WithRecords::kNo));
  }
  if (arguments.has("tasks")) keep_tasks(runs, arguments.list("tasks"));
  check_metric_names(runs, options.metrics);
  print_result(format.write(runs, options));
  return kExitDone;
}

}  // namespace

Command report_command() {
  return {
      .name = "report",
      .summary = "Show runs as tables, plots or a web page",
      .details = "Several runs are set side by side. " + format_summaries(),
      .operands = {"RUN..", 1, kMostRuns},
      .flags = {{"format", "F", "One of the formats above (default: table)"},
                {"metric", "M,..",
                 "The metrics to show, or `all` (default: a probe's main metric, and the usual "
                 "ones of other tasks)",
                 Repeat::kMany},
                {"tasks", "T,..", "Show only these tasks", Repeat::kMany},
                {"by-memory", "", "Rank cells by measured bytes, and mark the best at each size"},
                {"generation", "", "Also show how the replies changed: length, loops, divergence"},
                {"plot", "KIND", "For svg, only one of: " + join(plot_names(), ", ")},
                {"standalone", "", "For latex, a whole document in place of tables to \\input"}},
      .examples = {{"The table again, with every metric", "kvstress report runs/a --metric all"},
                   {"Two models in one table for a paper",
                    "kvstress report runs/a runs/b --format latex > table.tex"},
                   {"Look through the failed samples",
                    "kvstress report runs/a --format html > report.html"}},
      .handler = report,
  };
}

}  // namespace kvstress
