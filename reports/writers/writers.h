// One function, and one file, a format. formats.cpp lists them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/run.h"
#include "reports/findings/finding.h"
#include "reports/formats.h"
#include "reports/plots/canvas.h"
#include "reports/tables/sections.h"

namespace kvstress {

std::string write_terminal(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_markdown(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_csv(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_latex(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_svg(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_html(std::span<const StoredRun> runs, const ReportOptions& options);
std::string write_lm_eval(std::span<const StoredRun> runs, const ReportOptions& options);

struct PaperFile {
  std::string name;
  std::string content;
};

// table.tex and, if any memory is known, figure.svg, figure-2.svg and so on, and figure.csv.
std::vector<PaperFile> paper_files(std::span<const StoredRun> runs, ReportOptions options);

// Their typesetting, which findings share.
std::string terminal_text(const std::vector<TableSection>& sections);
std::string markdown_text(const std::vector<TableSection>& sections, std::string_view legend);
std::string latex_floats(const std::vector<TableSection>& sections, std::string_view legend);
std::string latex_file(const std::string& floats, bool standalone);
size_t svg_columns(std::span<const Figure> figures);
std::string svg_file(std::span<const Figure> figures, size_t columns);

// The parts of a self-contained page, for runs and for findings.

struct PagePart {
  std::string_view id;
  std::string_view label;  // Of its link at the top.
  std::string html;        // A part with none is left out.
};

std::string finding_html(const FindingPage& page);
std::string html_page(std::string_view title, std::span<const PagePart> parts);

}  // namespace kvstress
