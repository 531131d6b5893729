#include <fmt/core.h>

#include "common/text.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/help.h"
#include "evaluator/tools/catalogue.h"

namespace kvstress {
namespace {

constexpr size_t kIndent = 22;

std::string item_text(const CatalogueItem& item, bool in_full) {
  std::string text = labelled_paragraph("  " + item.name, item.summary, kIndent);
  if (!in_full) return text;
  for (const auto& [name, values] : item.facts) {
    if (!values.empty()) text += labelled_paragraph("", name + ": " + join(values, ", "), kIndent);
  }
  for (const OptionInfo& option : item.options) {
    const std::string fallback =
        option.fallback.empty() ? "" : " (default: " + option.fallback + ")";
    text += labelled_paragraph("    " + option.key + "=", option.help + fallback, kIndent);
  }
  return text;
}

int list(const Arguments& arguments) {
  const bool is_narrowed = !arguments.operands().empty();
  const std::vector<CatalogueSection> sections =
      is_narrowed ? catalogue_of(arguments.operands()[0]) : catalogue();
  if (arguments.has("json")) {
    print_result(catalogue_to_json(sections) + '\n');
    return kExitDone;
  }
  std::string text;
  for (const CatalogueSection& section : sections) {
    text += fmt::format("{}{}:\n", text.empty() ? "" : "\n", section.name);
    for (const CatalogueItem& item : section.items) text += item_text(item, is_narrowed);
  }
  if (!is_narrowed)
    text += "\n`kvstress list NAME` shows the keys of a task, a policy or a section.\n";
  print_result(text);
  return kExitDone;
}

}  // namespace

Command list_command() {
  return {
      .name = "list",
      .summary = "Show the tasks, suites, policies, regimes and SIMD targets",
      .operands = {"[NAME]", 0, 1},
      .flags = {{"json", "", "Print JSON in place of the list, with every key"}},
      .examples = {{"The keys that a policy takes", "kvstress list scissorhands"},
                   {"All tasks with their keys", "kvstress list tasks"}},
      .handler = list,
  };
}

}  // namespace kvstress
