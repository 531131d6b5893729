// A hunt: a sentence for each weakness, the ingredients that matter, and a prompt that shows it.
#include <fmt/core.h>

#include "common/text.h"
#include "records/findings/hunt.h"
#include "reports/findings/explanation/page.h"
#include "reports/findings/finding.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

std::string weakness_sentence(const Weakness& weakness) {
  std::vector<std::string> causes;
  for (const HuntedIngredient& one : weakness.ingredients) {
    if (one.is_cause) causes.push_back(one.phrase);
  }
  return fmt::format(
      "{} loses the needle {}. On {} fresh samples of {} tokens it returns {:.0f}%, and full "
      "{:.0f}%.",
      show_cell(weakness.cell) + (weakness.cell.regime ? "," : ""),
      !causes.empty() ? "when " + join(causes, " and ")
      : weakness.ingredients.empty()
          ? "even in the plainest probe: three common words, anywhere in prose"
          : "in " + weakness.cell.task + ", of which no one part is shown to be the cause",
      weakness.n, weakness.cell.length.value_or(0), 100 * weakness.own, 100 * weakness.full);
}

std::string tried_sentence(const HuntedCell& hunted, const HuntFinding& finding) {
  const bool has_any = std::ranges::any_of(finding.weaknesses, [&](const Weakness& weakness) {
    return weakness.is_confirmed && method_of(weakness.cell) == method_of(hunted.cell);
  });
  return fmt::format(
      "{} {} families of probes were tried {}, in {} samples of up to {} tokens, and full passed "
      "{} of them.{}",
      has_any ? "In all," : "No weakness was confirmed.", hunted.families,
      "against " + show_cell(hunted.cell), hunted.samples, hunted.cell.length.value_or(0),
      hunted.passed_by_full, has_any ? "" : " That does not show that it is safe.");
}

Table confirmation_table(const std::vector<Weakness>& weaknesses) {
  Table table = table_with_columns("On fresh samples: exact_match (%)", {"task"},
                                   {"length", "n", "full", "cell", "gap", "confirmed"});
  table.columns[5].head.detail = "[95% CI]";
  for (const Weakness& one : weaknesses) {
    table.add_row(show_cell(one.cell), {{one.cell.task},
                                        {std::to_string(one.cell.length.value_or(0))},
                                        {std::to_string(one.n)},
                                        {show_share(one.full)},
                                        {show_share(one.own)},
                                        {show_number(one.gap.value, MetricKind::kBoundedMean),
                                         show_interval(one.gap, MetricKind::kBoundedMean)},
                                        {one.is_confirmed ? "yes" : "no"}});
  }
  return table;
}

Table ingredient_table(const Weakness& weakness, int number) {
  Table table = table_with_columns(fmt::format("Weakness {}: without each ingredient (%)", number),
                                   {"ingredient", "in its place"}, {"n", "full", "cell"});
  table.columns.push_back({{"notes"}});
  for (const HuntedIngredient& one : weakness.ingredients) {
    const std::string note = !one.is_cause ? (one.full > 0.5 ? "not shown to be a cause"
                                              : one.n == 0   ? "not tested"
                                                             : "full needs it")
                             : one.alike.empty()
                                 ? ""
                                 : "seems to fail with " + join(one.alike, ", ") + " too";
    table.add_row("", {{one.key + "=" + one.value},
                       {one.plain},
                       {std::to_string(one.n)},
                       {one.n > 0 ? show_share(one.full) : "-"},
                       {one.n > 0 ? show_share(one.own) : "-"},
                       {note}});
  }
  drop_empty_columns(table);
  return table;
}

Table example_table(const Weakness& weakness, int number) {
  const FailingPrompt& example = *weakness.example;
  Table table = table_with_columns(fmt::format("Weakness {}: sample {}", number, example.sample),
                                   {"", "text"}, {});
  table.add_row("", {{"answer"}, {example.answer}});
  table.add_row("", {{"full"}, {example.full}});
  table.add_row("", {{"cell"}, {example.own}});
  table.notes.push_back({"prompt", example.prompt});
  if (weakness.explanation)
    table.notes.push_back({"explain", explained_verdict(*weakness.explanation)});
  return table;
}

}  // namespace

FindingPage draw_page(const HuntFinding& finding) {
  FindingPage page;
  TableSection& section = page.section;
  section.title = "A hunt on " + finding.model;
  section.settings = show_settings(finding.settings);
  for (const auto& [cell, reason] : finding.not_applicable)
    section.warnings.push_back(fmt::format("{} was not hunted: {}", show_cell(cell), reason));
  for (const HuntedCell& hunted : finding.cells) {
    if (hunted.passed_by_full > 0 && 2 * hunted.idle_samples <= hunted.samples) continue;
    section.warnings.push_back(fmt::format(
        "{} was hardly tested: {}", show_cell(hunted.cell),
        hunted.passed_by_full == 0 ? "full passed no family"
                                   : fmt::format("nothing was compressed in {} of {} samples",
                                                 hunted.idle_samples, hunted.samples)));
  }
  if (!finding.weaknesses.empty()) section.tables.push_back(confirmation_table(finding.weaknesses));
  int number = 0;
  for (const Weakness& weakness : finding.weaknesses) {
    if (!weakness.is_confirmed) continue;
    section.paragraphs.push_back(
        fmt::format("Weakness {}: {}", ++number, weakness_sentence(weakness)));
    if (!weakness.ingredients.empty()) section.tables.push_back(ingredient_table(weakness, number));
    if (weakness.example) section.tables.push_back(example_table(weakness, number));
    if (weakness.explanation) page.figures.push_back(draw_explained_story(*weakness.explanation));
  }
  for (const HuntedCell& hunted : finding.cells)
    section.paragraphs.push_back(tried_sentence(hunted, finding));
  if (!finding.weaknesses.empty()) {
    page.legend =
        "The intervals allow for the number of families that were measured again, so a hunt "
        "confirms a false weakness at most 2.5% of the time. The few samples without an ingredient "
        "are only a guide.";
  }
  return page;
}

}  // namespace kvstress
