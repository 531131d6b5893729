// The sizes of a model's weights and caches, and the batches that fit.
#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "records/findings/memory.h"
#include "reports/findings/finding.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr ColumnLayout kFigure = ColumnLayout::kNumber;
constexpr double kGibibyte = 0x1p30;
constexpr size_t kMostSeries = 12;

// In GiB however large, as papers and GPUs count.
std::string show_bytes(int64_t count) {
  const auto bytes = static_cast<double>(count);
  return bytes >= 1000 * kGibibyte ? fmt::format("{:.0f} GiB", bytes / kGibibyte)
                                   : format_bytes(bytes);
}

std::string variant_name(const std::string& key) {
  if (key == "mha") return "multi-head";
  if (key == "gqa") return "grouped";
  return key == "mqa" ? "multi-query" : key;
}

// "h2o 20% streaming"
std::string method(const SizedCache& cache) {
  std::vector<std::string> words;
  if (cache.policy)
    words.push_back(cache.labels.policy.empty() ? *cache.policy : cache.labels.policy);
  if (cache.budget) words.push_back(show_budget(*cache.budget));
  if (cache.regime) words.push_back(to_string(*cache.regime));
  return join(words, " ");
}

// A row for each cache, under a heading for each length and batch.
template <typename Entries>
void add_rows(Table& table, const Sizing& sizing, const Entries& entries_of) {
  table.columns.insert(table.columns.begin(), {TableColumn{{"policy"}}, TableColumn{{"kv"}}});
  for (const SizedCache& cache : sizing.caches) {
    TableRow& row = table.add_row(fmt::format("{} tokens, batch {}", cache.length, cache.batch),
                                  {{method(cache)}, {cache.kv}});
    for (TableEntry& entry : entries_of(cache)) row.entries.push_back(std::move(entry));
  }
  drop_empty_columns(table);
}

Table own_table(const Sizing& sizing) {
  Table table = table_with_columns(
      "This model, and the largest batch that fits " + show_bytes(sizing.fit_bytes), {},
      {"a sequence", "the batch", "state", "total", "fits"});
  add_rows(table, sizing, [](const SizedCache& cache) {
    return std::vector<TableEntry>{{show_bytes(cache.own.sequence.allocated)},
                                   {show_bytes(cache.own.cache)},
                                   {cache.own.policy == 0 ? "" : show_bytes(cache.own.policy)},
                                   {show_bytes(cache.own.total)},
                                   {std::to_string(cache.own.largest_batch)}};
  });
  return table;
}

Table variant_table(const Sizing& sizing) {
  Table table{.title = "With each kind of attention: the batch's cache, and the largest batch"};
  for (const auto& [key, heads, weight_bytes] : sizing.variants) {
    table.columns.push_back({{variant_name(key)}, kFigure});
    table.columns.push_back({{"fits"}, kFigure});
    table.notes.push_back(
        {variant_name(key),
         fmt::format("{} KV head{} and {} of weights{}", heads, heads == 1 ? "" : "s",
                     show_bytes(weight_bytes), key == sizing.own.name ? ", as the model is" : "")});
  }
  add_rows(table, sizing, [](const SizedCache& cache) {
    std::vector<TableEntry> entries;
    for (const BatchBytes& bytes : cache.by_variant) {
      entries.push_back({show_bytes(bytes.cache)});
      entries.push_back({std::to_string(bytes.largest_batch)});
    }
    return entries;
  });
  return table;
}

// Each cache of the model itself, and the first with the other kinds of attention.
std::vector<Series> memory_series(const Sizing& sizing, int64_t batch) {
  std::vector<Series> all;
  const auto label_of = [](const SizedCache& cache) { return method(cache) + ", " + cache.kv; };
  const auto add = [&](const std::string& label, const SizedCache& cache, const BatchBytes& bytes) {
    auto series = std::find_if(all.begin(), all.end(),
                               [&](const Series& known) { return known.label == label; });
    if (series == all.end()) series = all.insert(series, {label, all.size()});
    series->points.push_back(
        exact_point(cache.length, static_cast<double>(bytes.cache) + bytes.policy));
  };
  for (const SizedCache& cache : sizing.caches) {
    if (cache.batch != batch) continue;
    add(label_of(cache), cache, cache.own);
    if (label_of(cache) != label_of(sizing.caches[0])) continue;
    for (size_t i = 0; i < sizing.variants.size(); ++i) {
      const std::string& key = sizing.variants[i].name;
      if (key == sizing.own.name) continue;
      add(label_of(cache) + ", if " + variant_name(key), cache, cache.by_variant[i]);
    }
  }
  sort_points(all);
  return all;
}

Figure memory_plot(const Sizing& sizing, int64_t batch) {
  Chart chart{.caption = Caption{fmt::format("Cache and policy state of a batch of {}", batch),
                                 sizing.model},
              .series = memory_series(sizing, batch),
              .intervals = IntervalStyle::kBars};
  if (chart.series.size() > kMostSeries) {
    chart.caption.notes = {fmt::format("The first {} of {}.", kMostSeries, chart.series.size())};
    chart.series.resize(kMostSeries);
  }
  const auto weights = static_cast<double>(sizing.own.weight_bytes);
  chart.y_marks = {{weights, "weights"}};

  chart.x = logarithmic_axis("length in tokens", x_values(chart.series), 2);
  chart.y = logarithmic_axis("", y_values(chart.series, {weights}), 2);
  for (Tick& tick : chart.x.ticks) tick.label = fmt::format("{:.0f}", tick.at);
  for (Tick& tick : chart.y->ticks) tick.label = format_bytes(tick.at);
  return draw_chart(chart);
}

}  // namespace

FindingPage draw_page(const Sizing& sizing) {
  FindingPage page{
      .section =
          TableSection{
              .title = "The memory of " + sizing.model,
              .settings = fmt::format(
                  "{} layers, {} query heads and {} KV heads of size {}; {} of weights in {}",
                  sizing.layers, sizing.query_heads, sizing.own.kv_heads, sizing.head_dim,
                  show_bytes(sizing.own.weight_bytes), sizing.weight_type),
              .warnings = sizing.warnings,
              .tables = {own_table(sizing), variant_table(sizing)}},
      .figures = {memory_plot(sizing, sizing.caches[0].batch)},
      .legend =
          "Caches are sized while they decode, in whole pages; state is the policy's own. The "
          "total adds the weights, and the one prompt that is being read. Activations are left "
          "out."};
  const auto is_cut_once = [](const SizedCache& cache) {
    return cache.regime && cuts_once(*cache.regime);
  };
  if (std::ranges::any_of(sizing.caches, is_cut_once)) {
    page.legend += " So are a policy's extra passes, and the tokens that follow a single cut.";
  }
  return page;
}

}  // namespace kvstress
