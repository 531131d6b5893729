#include "reports/findings/search_page.h"

#include <fmt/core.h>

#include <cmath>

#include "common/text.h"
#include "records/json_values.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

std::optional<Interval> read_interval(const JsonField& json) {
  return json.if_present([](const JsonField& field) { return parse_interval(field); });
}

ShownConfirmation read_confirmation(const JsonField& json) {
  return {json["verdict"].text(), json["reason"].text(), json["n"].small_count(),
          read_interval(json["drop"]), json["warnings"].list(&JsonField::text)};
}

ShownSearch read_search(const JsonField& document, const JsonField& json) {
  ShownSearch search{.over_length = document["over"].text() == "length",
                     .max_drop = document["max_drop"].number(),
                     .metric = parse_description(json["metric"]),
                     .samples = json["samples"].count(),
                     .fewest_samples = json["fewest_samples"].count()};
  const std::optional<CellKey> answer = json["safe_up_to"].if_present(parse_cell_key);
  for (const JsonField& rung : json["rungs"].items()) {
    const CellKey cell = parse_cell_key(rung["cell"]);
    if (search.over_length ? !cell.length : !cell.budget) {
      rung["cell"].refuse("lacks the coordinate that was searched");
    }
    if (cell == answer) search.safe_up_to = search.rungs.size();
    search.rungs.push_back(
        {cell, rung["screening"].text(), rung["obstacle"].if_present(&JsonField::text).value_or(""),
         rung["n"].small_count(), read_interval(rung["drop"]), read_interval(rung["full"]),
         rung["memory_ratio"].if_present(&JsonField::number),
         rung["confirmation"].if_present(read_confirmation)});
  }
  if (search.rungs.empty()) json["rungs"].refuse("is empty");
  if (answer && !search.safe_up_to) json["safe_up_to"].refuse("is not one of the rungs");
  return search;
}

// One sample of an unbounded metric has no interval.
TableEntry drop_entry(const std::optional<Interval>& drop, MetricKind kind) {
  if (!drop) return {};
  const bool has_interval = std::isfinite(drop->low) && std::isfinite(drop->high);
  return {show_number(drop->value, kind), has_interval ? show_interval(*drop, kind) : ""};
}

// Why the claim does not reach this rung, which is the first past it.
std::string why_not(const ShownSearch& search, size_t index) {
  const ShownRung& rung = search.rungs[index];
  const std::string label = search.label(index);
  if (search.samples < search.fewest_samples) {
    return fmt::format("The task has {} samples, and this --max-drop takes {} or more.",
                       search.samples, search.fewest_samples);
  }
  for (size_t later = index; later < search.rungs.size(); ++later) {
    if (const auto& confirmation = search.rungs[later].confirmation) {
      return fmt::format("The gate did not pass {} on fresh samples: {}.", search.label(later),
                         confirmation->reason);
    }
  }
  if (!rung.drop || !rung.obstacle.empty()) return fmt::format("At {}, {}.", label, rung.obstacle);
  const bool is_past = rung.drop->low > search.max_drop;
  const TableEntry drop = drop_entry(rung.drop, search.metric.kind);
  return fmt::format("{} {}: its drop was {}{}{}, with n = {}.{}", label,
                     is_past ? "is past the limit" : "could not be shown to be within the limit",
                     drop.text, search.metric.is_bounded() ? " points" : "",
                     drop.detail.empty() ? "" : " " + drop.detail, rung.n,
                     rung.drop->value < search.max_drop ? " More --samples might show it." : "");
}

// Rungs that look safe beyond one that does not.
std::string islands(const ShownSearch& search) {
  std::vector<std::string> labels;
  bool is_beyond = false;
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const ShownRung& rung = search.rungs[index];
    if (!rung.drop || !rung.obstacle.empty()) continue;
    if (is_beyond && rung.drop->value <= search.max_drop) labels.push_back(search.label(index));
    is_beyond = is_beyond || rung.drop->low > search.max_drop;
  }
  if (labels.empty()) return "";
  return fmt::format(
      " The curve may not be monotonic: {} lost less. To test that, search there with another "
      "--seed.",
      join(labels, ", "));
}

std::string summary(const ShownSearch& search) {
  const size_t next = search.safe_up_to ? *search.safe_up_to + 1 : 0;
  const std::string limit = next < search.rungs.size() ? why_not(search, next) + islands(search)
                            : search.over_length       ? "Nothing longer was tried."
                                                       : "Nothing smaller was tried.";
  return fmt::format("{}: {}. {}", search.subject(), search.verdict(), limit);
}

std::string screening_words(const ShownRung& rung) {
  if (rung.screening == "open") return rung.n == 0 ? "not run" : "left";
  return rung.screening == "not_cleared" ? "not cleared" : rung.screening;
}

