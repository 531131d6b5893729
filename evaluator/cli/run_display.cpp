#include "evaluator/cli/run_display.h"

#include <fmt/core.h>

#include <utility>

#include "common/text.h"
#include "evaluator/cli/program.h"
#include "evaluator/cli/terminal.h"

namespace kvstress {
namespace {

constexpr size_t kMaxRows = 9;

// One for each policy and regime: "h2o streaming: 50% 0.85, 20% 0.10".
std::vector<std::string> score_rows(const std::vector<RunningScore>& scores) {
  std::vector<std::string> rows;
  const CellKey* previous = nullptr;
  for (const auto& [cell, value] : scores) {
    if (previous != nullptr && previous->policy == cell.policy && previous->regime == cell.regime) {
      rows.back() += ',';
    } else {
      rows.push_back(cell.policy + (cell.regime ? " " + to_string(*cell.regime) : "") + ":");
    }
    rows.back() += fmt::format("{} {:.2f}", cell.budget ? " " + *cell.budget : "", value);
    previous = &cell;
  }
  if (rows.size() > kMaxRows) {
    rows[kMaxRows - 1] = fmt::format("and {} more", rows.size() - kMaxRows + 1);
    rows.resize(kMaxRows);
  }
  return rows;
}

std::string size(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

std::string cell_line(const CellKey& cell) {
  return cell.budget ? fmt::format("{} {} {}", cell.policy, *cell.budget, to_string(*cell.regime))
                     : cell.policy;
}

}  // namespace

RunObserver RunDisplay::observer() {
  if (!is_the_program()) return {print_notice, [](const RunProgress&) { check_interruption(); }};
  const auto on_progress = [this](const RunProgress& progress) {
    if (!std::exchange(is_working_, true)) defer_stop_signals();
    throw_if_told_to_stop();
    show(progress);
  };
  return {[this](std::string_view text) { message(text); }, on_progress};
}

void RunDisplay::show(const RunProgress& progress) {
  std::string detail = fmt::format("{}/{} samples", progress.samples_done, progress.samples);
  if (progress.seconds_left && *progress.seconds_left >= 1) {
    detail += fmt::format(", {} left", format_duration(*progress.seconds_left));
  }
  const std::vector<std::string> rows = score_rows(progress.scores);
  if (!rich_ && !rows.empty()) detail += "; " + join(rows, "; ");
  line_.update(progress.set, progress.fraction, detail);
  if (!rich_) return;

  std::string block;
  for (const std::string& row : rows) block += "\n  " + row + "\033[K";
  if (block == rows_on_screen_) return;
  rows_on_screen_ = block;
  // The rows are drawn with wrapping off, so that their number takes the cursor back to the bar.
  const std::string drawing =
      fmt::format("\033[?7l{}\n\033[J\033[?7h\033[{}A", block, rows.size() + 1);
  std::fputs(drawing.c_str(), stderr);
}

void RunDisplay::message(std::string_view text) {
  clear();
  line_.message(shown_message(text));
}

void RunDisplay::clear() {
  line_.clear();
  if (!rows_on_screen_.empty()) std::fputs("\r\033[J", stderr);
  rows_on_screen_.clear();
}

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
