// Findings in the formats of a report, through the same typesetting.
#include <array>

#include "common/error.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/findings/finding.h"
#include "reports/html/page.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

using Findings = std::span<const ShownFinding>;

template <typename Typeset>
std::string each_page(Findings findings, const Typeset& typeset) {
  std::string text;
  for (const ShownFinding& finding : findings) {
    text += (text.empty() ? "" : "\n") + typeset(finding.page());
  }
  return text;
}

std::string as_table(Findings findings, const ReportOptions& /*options*/) {
  return each_page(findings, [](const FindingPage& page) {
    return terminal_text({page.section}) +
           (page.legend.empty() ? "" : terminal_paragraph("", page.legend));
  });
}

std::string as_json(Findings findings, const ReportOptions& /*options*/) {
  if (findings.size() == 1) return findings[0].json();
  std::vector<std::string> documents;
  for (const ShownFinding& finding : findings) documents.emplace_back(trim(finding.json()));
  return "[\n" + join(documents, ",\n") + "\n]\n";
}

std::string as_markdown(Findings findings, const ReportOptions& /*options*/) {
  return each_page(
      findings, [](const FindingPage& page) { return markdown_text({page.section}, page.legend); });
}

std::string as_latex(Findings findings, const ReportOptions& options) {
  const auto floats = [](const FindingPage& page) {
    return latex_floats({page.section}, page.legend);
  };
  return latex_file(each_page(findings, floats), options.standalone);
}

std::string as_svg(Findings findings, const ReportOptions& /*options*/) {
  std::vector<Figure> figures;
  for (const ShownFinding& finding : findings) {
    for (const Figure& figure : finding.page().figures) figures.push_back(figure);
  }
  return svg_file(figures, svg_columns(figures));
}

std::string as_html(Findings findings, const ReportOptions& /*options*/) {
  const std::array parts = {PagePart{"findings", "Findings", each_page(findings, finding_html)}};
  return html_page(findings[0].page().section.title, parts);
}

struct FindingFormat {
  std::string_view name;
  std::string (*write)(Findings, const ReportOptions&);
};

constexpr std::array kFormats = {
    FindingFormat{"table", as_table},       FindingFormat{"json", as_json},
    FindingFormat{"markdown", as_markdown}, FindingFormat{"latex", as_latex},
    FindingFormat{"svg", as_svg},           FindingFormat{"html", as_html},
};

}  // namespace

std::vector<std::string> finding_format_names() {
  std::vector<std::string> names;
  names.reserve(kFormats.size());
  for (const FindingFormat& format : kFormats) names.emplace_back(format.name);
  return names;
}

std::string write_findings(Findings findings, std::string_view format,
                           const ReportOptions& options) {
  for (const FindingFormat& known : kFormats) {
    if (known.name == ascii_lower(format)) return known.write(findings, options);
  }
  throw Error("a finding has no format \"{}\"; its formats are: {}", format,
              join(finding_format_names(), ", "));
}

}  // namespace kvstress
