#include "evaluator/cli/run_display.h"

#include <fmt/core.h>

#include <utility>

#include "common/interruption.h"
#include "common/text.h"
#include "evaluator/cli/live_table.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/terminal.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kMaxRows = 9;
constexpr int kWorkPerSummary = 50;

// For a log, one for each policy and regime: "h2o streaming: 50% 0.85, 20% 0.10".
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
    erase_progress_on_signals(rich_);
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
  if (!rich_ || progress.run == nullptr) {
    for (const std::string& row : score_rows(progress.scores)) detail += "; " + row;
    return line_.update(progress.set, progress.fraction, detail);
  }
  const Manifest& manifest = progress.run->manifest();
  const char* label = manifest.config.until_decided ? "This round" : "Running";
  if (manifest.plan.size() > 1)
    detail =
        fmt::format("table {} of {}, {}", progress.set_in_plan + 1, manifest.plan.size(), detail);
  line_.update(label, progress.fraction, detail, [&](int columns, int rows) {
    return live_table(manifest, progress.set_in_plan, cells_of(*progress.run), columns, rows);
  });
}

const std::vector<Cell>& RunDisplay::cells_of(const Run& run) {
  const auto start = std::chrono::steady_clock::now();
  if (run.index().size() == records_in_cells_ || start < next_summary_) return cells_;
  records_in_cells_ = run.index().size();
  cells_ = run.index().cells();
  next_summary_ = start + (std::chrono::steady_clock::now() - start) * kWorkPerSummary;
  return cells_;
}

void RunDisplay::message(std::string_view text) {
  clear();
  line_.message(shown_message(text));
}

void RunDisplay::clear() {
  line_.clear();
  erase_progress_on_signals(false);
}

std::string estimate_text(const RunEstimate& estimate) {
  const Report& report = estimate.report;
  std::string text =
      report.model_name + "\n" + labelled_paragraph("", show_settings(report.settings), 0);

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
