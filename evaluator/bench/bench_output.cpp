// A benchmark's result as a table and as JSON.
#include <fmt/core.h>

#include "common/json.h"
#include "common/text.h"
#include "evaluator/bench/bench.h"
#include "reports/escape.h"
#include "reports/tables/table.h"

namespace kvstress {
namespace {

std::string size_of(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

double tokens_per_second(const ServingFigures& figures) {
  return figures.batch / figures.step_seconds;
}

TableRow serving_row(const Compression& cell, const ServingFigures& own,
                     const ServingFigures& full) {
  const auto against_full = [&](double value, double of_full) {
    return cell.policy->spec() == "full" || full.batch == 0
               ? ""
               : fmt::format("{:.2f}x", value / of_full);
  };
  TableRow row{.entries = {{cell.policy->spec()},
                           {cell.budget ? cell.budget->text() : ""},
                           {std::to_string(own.batch), own.largest ? "max" : ""}}};
  if (own.batch == 0) {
    row.entries.insert(row.entries.end(), 4, {"-"});
  } else {
    row.entries.insert(
        row.entries.end(),
        {{fmt::format("{:.2f} s", own.first_token_seconds),
          against_full(own.first_token_seconds, full.first_token_seconds)},
         {fmt::format("{:.1f} ms", 1000 * own.step_seconds)},
         {fmt::format("{:.0f}", tokens_per_second(own)),
          against_full(tokens_per_second(own), tokens_per_second(full))},
         {cell.budget && own.policy_share ? fmt::format("{:.1f}%", 100 * *own.policy_share) : ""}});
  }
  row.entries.push_back({size_of(own.peak_bytes)});
  return row;
}

// `cells` are those of one length.
Table serving_table(std::span<const BenchCell> cells) {
  Table table{.title = fmt::format("Length {}", cells[0].length), .columns = {{{"policy"}}}};
  for (const char* head :
       {"budget", "batch", "first token", "step", "tokens/s", "overhead", "peak"}) {
    table.columns.push_back({{head}, ColumnLayout::kNumber});
  }
  const auto add_rows = [&](std::optional<Regime> regime) {
    std::string heading = regime ? to_string(*regime) : "";
    for (const BenchCell& cell : cells) {
      const Compression& compression = cell.compression;
      if (compression.budget ? regime != compression.regime : regime.has_value()) continue;
      for (size_t index = 0; index < cell.batches.size(); ++index) {
        table.rows.push_back(
            serving_row(compression, cell.batches[index], cells[0].batches[index]));
        table.rows.back().heading = std::exchange(heading, "");
      }
    }
  };
  add_rows(std::nullopt);
  for (const Regime regime : kAllRegimes) add_rows(regime);
  return table;
}

Table sweep_table(std::span<const SweepTiming> sweeps) {
  Table table{.title = "One sample through all cells"};
  for (const char* head : {"length", "cells", "seconds"}) {
    table.columns.push_back({{head}, ColumnLayout::kNumber});
  }
  for (const SweepTiming& sweep : sweeps) {
    table.rows.push_back({.entries = {{std::to_string(sweep.length)},
                                      {std::to_string(sweep.cells)},
                                      {fmt::format("{:.2f}", sweep.seconds)}}});
  }
  return table;
}

Json serving_json(const BenchCell& cell, const ServingFigures& figures) {
  const Compression& compression = cell.compression;
  const auto if_run = [&](double value) { return figures.batch > 0 ? Json(value) : Json(); };
  return {
      {"length", cell.length},
      {"policy", compression.policy->spec()},
      {"budget", compression.budget ? Json(compression.budget->text()) : Json()},
      {"regime", compression.budget ? Json(to_string(compression.regime)) : Json()},
      {"batch", figures.batch},
      {"largest_batch", figures.largest},
      {"first_token_seconds", if_run(figures.first_token_seconds)},
      {"step_seconds", if_run(figures.step_seconds)},
      {"tokens_per_second", if_run(tokens_per_second(figures))},
      {"policy_share", figures.policy_share ? Json(*figures.policy_share) : Json()},
      {"peak_bytes", figures.peak_bytes},
  };
}

}  // namespace

std::string bench_table(const BenchResult& result) {
  TableSection section{
      .title = result.model,
      .settings = fmt::format("{} {}, threads {}, {} new tokens, weights {}, process peak {}",
                              result.device, result.simd, result.threads, result.new_tokens,
                              size_of(result.weight_bytes), size_of(result.peak_resident_bytes))};
  for (std::span<const BenchCell> rest = result.cells; !rest.empty();) {
    size_t count = 0;
    while (count < rest.size() && rest[count].length == rest[0].length) ++count;
    section.tables.push_back(serving_table(rest.first(count)));
    rest = rest.subspan(count);
  }
  if (!result.sweeps.empty()) {
    section.tables.push_back(sweep_table(result.sweeps));
    return terminal_text({section});
  }
  std::string legend =
      "A step decodes one token for every sequence. Ratios are to full. Overhead is the share of a "
      "request's time spent scoring and evicting. Peak is weights, caches and policy state.";
  if (result.fit_bytes) {
    legend += fmt::format(" The batch marked max is the largest that fits {}.",
                          size_of(*result.fit_bytes));
  }
  return terminal_text({section}) + terminal_paragraph("", legend);
}

std::string bench_json(const BenchResult& result) {
  Json json = {
      {"model", result.model},
      {"device", result.device},
      {"simd", result.simd},
      {"threads", result.threads},
      {"max_new_tokens", result.new_tokens},
      {"weight_bytes", result.weight_bytes},
      {"peak_resident_bytes", result.peak_resident_bytes},
      {"fit_bytes", result.fit_bytes ? Json(*result.fit_bytes) : Json()},
      {"cells", Json::array()},
      {"sweeps", Json::array()},
  };
  for (const BenchCell& cell : result.cells) {
    for (const ServingFigures& figures : cell.batches)
      json["cells"].push_back(serving_json(cell, figures));
  }
  for (const SweepTiming& sweep : result.sweeps) {
    json["sweeps"].push_back(
        {{"length", sweep.length}, {"cells", sweep.cells}, {"seconds", sweep.seconds}});
  }
  return dump_json(json, 2) + '\n';
}

}  // namespace kvstress
