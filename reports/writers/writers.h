// One function, and one file, a format. formats.cpp lists them.
#pragma once

#include "reports/formats.h"
#include "reports/plots/canvas.h"
#include "reports/tables/table.h"

namespace kvstress {

std::string write_terminal(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_markdown(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_csv(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_latex(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_svg(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_lm_eval(std::span<const StoredRun> runs, const ReportOptions& options);

// Their typesetting, which findings share.
std::string markdown_text(const std::vector<TableSection>& sections, std::string_view legend);
std::string latex_floats(const std::vector<TableSection>& sections, std::string_view legend);
std::string latex_file(const std::string& floats, bool standalone);
size_t svg_columns(std::span<const Figure> figures);
std::string svg_file(std::span<const Figure> figures, size_t columns);

}  // namespace kvstress
