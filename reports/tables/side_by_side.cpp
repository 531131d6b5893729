// Tables that set tasks, or runs, beside each other.
#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "common/text.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// As many as fit a terminal, or a page of a paper.
constexpr size_t kMethodsAcross = 4;
constexpr size_t kSourcesAcross = 3;

// One side of the table lists views, and the other methods: cells without their task and length.
struct Source {
  TableEntry label;
  View view;
};

std::vector<const Cell*> cells_of(std::span<const Source> sources) {
  std::vector<const Cell*> cells;
  for (const Source& source : sources) {
    cells.insert(cells.end(), source.view.cells.begin(), source.view.cells.end());
  }
  return cells;
}

// What one table can hold: the cells that state their memory by one measure.
struct Measured {
  MemoryMeasure measure;
  std::vector<Source> sources;
};

std::vector<Measured> by_measure(std::span<const Source> sources) {
  std::vector<Measured> all;
  for (const MemoryMeasure measure : measures_of(cells_of(sources))) {
    all.push_back({measure});
    for (const Source& source : sources) {
      View view = with_measure(source.view, measure);
      if (!view.cells.empty()) all.back().sources.push_back({source.label, std::move(view)});
    }
  }
  return all;
}

const Cell* find_cell(const View& view, const CellKey& method) {
  const auto found = std::find_if(view.cells.begin(), view.cells.end(), [&](const Cell* cell) {
    return method_of(cell->key) == method && view.score(*cell) != nullptr;
  });
  return found == view.cells.end() ? nullptr : *found;
}

TableEntry score_entry(const View& view, const Cell* cell, MemoryMeasure measure,
                       Footnotes& footnotes) {
  if (cell == nullptr) return {"-"};
  const Interval& score = view.score(*cell)->score;
  std::string text = show_number(score.value, view.metric->kind);
  if (const std::optional<ShownMemory> memory = memory_of(view, *cell, measure)) {
    text += fmt::format(" ({})",
                        memory->ratio ? show_ratio(*memory->ratio) : format_bytes(memory->bytes));
  }
  return {text, show_interval(score, view.metric->kind), footnotes.marks(*cell), false, cell->key};
}

enum class Across { kMethods, kSources };

Table grid(std::string_view title, std::span<const Source> sources,
           std::span<const CellKey> methods, MemoryMeasure measure, Across across) {
  std::vector<TableEntry> method_labels;
  for (const CellKey& method : methods) {
    method_labels.push_back({show_method(method), show_regime(method)});
  }
  std::vector<TableEntry> source_labels;
  std::vector<const Cell*> cells;
  for (const Source& source : sources) {
    source_labels.push_back(source.label);
    for (const CellKey& method : methods) {
      if (const Cell* cell = find_cell(source.view, method)) cells.push_back(cell);
    }
  }
  const bool methods_across = across == Across::kMethods;
  const std::vector<TableEntry>& heads = methods_across ? method_labels : source_labels;
  const std::vector<TableEntry>& stubs = methods_across ? source_labels : method_labels;

  const std::string types = reference_types(cells_of(sources));
  Table table{.title = fmt::format("{}, with {} memory in brackets{}", title, to_string(measure),
                                   types.empty() ? "" : " (full is " + types + ")")};
  table.legend = {kMemoryLegend};
  table.columns.push_back({{methods_across ? "task" : "policy"}, ColumnLayout::kStacked});
  for (const TableEntry& head : heads) table.columns.push_back({head, ColumnLayout::kStacked});
  Footnotes footnotes(cells);
  for (size_t row = 0; row < stubs.size(); ++row) {
    table.rows.push_back({.entries = {stubs[row]}});
    for (size_t column = 0; column < heads.size(); ++column) {
      const View& view = sources[methods_across ? row : column].view;
      const Cell* cell = find_cell(view, methods[methods_across ? column : row]);
      table.rows.back().entries.push_back(score_entry(view, cell, measure, footnotes));
    }
  }
  table.notes = footnotes.notes();
  return table;
}

// Every block starts with the first item, which is what the others are read against.
template <typename Item>
std::vector<std::vector<Item>> in_blocks(const std::vector<Item>& items, size_t most) {
  std::vector<std::vector<Item>> blocks = {{items[0]}};
  for (size_t i = 1; i < items.size(); ++i) {
    if (blocks.back().size() == most) blocks.push_back({items[0]});
    blocks.back().push_back(items[i]);
  }
  return blocks;
}

void add_sources_across(std::vector<Table>& tables, std::string_view title, const Measured& part) {
  for (const std::vector<Source>& block : in_blocks(part.sources, kSourcesAcross)) {
    tables.push_back(
        grid(title, block, methods_of(cells_of(block)), part.measure, Across::kSources));
  }
}

}  // namespace

std::vector<Table> tasks_side_by_side(std::span<const View> views) {
  std::vector<Source> sources;
  for (const bool probes : {true, false}) {
    const Cell* last = nullptr;
    for (const View& view : views) {
      if (view.task->is_probe != probes || view.cells[0] == last) continue;  // One metric a task.
      last = view.cells[0];
      const std::string metric = view.metric->name + (view.metric->is_bounded() ? " (%)" : "");
      sources.push_back(
          {{show_task(*view.task, view.length), metric + ", " + show_counts(view.counts())}, view});
    }
  }
  if (sources.size() < 2) return {};
  std::vector<Table> tables;
  for (const Measured& part : by_measure(sources)) {
    const std::vector<CellKey> methods = methods_of(cells_of(part.sources));
    if (part.sources.size() < methods.size() && methods.size() > kMethodsAcross) {
      add_sources_across(tables, "All tasks", part);
      continue;
    }
    for (const std::vector<CellKey>& block : in_blocks(methods, kMethodsAcross)) {
      tables.push_back(grid("All tasks", part.sources, block, part.measure, Across::kMethods));
    }
  }
  return tables;
}

std::vector<Table> runs_side_by_side(std::span<const StoredRun> runs,
                                     const ReportOptions& options) {
  const std::vector<std::string> labels = run_labels(runs);
  std::vector<Source> all;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const View& view : views_of(runs[i].report, options)) {
      std::string detail = show_counts(view.counts());
      if (view.task->fewshot > 0) detail += fmt::format(", {}-shot", view.task->fewshot);
      all.push_back({{labels[i], detail}, view});
    }
  }
  const auto subject_of = [](const Source& of) {
    return std::tie(of.view.length, of.view.task->name, *of.view.metric);
  };
  std::vector<Table> tables;
  for (const std::vector<Source>& sources : group_by(all, subject_of)) {
    if (sources.size() < 2) continue;
    const View& first = sources[0].view;
    // Shots and the split may differ between the runs, so the title names neither.
    const std::string title = show_task({.name = first.task->shown_name()}, first.length) + ": " +
                              show_metric(*first.metric);
    for (const Measured& part : by_measure(sources)) add_sources_across(tables, title, part);
  }
  return tables;
}

}  // namespace kvstress
