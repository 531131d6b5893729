#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "common/unicode.h"
#include "evaluator/gate/gate.h"
#include "reports/escape.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kMostNamedSamples = 12;

std::string headline(const GateResult& result) {
  constexpr std::array kWords = {"FAIL", "UNDECIDED", "PASS"};
  constexpr std::array kCounted = {"failed", "undecided", "passed", "uninformative", "skipped"};
  std::vector<std::string> counts;
  for (size_t i = 0; i < kCounted.size(); ++i) {
    const int count = result.count(static_cast<Verdict>(i));
    if (count > 0) counts.push_back(fmt::format("{} {}", count, kCounted[i]));
  }
  return fmt::format("{}: {} against {} ({})", kWords.at(static_cast<size_t>(result.verdict)),
                     result.run, result.baseline.value_or("full"),
                     counts.empty() ? "nothing checked" : join(counts, ", "));
}

std::string sample_list(const std::vector<int>& samples) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(samples.size(), kMostNamedSamples); ++i) {
    names.push_back(std::to_string(samples[i]));
  }
  const size_t more = samples.size() - names.size();
  return join(names, ", ") + (more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string flipped(const Check& check) {
  if (!check.worst.empty()) return "worst samples: " + sample_list(check.lost);
  std::vector<std::string> parts;
  if (!check.lost.empty()) parts.push_back("lost on sample " + sample_list(check.lost));
  if (!check.gained.empty()) parts.push_back("gained on sample " + sample_list(check.gained));
  return join(parts, "; ");
}

// Of a pass, only the very worst.
std::span<const WorstSample> worst_shown(const Check& check) {
  const size_t most = check.verdict == Verdict::kPass ? 1 : check.worst.size();
  return std::span(check.worst).first(std::min(most, check.worst.size()));
}

std::string describe_worst(const WorstSample& worst) {
  std::string text =
      fmt::format("{} is worse by {:.3g}", show_sample(worst.sample, worst.item), worst.drop);
  if (!worst.parting) return text;
  return fmt::format("{}, and the replies part at token {}", text, worst.parting->token + 1);
}

// Each reply's last shared words, a bar, and its own.
std::array<std::string, 2> both_replies(const Parting& parting) {
  return {parting.before + " | " + parting.full, parting.before + " | " + parting.own};
}

std::string worst_text(const Check& check, const std::string& indent) {
  std::string text;
  for (const WorstSample& worst : worst_shown(check)) {
    text += terminal_paragraph(indent, describe_worst(worst));
    if (!worst.parting) continue;
    const auto [full, own] = both_replies(*worst.parting);
    text += terminal_paragraph(indent + "  full: ", full);
    text += terminal_paragraph(indent + "  cell: ", own);
  }
  return text;
}

// Forges make no mentions or links to issues of what stands in code.
std::string comment_code(std::string_view text) {
  constexpr size_t kMostBytes = 300;
  const size_t end = text.size() > kMostBytes ? floor_character(text, kMostBytes) : text.size();
  return fmt::format("<code>{}{}</code>", escape_markdown(text.substr(0, end)),
                     end < text.size() ? "..." : "");
}

// A list's items while they fit in `bytes`, and then how many are missing.
std::string comment_list(const std::vector<std::string>& items, size_t bytes) {
  std::string text;
  size_t shown = 0;
  while (shown < items.size() && text.size() + items[shown].size() < bytes)
    text += "- " + items[shown++] + "\n";
  if (shown < items.size())
    text +=
        fmt::format("- and {} more, which the gate's other formats list\n", items.size() - shown);
  return text + "\n";
}

std::string comment_item(const Check& check) {
  std::string text = comment_code(check.cell.name()) + ": " + escape_markdown(check.reason) + ".";
  if (const std::string samples = flipped(check); !samples.empty() && check.worst.empty())
    text += "<br>" + capitalised(samples) + ".";
  for (const WorstSample& worst : worst_shown(check)) {
    text += "\n  - " + capitalised(describe_worst(worst));
    if (!worst.parting) continue;
    const auto [full, own] = both_replies(*worst.parting);
    text += fmt::format("<br>full: {}<br>cell: {}", comment_code(full), comment_code(own));
  }
  return text;
}

// What the verdict means for the one who reads it on a pull request.
std::string comment_lead(const GateResult& result) {
  const std::string against =
      result.baseline ? "the baseline " + comment_code(*result.baseline) : "the full cache";
  const std::string subject = comment_code(result.run) + ", against " + against;
  const int judged = result.count(Verdict::kFail) + result.count(Verdict::kUndecided) +
                     result.count(Verdict::kPass);
  const auto share = [&](Verdict verdict) {
    return fmt::format("{} of {} check{}", result.count(verdict), judged, judged == 1 ? "" : "s");
  };
  if (result.verdict == Verdict::kFail)
    return fmt::format("**{} failed** for {}.", share(Verdict::kFail), subject);
  if (result.verdict == Verdict::kPass) {
    const bool has_gain = std::ranges::any_of(result.checks, &Check::outgrew_baseline);
    return fmt::format("**{} passed** for {}.{}", share(Verdict::kPass), subject,
                       has_gain ? " **Refresh the baseline:** a cell has gained more than the "
                                  "limit, and a later change could lose that unseen."
                                : "");
  }
  if (!result.lacks_only_samples()) {
    return fmt::format(
        "**No check failed, but a pass is not shown** for {}. More samples alone "
        "will not settle it.",
        subject);
  }
  return fmt::format(
      "**Too few samples to decide {}** for {}. Take more{}: the same samples would "
      "give the same verdict.",
      share(Verdict::kUndecided), subject, result.baseline ? ", in the baseline first" : "");
}

// The run's, then each of the cells' once.
std::vector<std::string> warnings_of(const GateResult& result) {
  std::map<std::string, std::map<CellKey, std::string>> messages;  // By text, then by cell.
  for (const Check& check : result.checks) {
    for (const CellWarning& warning : check.warnings) {
      messages[warning.text][check.cell] = warning.message(check.cell_samples);
    }
  }
  std::vector<std::string> all = result.warnings;
  for (const auto& [text, cells] : messages) {
    all.push_back(cells.size() == 1 ? cells.begin()->first.name() + ": " + cells.begin()->second
                                    : fmt::format("in {} cells, {}", cells.size(), text));
  }
  return all;
}

// An undecided check is an error and not a skip, which CI systems show as success.
std::string test_case(std::string_view group, std::string_view name, Verdict verdict,
                      std::string_view message, const std::vector<std::string>& details) {
  constexpr std::array kElements = {"failure", "error", "", "skipped", "skipped"};
  std::string xml = fmt::format("    <testcase classname=\"{}\" name=\"{}\">\n", escape_xml(group),
                                escape_xml(name));
  std::string lines = escape_xml(message);
  for (const std::string& detail : details) lines += "\n" + escape_xml(detail);
  if (verdict == Verdict::kPass) {
    xml += "      <system-out>" + lines + "</system-out>\n";
  } else {
    xml += fmt::format("      <{0} message=\"{1}: {2}\">{3}</{0}>\n",
                       kElements.at(static_cast<size_t>(verdict)), to_string(verdict),
                       escape_xml(message), lines);
  }
  return xml + "    </testcase>\n";
}

Json check_to_json(const Check& check) {
  Json json = to_json(check.cell);
  json["verdict"] = to_string(check.verdict);
  json["reason"] = check.reason;
  json["check"] = check.limit_name.empty() ? Json() : Json(check.limit_name);
  json["limit"] = check.limit_name.empty() ? Json() : Json(check.limit);
  json["metric"] = check.metric.empty() ? Json() : Json(check.metric);
  json["n"] = check.n;
  json["measured"] = to_json(check.measured);
  json["lost"] = check.lost;
  json["gained"] = check.gained;
  json["worst"] = to_json(check.worst);
  json["samples_to_decide"] = to_json(check.samples_to_decide);
  json["outgrew_baseline"] = check.outgrew_baseline;
  json["warnings"] = check.warning_messages();
  return json;
}

}  // namespace

