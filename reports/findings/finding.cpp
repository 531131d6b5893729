// The kinds of finding, where they are kept, and their formats, which a report's writers typeset.
#include "reports/findings/finding.h"

#include <algorithm>
#include <array>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/text.h"
#include "records/findings/analysis.h"
#include "records/findings/bench.h"
#include "records/findings/explanation.h"
#include "records/findings/hunt.h"
#include "records/findings/memory.h"
#include "records/findings/search.h"
#include "records/run_files.h"
#include "reports/escape.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

struct FindingKind {
  std::string_view name;  // The document's "kind".
  FindingPage (*draw)(const JsonField& document);
};

template <typename Finding>
constexpr FindingKind kKindOf = {
    Finding::kKind, [](const JsonField& document) { return draw_page(document.as<Finding>()); }};

constexpr std::array kFindingKinds = {kKindOf<Explanation>,   kKindOf<Analysis>,
                                      kKindOf<SearchFinding>, kKindOf<HuntFinding>,
                                      kKindOf<Sizing>,        kKindOf<BenchResult>};

namespace fs = std::filesystem;

constexpr size_t kLongestStem = 80;
constexpr uint64_t kMaxFindingBytes = uint64_t{256} << 20;

bool is_plain(char c) { return is_ascii_lower(c) || is_ascii_digit(c) || c == '-'; }

// In lower case, since some file systems ignore case. The digest keeps such names apart.
std::string file_stem(std::string_view name) {
  std::string stem;
  for (const char c : ascii_lower(name.substr(0, kLongestStem))) {
    if (is_plain(c)) {
      stem += c;
    } else if (!stem.ends_with('-')) {
      stem += '-';
    }
  }
  if (stem == name && !stem.empty()) return stem;
  return stem + (stem.ends_with('-') ? "" : "-") + sha256(name).substr(0, 8);
}

StoredFinding read_finding(const fs::path& file) {
  return {file.string(), read_text_file(file, kMaxFindingBytes)};
}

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

FindingPage draw_finding(const StoredFinding& finding) {
  const JsonField document = JsonField::parse(finding.json, finding.source);
  if (document.is_list() || !document.has("kind")) {
    throw Error("{} is neither a run nor a finding: it has no \"kind\"", finding.source);
  }
  const std::string name = document["kind"].text();
  if (document["schema_version"].count() > kFindingSchemaVersion) {
    document["schema_version"].refuse("is from a later kvstress; upgrade to read it");
  }
  if (const FindingKind* kind = find_named(kFindingKinds, name)) return kind->draw(document);
  document["kind"].refuse("should be one of: " + join(names_in(kFindingKinds), ", "));
}

const FindingPage& ShownFinding::page() const {
  if (!page_) page_ = draw_finding(stored_);
  return *page_;
}

fs::path store_finding(const fs::path& folder, std::string_view name, const ShownFinding& finding) {
  const fs::path place = folder / kFindingsFolder;
  std::error_code error;
  fs::create_directories(place, error);
  if (error) throw Error("cannot make the folder {}: {}", place.string(), error.message());
  const std::string stem = file_stem(name);
  write_file_atomically(place / (stem + ".json"), finding.json());
  write_file_atomically(place / (stem + ".svg"), write_findings({&finding, 1}, "svg"));
  return place / (stem + ".json");
}

std::vector<StoredFinding> read_findings(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    const bool is_finding =
        ascii_lower(path.extension().string()) == ".json" && path.filename() != kReportFile;
    if (!is_finding || !fs::exists(path, ignored)) return {};
    return {read_finding(path)};
  }
  const bool is_the_folder = fs::weakly_canonical(path, ignored).filename() == kFindingsFolder &&
                             !fs::exists(path / kReportFile, ignored);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(is_the_folder ? path : path / kFindingsFolder, ignored)) {
    const fs::path& file = entry.path();
    // macOS leaves "._NAME" beside a file that it copies.
    if (file.extension() == ".json" && !file.filename().string().starts_with('.')) {
      files.push_back(file);
    }
  }
  std::sort(files.begin(), files.end());
  return list_of(files, [](const fs::path& file) { return read_finding(file); });
}

std::vector<std::string> finding_format_names() { return names_in(kFormats); }

std::string write_findings(Findings findings, std::string_view format,
                           const ReportOptions& options) {
  if (const FindingFormat* known = find_named(kFormats, ascii_lower(format)))
    return known->write(findings, options);
  throw Error("a finding has no format \"{}\"; its formats are: {}", format,
              join(finding_format_names(), ", "));
}

}  // namespace kvstress
