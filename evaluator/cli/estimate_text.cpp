#include "evaluator/cli/estimate_text.h"

#include <fmt/core.h>

#include "common/progress.h"
#include "common/text.h"
#include "evaluator/cli/help.h"

namespace kvstress {
namespace {

std::string size(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

std::string cell_line(const CellKey& cell) {
  return cell.budget ? fmt::format("{} {} {}", cell.policy, *cell.budget, to_string(*cell.regime))
                     : cell.policy;
}

}  // namespace

std::string estimate_text(const RunEstimate& estimate) {
  std::vector<std::string> settings;
  settings.reserve(estimate.settings.size());
  for (const auto& [name, value] : estimate.settings) {
    settings.push_back(fmt::format("{}: {}", name, value));
  }
  std::string text = estimate.model_name + "\n" + labelled_paragraph("", join(settings, "; "), 0);

  SetEstimate total;
  size_t cells = 0;
  for (const SetEstimate& part : estimate.sets) {
    text += fmt::format("\n{}: {} of {} samples to run, about {} tokens and {}\n", part.set.name(),
                        part.samples, part.set.samples, part.tokens,
                        estimate.uses_servers ? fmt::format("{} requests", part.requests)
                                              : format_duration(part.seconds));
    for (const CellKey& cell : part.set.cells) text += "  " + cell_line(cell) + "\n";
    for (const auto& [cell, reason] : estimate.not_applicable) {
      if (cell.task != part.set.task || cell.length != part.set.length) continue;
      text += labelled_paragraph("", cell_line(cell) + ": not applicable: " + reason, 2);
    }
    cells += part.set.cells.size();
    total.tokens += part.tokens;
    total.seconds += part.seconds;
    total.memory_bytes = std::max(total.memory_bytes, part.memory_bytes);
    total.least_memory_bytes = std::max(total.least_memory_bytes, part.least_memory_bytes);
  }
  text += fmt::format("\nCells:  {}\nTokens: about {}, over all cells\n", cells, total.tokens);
  if (estimate.uses_servers) return text + "No endpoint was asked, so none is known to answer.\n";
  text += fmt::format("Time:   about {}, if every reply reaches its cap\n",
                      format_duration(total.seconds));
  text += fmt::format("Memory: about {} with a sample's cells at once, at least {} (weights: {})\n",
                      size(total.memory_bytes), size(total.least_memory_bytes),
                      size(estimate.weight_bytes));
  const int64_t limit = estimate.memory_limit_bytes;
  return text + fmt::format("Limit:  {}{}\n", size(limit),
                            limit < total.least_memory_bytes ? ", which is too little"
                            : limit < total.memory_bytes     ? ", so batches will be split"
                                                             : "");
}

}  // namespace kvstress
