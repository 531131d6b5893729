#include "evaluator/cli/estimate_text.h"

#include <fmt/core.h>

#include "common/progress.h"
#include "common/text.h"
#include "evaluator/cli/terminal.h"

namespace kvstress {
namespace {

std::string size(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

std::string cell_line(const CellKey& cell) {
  return cell.budget ? fmt::format("{} {} {}", cell.policy, *cell.budget, to_string(*cell.regime))
                     : cell.policy;
}

}  // namespace

std::string estimate_text(const RunEstimate& estimate) {
  const Report& report = estimate.report;
  std::vector<std::string> settings;
  settings.reserve(report.settings.size());
  for (const auto& [name, value] : report.settings) {
    settings.push_back(fmt::format("{}: {}", name, value));
  }
  std::string text = report.model_name + "\n" + labelled_paragraph("", join(settings, "; "), 0);

  Cost total;
  size_t cells = 0;
  for (const auto& [set, samples, cost] : estimate.sets) {
    text += fmt::format("\n{}: {} of {} samples to run, about {} tokens and {}\n", set.name(),
                        samples, set.samples, cost.tokens,
                        estimate.speed ? format_duration(estimate.speed->seconds(cost))
                                       : fmt::format("{} requests", cost.requests.value_or(0)));
    for (const CellKey& cell : set.cells) text += "  " + cell_line(cell) + "\n";
    for (const auto& [cell, reason] : report.not_applicable) {
      if (cell.task != set.task || cell.length != set.length) continue;
      text += labelled_paragraph("", cell_line(cell) + ": not applicable: " + reason, 2);
    }
    cells += set.cells.size();
    total += cost;
  }
  text += fmt::format("\nCells:  {}\nTokens: about {}, over all cells\n", cells, total.tokens);
  if (!estimate.speed || !estimate.memory) {
    return text + "No endpoint was asked, so none is known to answer.\n";
  }
  text += fmt::format("Time:   about {}, if every reply reaches its cap\n",
                      format_duration(estimate.speed->seconds(total)));
  const MemoryPlan& memory = *estimate.memory;
  const int64_t fixed = memory.weight_bytes + memory.overhead_bytes;
  text += fmt::format("Memory: about {} with a sample's cells at once, at least {} (weights: {})\n",
                      size(fixed + total.cache_bytes), size(fixed + total.least_cache_bytes),
                      size(memory.weight_bytes));
  const int64_t room = memory.cache_limit_bytes();
  return text + fmt::format("Limit:  {}{}\n", size(memory.limit_bytes),
                            room < total.least_cache_bytes ? ", which is too little"
                            : room < total.cache_bytes     ? ", so batches will be split"
                                                           : "");
}

}  // namespace kvstress
