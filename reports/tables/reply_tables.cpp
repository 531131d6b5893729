// What became of the replies, whatever they scored: how they differ from those of `full`, how much
// of their needles the cache held, and the failures sorted by that.
#include <fmt/core.h>

#include <utility>

#include <cmath>

#include "common/text.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry percent(double share) { return {show_number(share, MetricKind::kBoundedMean)}; }

TableEntry length_entry(const GenerationChange& change) {
  TableEntry entry{show_ratio(change.length_ratio)};
  if (change.length_ratio_low && change.length_ratio_high) {
    entry.detail =
        fmt::format("[{:.2f}, {:.2f}]", *change.length_ratio_low, *change.length_ratio_high);
  }
  return entry;
}

std::vector<TableEntry> generation_entries(const Cell& cell, Footnotes& footnotes) {
  const CellGeneration& generation = *cell.generation;
  const std::optional<GenerationChange>& change = generation.vs_full;
  const bool diverged = change && change->median_first_divergence;
  return {{show_method(cell.key)},
          {std::to_string(change ? change->n : cell.n)},
          {fmt::format("{:.1f}", generation.mean_tokens)},
          change ? length_entry(*change) : TableEntry{},
          percent(generation.hit_cap_share),
          percent(generation.loop_share),
          change ? percent(change->diverged_share) : TableEntry{},
          {diverged ? fmt::format("{}", *change->median_first_divergence) : ""},
          {.marks = footnotes.marks(cell)}};
}

Table generation_table(const Report& report, std::span<const Cell* const> cells) {
  const CellKey& key = cells[0]->key;
  Table table = table_with_columns(
      show_task(report.task(key.task), key.length) + ": how generation changed", {"policy"},
      {"n", "tokens", "vs full", "at cap %", "loops %", "differ %", "from token"});
  table.columns[3].head.detail = "[95% CI]";
  table.columns.push_back({{"notes"}});
  Footnotes footnotes(cells);
  for (const Cell* cell : cells)
    table.add_row(show_group(*cell), generation_entries(*cell, footnotes));
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
}

TableEntry ratio_entry(const std::optional<Interval>& ratio) {
  if (!ratio) return {};
  return {show_ratio(ratio->value), std::isfinite(ratio->high)
                                        ? fmt::format("[{:.2f}, {:.2f}]", ratio->low, ratio->high)
                                        : ""};
}

std::vector<TableEntry> long_reply_entries(const Cell& cell) {
  const CellLongReplies& replies = *cell.long_replies;
  const auto tokens = [](std::optional<double> mean) {
    return TableEntry{mean ? fmt::format("{:.0f}", *mean) : ""};
  };
  const std::optional<CellGeneration>& generation = cell.generation;
  // Where there are thoughts, they are nearly all of the reply.
  const bool shows_reply = generation && !replies.mean_thought_tokens;
  return {{show_method(cell.key)},
          tokens(replies.mean_thought_tokens),
          ratio_entry(replies.thoughts_vs_full),
          tokens(shows_reply ? std::optional(generation->mean_tokens) : std::nullopt),
          shows_reply && generation->vs_full ? length_entry(*generation->vs_full) : TableEntry{},
          percent(replies.unfinished_share),
          replies.wrong_share ? percent(*replies.wrong_share) : TableEntry{},
          {replies.byte_steps ? format_bytes(*replies.byte_steps) : ""},
          ratio_entry(replies.byte_steps_vs_full)};
}

Table long_reply_table(const Report& report, std::span<const Cell* const> cells) {
  const CellKey& key = cells[0]->key;
  Table table = table_with_columns(show_task(report.task(key.task), key.length) +
                                       ": how long the replies ran, and how they ended",
                                   {"policy"},
                                   {"thought tokens", "vs full", "tokens", "vs full",
                                    "unfinished %", "wrong %", "bytes x steps", "vs full"});
  table.columns.push_back({{"notes"}});
  Footnotes footnotes(cells);
  for (const Cell* cell : cells) {
    table.add_row(show_group(*cell), long_reply_entries(*cell))
        .entries.push_back({.marks = footnotes.marks(*cell)});
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
}

TableEntry share_entry(std::optional<double> share) { return {share ? show_share(*share) : "-"}; }

TableRow needle_row(const Cell& cell, const CellSurvival& survival, const CellFailures& failures) {
  TableRow row{.entries = {{show_method(cell.key)},
                           share_entry(survival.mean),
                           share_entry(survival.when_right),
                           share_entry(survival.when_lost),
                           {std::to_string(failures.total()), "of " + std::to_string(cell.n)}}};
  if (survival.n != cell.n) row.entries[1].detail = "n=" + std::to_string(survival.n);
  for (const FailureKind& kind : kFailureKinds) {
    const bool is_shown = kind.count != &CellFailures::unknown || failures.unknown > 0;
    row.entries.push_back({is_shown ? std::to_string(failures.*kind.count) : ""});
  }
  return row;
}

}  // namespace

std::vector<Table> generation_tables(const Report& report) {
  std::vector<Table> tables;
  for (std::vector<const Cell*>& cells : cells_by_set(report)) {
    std::erase_if(cells, [](const Cell* cell) { return !cell->generation; });
    if (!cells.empty()) tables.push_back(generation_table(report, cells));
  }
  return tables;
}

std::vector<Table> long_reply_tables(const Report& report) {
  std::vector<Table> tables;
  for (std::vector<const Cell*>& cells : cells_by_set(report)) {
    std::erase_if(cells, [](const Cell* cell) { return !cell->long_replies; });
    if (!cells.empty()) tables.push_back(long_reply_table(report, cells));
  }
  return tables;
}

std::vector<Table> needle_tables(std::span<const View> views) {
  std::vector<const Cell*> cells;
  const Cell* last = nullptr;
  for (const View& view : views) {
    if (std::exchange(last, view.cells[0]) == view.cells[0]) continue;  // Of another metric.
    for (const Cell* cell : view.cells) {
      if (!cell->is_reference() && cell->survival && cell->failures) cells.push_back(cell);
    }
  }
  if (cells.empty()) return {};
  const Report& report = *views[0].report;
  Footnotes footnotes(cells);
  Table table =
      table_with_columns("Needle survival (%), and the failed samples by what became of the needle",
                         {"policy"}, {"survival", "if right", "if lost", "failed"});
  table.legend = {std::string(kSurvivalRule) +
                      " Its mean is over all samples, those answered right, and those on which "
                      "full scored better.",
                  std::string(kFailureRule)};
  for (const FailureKind& kind : kFailureKinds)
    table.columns.push_back({{std::string(kind.head)}, ColumnLayout::kNumber});
  table.columns.push_back({{"notes"}});
  for (const Cell* cell : cells) {
    const CellKey& key = cell->key;
    TableRow& row =
        table.add_row(with_regime(show_task(report.task(key.task), key.length), key.regime),
                      needle_row(*cell, *cell->survival, *cell->failures).entries);
    row.entries.push_back({.marks = footnotes.marks(*cell)});
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return {table};
}

}  // namespace kvstress
