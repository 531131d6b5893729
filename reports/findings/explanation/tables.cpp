// An explanation's tables: the replies, the heads that copy, and the map of all heads.
#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "reports/findings/explanation/page.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// With more KV heads than the first, the map leaves tokens and ranks to the picture and the JSON.
constexpr size_t kMostDetailedHeads = 8;
constexpr size_t kMostHeadsAcross = 12;

Table replies_table(const Explanation& explanation) {
  Table table{
      .title = "The replies",
      .columns = {{{"cache"}},
                  {{"survival %"}, ColumnLayout::kNumber},
                  {{.text = "entries", .marks = "a"}, ColumnLayout::kNumber},
                  {{"score"}},
                  {{"reply"}}},
      .rows = {{.entries = {{"(expected)"}, {}, {}, {}, {join(explanation.answers, ", ")}}}},
      .notes = {{"a", "Held per KV head when the reply started, on average."}}};
  if (explanation.turns > 1) {
    table.columns[3].head.marks = "b";
    table.notes.push_back({"b", explanation.metric + " of the whole conversation."});
  }
  for (const auto& [label, reply] : labelled_replies(explanation)) {
    table.rows.push_back({.entries = {{label},
                                      {show_share(reply->survival.answer)},
                                      {fmt::format("{:.0f}", reply->entries_per_head)},
                                      {show_outcome(reply->score)},
                                      {reply->reply.empty() ? "(empty)" : reply->reply}}});
  }
  return table;
}

Table copy_heads_table(const Explanation& explanation) {
  const AnswerAttention& reading = explanation.reading;
  Table table = table_with_columns(
      fmt::format("The heads that full used to {} the answer", reading_verb(reading)), {},
      {"layer", "query head", "KV head", "attention %", "survival %", "dropped at token",
       "rank then"});
  table.columns[3].head.marks = "a";
  table.notes = {{"a", reading.copied_tokens > 0
                           ? fmt::format("To the needle's copy of the token being written, as a "
                                         "mean over the {} tokens that full copied.",
                                         reading.copied_tokens)
                           : "To all the answer's tokens, as a mean over full's reply, which does "
                             "not quote them."}};
  for (const CopyHead& head : reading.heads) {
    const HeadHistory& history = explanation.history_of(head);
    const std::optional<AnswerDrop>& drop = history.median_drop;
    table.rows.push_back(
        {.entries = {{std::to_string(head.layer)},
                     {std::to_string(head.query_head)},
                     {std::to_string(head.kv_head)},
                     {show_share(head.score)},
                     {show_share(history.survival)},
                     {drop ? std::to_string(drop->token) : ""},
                     drop ? TableEntry{std::to_string(drop->rank),
                                       fmt::format("of {}; {} stayed", drop->entries, drop->kept)}
                          : TableEntry{}}});
  }
  drop_empty_columns(table);
  return table;
}

Table map_table(const Explanation& explanation, size_t first, size_t end) {
  const size_t heads = explanation.heads[0].size();
  const bool is_detailed = heads <= kMostDetailedHeads;
  Table table{
      .title =
          is_detailed
              ? "The answer in each KV head: survival (%), and the @token and #rank of its drop"
              : "The answer in each KV head: survival (%)",
      .columns = {{{"layer"}, ColumnLayout::kNumber}}};
  for (size_t head = first; head < end; ++head) {
    table.columns.push_back({{fmt::format("{}{}", is_detailed ? "head " : "", head)},
                             is_detailed && 2 * heads > kMostDetailedHeads
                                 ? ColumnLayout::kStacked
                                 : ColumnLayout::kNumber});
  }
  for (size_t layer = 0; layer < explanation.heads.size(); ++layer) {
    TableRow& row = table.rows.emplace_back(TableRow{.entries = {{std::to_string(layer)}}});
    for (const HeadHistory& head : std::span(explanation.heads[layer]).first(end).subspan(first)) {
      TableEntry& entry = row.entries.emplace_back(TableEntry{show_share(head.survival)});
      if (is_detailed && head.median_drop)
        entry.detail = fmt::format("@{} #{}", head.median_drop->token, head.median_drop->rank);
    }
  }
  return table;
}

}  // namespace

std::vector<Table> explanation_tables(const Explanation& explanation) {
  std::vector<Table> tables = {replies_table(explanation)};
  if (!explanation.reading.heads.empty()) tables.push_back(copy_heads_table(explanation));
  if (explanation.compressed.survival.statement_at_end == 1) return tables;
  const size_t heads = explanation.heads[0].size();
  for (size_t first = 0; first < heads; first += kMostHeadsAcross)
    tables.push_back(map_table(explanation, first, std::min(heads, first + kMostHeadsAcross)));
  return tables;
}

}  // namespace kvstress