Table rung_table(const ShownSearch& search) {
  constexpr ColumnLayout kNumber = ColumnLayout::kNumber;
  const MetricKind kind = search.metric.kind;
  const MemoryMeasure measure = stored_measure({.key = search.rungs[0].cell});
  Table table{.title = fmt::format("{}: {}, with a limit of {} on the drop", search.subject(),
                                   show_metric(search.metric), show_number(search.max_drop, kind)),
              .columns = {{{search.over_length ? "length" : "budget"}},
                          {{to_string(measure) + " memory"}, kNumber},
                          {{"n"}, kNumber},
                          {{"full"}, kNumber},
                          {{"drop"}, kNumber},
                          {{"screening"}},
                          {{"fresh drop"}, kNumber},
                          {{"gate"}}}};
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const ShownRung& rung = search.rungs[index];
    const ShownConfirmation fresh = rung.confirmation.value_or(ShownConfirmation{});
    table.rows.push_back(
        {.entries = {
             {show_budget(search.label(index))},
             {rung.memory_ratio ? show_ratio(*rung.memory_ratio) : ""},
             {std::to_string(rung.n)},
             {rung.full ? show_number(rung.full->value, kind) : ""},
             drop_entry(rung.drop, kind),
             {screening_words(rung)},
             drop_entry(fresh.drop, kind),
             {rung.confirmation ? fmt::format("{}, n = {}", fresh.verdict, fresh.n) : ""}}});
    for (const std::string& warning : fresh.warnings) {
      table.notes.push_back({"", fmt::format("at {}, {}", search.label(index), warning)});
    }
  }
  if (!search.metric.is_bounded()) {
    table.notes.push_back({"", "this metric is unbounded, so the error rate is only approximate"});
  }
  drop_empty_columns(table);
  return table;
}

std::string legend(const JsonField& document) {
  const auto grid = std::max<int64_t>(1, document["grid_evaluations"].count());
  const int64_t spent = document["evaluations"].count();
  return fmt::format(
      "A safe answer covers its row and every row above it, and nothing between rows. Whatever "
      "the curve, it is false at most {:g}% of the time. Screening stops when the data allow, so "
      "its intervals only describe. Memory includes the policy's state, as a multiple of full's. "
      "This took {} evaluations, {:.0f}% of a full grid's {}.",
      100 * document["false_claim_chance"].number(), spent,
      100 * static_cast<double>(spent) / static_cast<double>(grid), grid);
}

}  // namespace

std::string ShownSearch::label(size_t rung) const {
  const CellKey& cell = rungs[rung].cell;
  return over_length ? fmt::format("{} tokens", *cell.length) : *cell.budget;
}

std::string ShownSearch::subject() const {
  const CellKey& cell = rungs[0].cell;
  return fmt::format("{}{} on {}", over_length ? show_method(cell) : cell.policy,
                     cell.regime ? ", " + to_string(*cell.regime) + "," : "",
                     show_task({.name = cell.task}, over_length ? std::nullopt : cell.length));
}

std::string ShownSearch::verdict() const {
  if (!safe_up_to) return "Undecided";
  const std::string answer = label(*safe_up_to);
  if (over_length || ascii_lower(answer).ends_with('x')) {
    return fmt::format("Safe up to {} on this task", answer);
  }
  // "Up to 20%" would be read as the budgets below it.
  const std::optional<double> share = Budget(answer).share();
  return share ? fmt::format("Safe up to {:.3g}x ({} kept) on this task", 1 / *share, answer)
               : fmt::format("Safe down to {} on this task", answer);
}

FindingPage draw_search(const JsonField& document) {
  const std::string model = document["model"].text();
  const char* sought =
      document["over"].text() == "length" ? "longest safe context" : "smallest safe budget";
  FindingPage page{.section = TableSection{.title = fmt::format("The {} of {}", sought, model),
                                           .warnings = document["warnings"].list(&JsonField::text)},
                   .legend = legend(document)};
  std::vector<std::string> settings;
  for (const std::string& name : document["settings"].keys()) {
    settings.push_back(name + " " + document["settings"][name].text());
  }
  page.section.settings = join(settings, ", ");
  for (const JsonField& json : document["searches"].items()) {
    const ShownSearch search = read_search(document, json);
    page.section.paragraphs.push_back(summary(search));
    if (search.rungs[0].n > 0) page.section.tables.push_back(rung_table(search));
    page.figures.push_back(draw_search_plot(search, model));
  }
  for (const JsonField& json : document["not_applicable"].items()) {
    page.section.paragraphs.push_back(fmt::format(
        "{} is not applicable: {}.", parse_cell_key(json["cell"]).name(), json["reason"].text()));
  }
  return page;
}

}  // namespace kvstress
