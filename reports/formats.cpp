#include "reports/formats.h"

#include <array>

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"
#include "records/run_files.h"
#include "reports/findings/finding.h"
#include "reports/views.h"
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

namespace fs = std::filesystem;

void check_options(const ReportOptions& options, std::string_view format) {
  if (!options.plots.empty() && format != "svg") throw Error("--plot needs --format svg");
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

// None if the paths are runs.
std::vector<StoredFinding> findings_among(std::span<const std::string> paths) {
  std::vector<StoredFinding> findings;
  const std::string* a_run = nullptr;
  for (const std::string& path : paths) {
    std::error_code ignored;
    const bool is_run = fs::exists(fs::path(path) / kReportFile, ignored);
    const std::vector<StoredFinding> found =
        is_run ? std::vector<StoredFinding>{} : read_findings(path);
    if (found.empty()) a_run = &path;
    findings.insert(findings.end(), found.begin(), found.end());
  }
  if (a_run == nullptr || findings.empty()) return findings;
  read_run(*a_run, WithRecords::kNo);  // If it is no run either, that is the better message.
  throw Error("{} is a run and {} is not; show runs and findings separately", *a_run,
              findings[0].source);
}

}  // namespace

std::span<const ReportFormat> all_report_formats() { return kFormats; }

const ReportFormat& find_report_format(std::string_view name) {
  if (const ReportFormat* format = find_named(kFormats, ascii_lower(name))) return *format;
  throw Error("unknown format \"{}\"; the formats are: {}", name, join(names_in(kFormats), ", "));
}

std::string show_stored(std::span<const std::string> paths, std::string_view format_name,
                        const ReportOptions& options, const std::vector<std::string>& tasks) {
  if (const std::vector<StoredFinding> findings = findings_among(paths); !findings.empty()) {
    if (!options.metrics.empty() || !options.plots.empty() || options.by_memory ||
        options.generation || !options.tables.empty() || !tasks.empty()) {
      throw Error("{} is not a run, so only --format and --standalone apply", findings[0].source);
    }
    check_options(options, format_name);
    const std::vector<ShownFinding> shown(findings.begin(), findings.end());
    return write_findings(shown, format_name, options);
  }

  const ReportFormat& format = find_report_format(format_name);
  check_options(options, format.name);
  std::vector<StoredRun> runs;
  for (const std::string& path : paths) {
    runs.push_back(
        read_run(path, format.needs_records ? WithRecords::kIfStored : WithRecords::kNo));
    if (format.needs_records) runs.back().findings = read_findings(runs.back().name);
  }
  if (!tasks.empty()) keep_tasks(runs, tasks);
  check_metric_names(runs, options.metrics);
  warn_of_differences(runs);
  return format.write(runs, options);
}

}  // namespace kvstress
