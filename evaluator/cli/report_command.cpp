#include "common/lists.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/terminal.h"
#include "reports/formats.h"
#include "reports/plots/plots.h"
#include "reports/tables/table.h"

namespace kvstress {
namespace {

constexpr int kMostRuns = 64;

std::string format_summaries() {
  std::vector<std::string> summaries =
      list_of(all_report_formats(), [](const ReportFormat& format) {
        return fmt::format("{} ({})", format.name, format.summary);
      });
  return "The formats are " + join(summaries, ", ") + ".";
}

int report(CommandLine& line) {
  std::string format = "table";
  ReportOptions options;
  std::vector<std::string> tasks;
  const auto lower = [](Given v) { return ascii_lower(v.text()); };
  line.read({
      {"format", "F", "One of the formats above (default: table)", into(format)},
      {"metric", "M,..",
       "The metrics to show, or `all` (default: a probe's main metric, and the usual ones of other "
       "tasks)",
       into(options.metrics)},
      {"tasks", "T,..", "Show only these tasks", into(tasks)},
      {"tables", "KIND,..", "Show only these tables: " + join(table_kind_names(), ", "),
       [&](Given v) { options.tables = v.list(lower); }},
      {"by-memory", "", "Rank cells by measured bytes, and mark the best at each size",
       into(options.by_memory)},
      {"generation", "", "Also show how the replies changed: length, loops, divergence",
       into(options.generation)},
      {"plot", "KIND", "For svg, only one of: " + join(names_in(all_plot_kinds()), ", "),
       [&](Given v) { options.plots = {v.choice(names_in(all_plot_kinds()))}; }},
      {"standalone", "", "For latex, a whole document in place of tables to \\input",
       into(options.standalone)},
  });
  print_result(show_stored(line.operands(), ascii_lower(format), options, tasks));
  return kExitDone;
}

}  // namespace

Command report_command() {
  return {
      .name = "report",
      .summary = "Show runs as tables, plots or a web page",
      .details = "Several runs are set side by side. " + format_summaries() +
                 " In place of a run, name what `explain`, `search`, `analyze`, `memory` or "
                 "`bench` stored, to see it again; for those, json is a format too.",
      .operands = {"RUN..", 1, kMostRuns},
      .examples = {{"The table again, with every metric", "kvstress report runs/a --metric all"},
                   {"Two models in one table for a paper",
                    "kvstress report runs/a runs/b --format latex > table.tex"},
                   {"Look through the failed samples",
                    "kvstress report runs/a --format html > report.html"}},
      .handler = report,
  };
}

}  // namespace kvstress