std::string gate_text(const GateResult& result) {
  const std::string indent(to_string(Verdict::kUninformative).size() + 2, ' ');
  std::string text;
  for (const Check& check : result.checks) {
    std::string label = indent;
    label.replace(0, to_string(check.verdict).size(), to_string(check.verdict));
    text += terminal_paragraph(label, check.cell.name()) + terminal_paragraph(indent, check.reason);
    if (!flipped(check).empty() && check.worst.empty())
      text += terminal_paragraph(indent, flipped(check));
    text += worst_text(check, indent);
  }
  for (const std::string& warning : warnings_of(result)) {
    text += terminal_paragraph("Warning: ", warning);
  }
  if (!text.empty()) text += "\n";
  for (const std::string& obstacle : result.obstacles) {
    text += terminal_paragraph("Cannot pass: ", obstacle);
  }
  return text + terminal_paragraph("", headline(result));
}

// A comment on a pull request: what needs attention is open, and the rest is folded. GitHub takes
// 65,536 characters, which the lists' shares stay below.
std::string gate_markdown(const GateResult& result) {
  constexpr size_t kOpenBytes = 12'000;
  constexpr size_t kFoldedBytes = 5'000;
  constexpr std::array kHeadings = {"Failed", "Undecided", "Passed", "Uninformative", "Skipped"};
  std::string text = fmt::format("### kvstress gate {}\n\n{}\n\n",
                                 to_upper(to_string(result.verdict)), comment_lead(result));
  const auto add = [&](std::string_view heading, const std::vector<std::string>& items,
                       bool is_open) {
    if (items.empty()) return;
    text += is_open ? fmt::format("**{}**\n\n{}", heading, comment_list(items, kOpenBytes))
                    : fmt::format("<details><summary>{} ({})</summary>\n\n{}</details>\n\n",
                                  heading, items.size(), comment_list(items, kFoldedBytes));
  };
  add("Cannot pass", list_of(result.obstacles, escape_markdown), true);
  for (size_t i = 0; i < kHeadings.size(); ++i) {
    const auto verdict = static_cast<Verdict>(i);
    std::vector<std::string> items;
    for (const Check& check : result.checks) {
      if (check.verdict == verdict) items.push_back(comment_item(check));
    }
    add(kHeadings[i], items, verdict < Verdict::kPass);
  }
  add("Warnings", list_of(warnings_of(result), escape_markdown), false);
  return text;
}

