#include "reports/formats.h"

#include <array>

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

constexpr std::array kFormats = {
    ReportFormat{"table", "plain text within 100 columns", false, write_terminal},
    ReportFormat{"markdown", "tables for a README or a pull request", false, write_markdown},
    ReportFormat{"csv", "a row per cell and metric", false, write_csv},
    ReportFormat{"latex", "booktabs tables", false, write_latex},
    ReportFormat{"svg", "the plots", false, write_svg},
    ReportFormat{"html", "one page with tables, plots and failed samples", true, write_html},
    ReportFormat{"lm-eval", "lm-evaluation-harness's results file", false, write_lm_eval},
};

}  // namespace

std::span<const ReportFormat> all_report_formats() { return kFormats; }

const ReportFormat& find_report_format(std::string_view name) {
  if (const ReportFormat* format = find_named(kFormats, ascii_lower(name))) return *format;
  throw Error("unknown format \"{}\"; the formats are: {}", name, join(names_in(kFormats), ", "));
}

void check_report_options(const ReportOptions& options, std::string_view format) {
  if (!options.plots.empty() && format != "svg") throw Error("--plot needs --format svg");
  if (options.legend && format != "table") throw Error("--legend needs --format table");
  if (options.standalone && format != "latex") throw Error("--standalone needs --format latex");
  if (!options.metrics.empty() && format == "lm-eval") {
    throw Error("--metric does not apply to --format lm-eval, which holds every metric");
  }
  const bool has_tables = format != "svg" && format != "lm-eval";
  if (options.by_memory && !has_tables) {
    throw Error("--by-memory needs a format with tables; for a picture, use --plot memory");
  }
  if (options.generation && !has_tables) throw Error("--generation needs a format with tables");
  if (options.tables.empty()) return;
  if (!has_tables || format == "csv") throw Error("--tables needs table, markdown, latex or html");
  if (options.by_memory || options.generation) {
    throw Error("--tables names all the tables to show; add `memory` or `generation` to it");
  }
  for (const std::string& name : options.tables) {
    SettingValue{"--tables", {name}}.choice(table_kind_names());
  }
}

}  // namespace kvstress
