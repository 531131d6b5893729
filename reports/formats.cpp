#include "reports/formats.h"

#include <array>

#include "common/error.h"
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
  std::vector<std::string> names;
  for (const ReportFormat& format : kFormats) {
    if (format.name == ascii_lower(name)) return format;
    names.emplace_back(format.name);
  }
  throw Error("unknown format \"{}\"; the formats are: {}", name, join(names, ", "));
}

}  // namespace kvstress
