// One function, and one file, a format. formats.cpp lists them.
#pragma once

#include "reports/formats.h"

namespace kvstress {

std::string write_terminal(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_markdown(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_csv(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_latex(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_svg(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_lm_eval(std::span<const StoredRun> runs, const ReportOptions& options);

}  // namespace kvstress
