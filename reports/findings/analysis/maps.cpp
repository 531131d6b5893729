#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/lists.h"
#include "reports/escape.h"
#include "reports/findings/analysis/parts.h"
#include "reports/plots/chart.h"

namespace kvstress {
namespace {

constexpr size_t kMostColumns = 192;
constexpr size_t kTokensNamed = 3;

struct NamedRow {
  std::string place;  // "layer 5" or "layer 5, head 3"
  std::string name;   // "5" or "5.3"
  std::string query;  // The position.
  std::vector<double> weights;
};

NamedRow named_row(const AttentionRow<double>& row) {
  const std::string layer = std::to_string(row.layer);
  NamedRow named{"layer " + layer, layer, std::to_string(row.position), row.attention};
  if (row.head) {
    named.place += fmt::format(", head {}", *row.head);
    named.name += fmt::format(".{}", *row.head);
  }
  return named;
}

std::string show_token(const std::vector<std::string>& tokens, size_t position) {
  constexpr int kMostWidth = 10;
  if (position >= tokens.size()) return std::to_string(position);
  std::string text = printable(tokens[position]);
  if (display_width(text) > kMostWidth) text = wrap_text(text, kMostWidth - 2).at(0) + "..";
  return fmt::format("{} \"{}\"", position, text);
}

Table top_tokens(const AnalysisResult& result, std::span<const NamedRow> rows,
                 const std::string& side) {
  const std::vector<std::string>& tokens = result.maps->tokens;
  Table table = table_with_columns("Attention in the first passage: " + result.label,
                                   {side, "most attended", "second", "third"}, {"above even (%)"});
  std::string query;
  for (const NamedRow& row : rows) {
    const std::vector<double>& weights = row.weights;
    TableRow line{
        row.query == query ? "" : "from position " + show_token(tokens, weights.size() - 1),
        {{row.name}}};
    query = row.query;
    std::vector<size_t> order(weights.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) { return weights[a] > weights[b]; });
    for (size_t rank = 0; rank < kTokensNamed; ++rank) {
      line.entries.push_back({rank >= order.size()
                                  ? ""
                                  : fmt::format("{:4.1f}% at {}", 100 * weights[order[rank]],
                                                show_token(tokens, order[rank]))});
    }
    const auto count = static_cast<double>(weights.size());
    const auto above =
        std::ranges::count_if(weights, [&](double weight) { return weight > 1 / count; });
    line.entries.push_back({show_mean(static_cast<double>(above) / count, MeanStyle::kPercent)});
    table.rows.push_back(std::move(line));
  }
  return table;
}

// The rows whose `shared` member is `value`, each named by its `own`.
Figure draw_map(Caption caption, std::span<const NamedRow> rows, std::string NamedRow::*shared,
                const std::string& value, std::string NamedRow::*own, std::string side) {
  size_t longest = 1;
  for (const NamedRow& row : rows) longest = std::max(longest, row.weights.size());
  const size_t step = (longest + kMostColumns - 1) / kMostColumns;
  // Every map's colours start a little below what even attention would give.
  const std::vector<double> range = {0.5 / static_cast<double>(longest), 1};
  ColourGrid grid{.caption = std::move(caption),
                  .rows = GridSide{std::move(side)},
                  .columns = GridSide{"position attended to"},
                  .scale = logarithmic_axis("attention", range, 10)};
  for (size_t first = 0; first < longest; first += step)
    grid.columns.names.push_back(std::to_string(first));
  for (const NamedRow& row : rows) {
    if (row.*shared != value) continue;
    grid.rows.names.push_back(row.*own);
    std::vector<GridBox>& boxes = grid.boxes.emplace_back(grid.columns.names.size());
    for (size_t position = 0; position < row.weights.size(); ++position) {
      std::optional<double>& most = boxes[position / step].value;
      most = std::max(most.value_or(0), row.weights[position]);
    }
    if (!boxes.back().value) grid.grey_means = "after the query";
  }
  if (step > 1)
    grid.caption.notes.push_back(fmt::format("A column shows the highest of {} positions.", step));
  return draw_grid(grid);
}

}  // namespace

void add_attention_maps(AnalysisParts& parts) {
  for (const AnalysisResult& result : parts.analysis.results) {
    std::vector<NamedRow> rows;
    std::vector<std::string> places;
    std::vector<std::string> queries;
    bool has_heads = false;
    for (const AttentionRow<double>& stored : result.maps->rows) {
      const NamedRow& row = rows.emplace_back(named_row(stored));
      add_new(places, row.place);
      add_new(queries, row.query);
      has_heads |= stored.head.has_value();
    }
    const std::string side = has_heads ? "layer.head" : "layer";
    parts.page.section.tables.push_back(top_tokens(result, rows, side));
    const std::string subtitle =
        fmt::format("{}; text {}; the first passage{}", result.label, parts.analysis.text_name,
                    has_heads ? "" : "; mean of all heads");
    // As few maps as can be.
    const bool by_place = places.size() <= queries.size();
    for (const std::string& value : by_place ? places : queries) {
      parts.page.figures.push_back(
          by_place ? draw_map(parts.caption("Attention in " + value, subtitle), rows,
                              &NamedRow::place, value, &NamedRow::query, "query")
                   : draw_map(parts.caption("Attention from position " + value, subtitle), rows,
                              &NamedRow::query, value, &NamedRow::name, side));
    }
  }
  parts.explain(
      "A layer with no head's number is the mean of its heads. Above even is the share of the "
      "tokens seen that get more than equal attention.");
}

}  // namespace kvstress