std::string gate_junit(const GateResult& result) {
  std::string cases;
  for (const std::string& obstacle : result.obstacles) {
    cases += test_case("kvstress", obstacle, Verdict::kUndecided, obstacle, {});
  }
  for (const Check& check : result.checks) {
    std::vector<std::string> details = check.warning_messages();
    if (!flipped(check).empty()) details.insert(details.begin(), flipped(check));
    const std::string limit = check.limit_name.empty() ? "" : ": " + check.limit_name;
    cases += test_case("kvstress." + check.cell.task, check.cell.name() + limit, check.verdict,
                       check.reason, details);
  }
  const std::string counts = fmt::format(
      R"(tests="{}" failures="{}" errors="{}")", result.checks.size() + result.obstacles.size(),
      result.count(Verdict::kFail), result.count(Verdict::kUndecided) + result.obstacles.size());
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n"
      "  <testsuite name=\"kvstress gate\" {0} skipped=\"{1}\">\n{2}  "
      "</testsuite>\n</testsuites>\n",
      counts, result.count(Verdict::kUninformative) + result.count(Verdict::kSkipped), cases);
}

std::string gate_json(const GateResult& result) {
  Json json;
  json["schema_version"] = 1;  // Of this document, and not of a run's files.
  json["verdict"] = to_string(result.verdict);
  json["lacks_only_samples"] = result.lacks_only_samples();
  json["run"] = result.run;
  json["baseline"] = to_json(result.baseline);
  json["obstacles"] = result.obstacles;
  json["warnings"] = result.warnings;
  json["checks"] = Json::array();
  for (const Check& check : result.checks) json["checks"].push_back(check_to_json(check));
  return dump_json(json, 2) + "\n";
}

}  // namespace kvstress
