// The parts of a self-contained page, for runs and for findings.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "reports/findings/finding.h"

namespace kvstress {

struct PagePart {
  std::string_view id;
  std::string_view label;  // Of its link at the top.
  std::string html;        // A part with none is left out.
};

std::string paragraph_html(std::string_view style, std::string_view text);
std::string section_html(const TableSection& section);
std::string figures_html(std::span<const Figure> figures);
std::string finding_html(const FindingPage& page);
std::string html_page(std::string_view title, std::span<const PagePart> parts);

}  // namespace kvstress
