#include "reports/findings/memory_page.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "reports/plots/chart.h"

namespace kvstress {
namespace {

constexpr ColumnLayout kFigure = ColumnLayout::kNumber;
constexpr double kGibibyte = 0x1p30;
constexpr size_t kMostSeries = 12;

// In GiB however large, as papers and GPUs count.
std::string show_bytes(const JsonField& field) {
  const auto bytes = static_cast<double>(field.count());
  return bytes >= 1000 * kGibibyte ? fmt::format("{:.0f} GiB", bytes / kGibibyte)
                                   : format_bytes(bytes);
}

std::string variant_name(const std::string& key) {
  if (key == "mha") return "multi-head";
  if (key == "gqa") return "grouped";
  return key == "mqa" ? "multi-query" : key;
}

// "h2o 20% streaming"
std::string method(const JsonField& cache) {
  std::vector<std::string> words;
  for (const char* key : {"policy", "budget", "regime"}) {
    if (cache[key].present()) words.push_back(cache[key].text());
  }
  return join(words, " ");
}

// A row for each cache, under a heading for each length and batch.
template <typename Entries>
void add_rows(Table& table, const JsonField& document, const Entries& entries_of) {
  table.columns.insert(table.columns.begin(), {TableColumn{{"policy"}}, TableColumn{{"kv"}}});
  std::string previous;
  for (const JsonField& cache : document["caches"].items()) {
    const std::string heading =
        fmt::format("{} tokens, batch {}", cache["length"].count(), cache["batch"].count());
    TableRow row{heading == previous ? "" : heading, {{method(cache)}, {cache["kv"].text()}}};
    previous = heading;
    for (TableEntry& entry : entries_of(cache)) row.entries.push_back(std::move(entry));
    table.rows.push_back(std::move(row));
  }
  drop_empty_columns(table);
}

Table own_table(const JsonField& document) {
  Table table{.title = fmt::format("This model, and the largest batch that fits {}",
                                   show_bytes(document["fit_bytes"])),
              .columns = {{{"a sequence"}, kFigure},
                          {{"the batch"}, kFigure},
                          {{"state"}, kFigure},
                          {{"total"}, kFigure},
                          {{"fits"}, kFigure}}};
  add_rows(table, document, [](const JsonField& cache) {
    const JsonField state = cache["policy_bytes"];
    return std::vector<TableEntry>{{show_bytes(cache["sequence"]["allocated_bytes"])},
                                   {show_bytes(cache["cache_bytes"])},
                                   {state.count() == 0 ? "" : show_bytes(state)},
                                   {show_bytes(cache["total_bytes"])},
                                   {std::to_string(cache["largest_batch"].count())}};
  });
  return table;
}

Table variant_table(const JsonField& document) {
  Table table{.title = "With each kind of attention: the batch's cache, and the largest batch"};
  const std::vector<std::string> keys = document["variants"].keys();
  for (const std::string& key : keys) {
    const JsonField variant = document["variants"][key];
    const int64_t heads = variant["kv_heads"].count();
    table.columns.push_back({{variant_name(key)}, kFigure});
    table.columns.push_back({{"fits"}, kFigure});
    table.notes.push_back(
        {variant_name(key),
         fmt::format("{} KV head{} and {} of weights{}", heads, heads == 1 ? "" : "s",
                     show_bytes(variant["weight_bytes"]),
                     key == document["attention"].text() ? ", as the model is" : "")});
  }
  add_rows(table, document, [&](const JsonField& cache) {
    std::vector<TableEntry> entries;
    for (const std::string& key : keys) {
      entries.push_back({show_bytes(cache["variants"][key]["cache_bytes"])});
      entries.push_back({std::to_string(cache["variants"][key]["largest_batch"].count())});
    }
    return entries;
  });
  return table;
}

// Each cache of the model itself, and the first with the other kinds of attention.
std::vector<Series> memory_series(const JsonField& document, int64_t batch) {
  std::vector<Series> all;
  const std::vector<JsonField> caches = document["caches"].items();
  const auto label_of = [](const JsonField& cache) {
    return method(cache) + ", " + cache["kv"].text();
  };
  const auto add = [&](const std::string& label, const JsonField& cache, const JsonField& bytes) {
    auto series = std::find_if(all.begin(), all.end(),
                               [&](const Series& known) { return known.label == label; });
    if (series == all.end()) series = all.insert(series, {label, all.size()});
    series->points.push_back(exact_point(
        cache["length"].number(), bytes["cache_bytes"].number() + bytes["policy_bytes"].number()));
  };
  for (const JsonField& cache : caches) {
    if (cache["batch"].count() != batch) continue;
    add(label_of(cache), cache, cache);
    if (label_of(cache) != label_of(caches[0])) continue;
    for (const std::string& key : document["variants"].keys()) {
      if (key == document["attention"].text()) continue;
      add(label_of(cache) + ", if " + variant_name(key), cache, cache["variants"][key]);
    }
  }
  for (Series& series : all) {
    std::sort(series.points.begin(), series.points.end(),
              [](const ChartPoint& a, const ChartPoint& b) { return a.x < b.x; });
  }
  return all;
}

Figure memory_plot(const JsonField& document, int64_t batch) {
  Chart chart{.caption = Caption{fmt::format("Cache and policy state of a batch of {}", batch),
                                 document["model"].text()},
              .series = memory_series(document, batch),
              .intervals = IntervalStyle::kBars};
  if (chart.series.size() > kMostSeries) {
    chart.caption.notes = {fmt::format("The first {} of {}.", kMostSeries, chart.series.size())};
    chart.series.resize(kMostSeries);
  }
  const double weights = document["weight_bytes"].number();
  chart.y_marks = {{weights, "weights"}};
  std::vector<double> sizes = y_values(chart.series);
  sizes.push_back(weights);
  chart.x = logarithmic_axis("length in tokens", x_values(chart.series), 2);
  chart.y = logarithmic_axis("", sizes, 2);
  for (Tick& tick : chart.x.ticks) tick.label = fmt::format("{:.0f}", tick.at);
  for (Tick& tick : chart.y->ticks) tick.label = format_bytes(tick.at);
  return draw_chart(chart);
}

}  // namespace

FindingPage draw_memory(const JsonField& document) {
  const std::vector<JsonField> caches = document["caches"].items();
  if (caches.empty()) document["caches"].refuse("is empty");
  FindingPage page{
      .section =
          TableSection{
              .title = "The memory of " + document["model"].text(),
              .settings = fmt::format(
                  "{} layers, {} query heads and {} KV heads of size {}; {} of weights in {}",
                  document["layers"].count(), document["query_heads"].count(),
                  document["kv_heads"].count(), document["head_dim"].count(),
                  show_bytes(document["weight_bytes"]), document["weight_type"].text()),
              .warnings = document["warnings"].list(&JsonField::text),
              .tables = {own_table(document), variant_table(document)}},
      .figures = {memory_plot(document, caches[0]["batch"].count())},
      .legend =
          "Caches are sized while they decode, in whole pages; state is the policy's own. The "
          "total adds the weights, and the one prompt that is being read. Activations are left "
          "out."};
  const auto is_cut_once = [](const JsonField& cache) {
    return cache["regime"].present() && cache["regime"].text() != to_string(Regime::kStreaming);
  };
  if (std::any_of(caches.begin(), caches.end(), is_cut_once)) {
    page.legend += " So are a policy's extra passes, and the tokens that follow a single cut.";
  }
  return page;
}

}  // namespace kvstress
