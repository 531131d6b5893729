// What an explanation says in words, and its tables: the replies, the heads that copy, and all
// heads.
#include "reports/findings/explanation/page.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// When and how the heads lost part of the answer, if any did.
std::string story_of_drops(const Explanation& explanation) {
  int heads = 0;
  int dropping = 0;
  int ties = 0;
  for (const std::vector<HeadHistory>& layer : explanation.heads) {
    for (const HeadHistory& head : layer) {
      ++heads;
      dropping += int{head.median_drop.has_value()};
      ties += int{head.median_drop && head.median_drop->lost_tie};
    }
  }
  const std::optional<std::pair<int, int>> tokens = tokens_of_drops(explanation);
  if (!tokens) return "";
  const auto [first, last] = *tokens;
  std::string text =
      fmt::format(" {} {} KV heads dropped some or all of it, {}.",
                  dropping == heads ? "All" : fmt::format("{} of the", dropping), heads,
                  first == last ? fmt::format("at token {}", first)
                                : fmt::format("between tokens {} and {}", first, last));
  if (2 * ties > dropping)
    text += " In most of them it scored the same as entries that stayed, and lost the tie.";
  return text;
}

std::string copy_heads_named(const AnswerAttention& reading) {
  const size_t count = reading.heads.size();
  return fmt::format("the {} with which full {} it",
                     count == 1 ? "query head" : fmt::format("{} query heads", count),
                     reading.copied_tokens > 0 ? "copied" : "read");
}

std::string story_of_reads(const Explanation& explanation) {
  std::string text =
      fmt::format("The cache held every entry. The reply's queries read {}% of the answer's",
                  show_share(explanation.compressed.read.value_or(1)));
  const std::vector<CopyHead>& heads = explanation.reading.heads;
  if (heads.empty()) return text + ".";
  double sum = 0;
  for (const CopyHead& head : heads) sum += explanation.read_by(head);
  return fmt::format("{}, and {}% in {}.", text,
                     show_share(sum / static_cast<double>(heads.size())),
                     copy_heads_named(explanation.reading));
}

std::string story_of_merges(const Explanation& explanation) {
  if (!explanation.merges) return "";
  const MergeTarget& first = explanation.merges->targets[0];
  return fmt::format(
      " {}% of its entries were merged into others, most often into \"{}\" at position {}.",
      show_share(explanation.merges->share), first.text, first.position);
}

std::string story_of_cache(const Explanation& explanation) {
  if (explanation.reads) return story_of_reads(explanation);
  const NeedleSurvival& survival = explanation.compressed.survival;
  std::string text = fmt::format(
      "When the reply started, after {} tokens, the cache held {}% of the answer's entries",
      explanation.reply_start, show_share(survival.answer));
  if (const auto share = explanation.survival_in_copy_heads(); share && survival.answer < 1) {
    text +=
        fmt::format(", and {}% in {}", show_share(*share), copy_heads_named(explanation.reading));
  }
  text += "." + story_of_drops(explanation) + story_of_merges(explanation);
  if (survival.answer == 1 && survival.statement_at_end < 1) {
    text += fmt::format(" Of the needle's whole sentence, {}% was left when the reply ended.",
                        show_share(survival.statement_at_end));
  }
  const std::optional<Regime> regime = explanation.cell.regime;
  if ((regime == Regime::kAfterQuestion || regime == Regime::kDecoding) && explanation.turns == 1)
    text += " The reply's first token was chosen before the cut.";
  return text;
}

std::string story_of_test(const Explanation& explanation) {
  const std::string rerun = fmt::format(
      "Run again at the same budget of {} entries a {}, ", explanation.budget_entries.value_or(0),
      explanation.reads ? "query with the needle always read" : "head with the needle protected");
  switch (explanation.cause) {
    case ExplainedCause::kNoFailure:
      return "There is no failure to explain.";
    case ExplainedCause::kFailsUncompressed:
      return "The model does no better with nothing compressed, so this failure is its own.";
    case ExplainedCause::kNeedleKept:
      if (explanation.kind == MethodKind::kEncodes)
        return "No entry was evicted, so the cause lies in the form in which the method holds "
               "them.";
      if (explanation.reads)
        return "Every query read the needle, so the cause lies in what else it skipped.";
      return std::string("No entry of the needle was evicted, so the cause lies in ") +
             (explanation.budget_entries ? "the other entries that were, or in the number type."
                                         : "the cache's number type.");
    case ExplainedCause::kRestored:
      return rerun + "the reply is as good as full's." +
             (explanation.control ? " Protecting as many other tokens does not do that." : "");
    case ExplainedCause::kRestoredByControlToo:
      return rerun +
             "the reply is as good as full's. But so it is with as many other tokens protected, so "
             "this test does not single out the needle.";
    case ExplainedCause::kImproved:
      return rerun + "the score rises, but not to full's. Other entries matter too.";
    case ExplainedCause::kNoRoom:
      return rerun +
             "the reply is no better. But the budget has no room for all of the needle beside the "
             "policy's sinks, so this does not rule the needle out.";
    case ExplainedCause::kNotRestored:
      break;
  }
  return rerun +
         "the reply is no better, though all of the needle stayed. The model also needs something "
         "else: entries that the policy leaves out or the needle displaced, or a wider number "
         "type.";
}

std::string story_of_replay(const Explanation& explanation) {
  return explanation.replay_differences.empty() ? "replay: identical to the stored record"
                                                : "replay: NOT the stored record";
}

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
      .notes = {{"a",
                 "Held per KV head when the reply started, on average. A policy that evicts many "
                 "at a time is often below its budget."}}};
  if (explanation.reads) table.columns[1].head.text = "read %";
  if (explanation.turns > 1) {
    table.columns[3].head.marks = "b";
    table.notes.push_back({"b", explanation.metric + " of the whole conversation."});
  }
  for (const auto& [label, reply] : labelled_replies(explanation)) {
    table.rows.push_back({.entries = {{label},
                                      {show_share(reply->read.value_or(reply->survival.answer))},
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
      {"layer", "query head", "KV head", "attention %", explanation.reads ? "read %" : "survival %",
       "dropped at token", "rank then"});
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
                     {show_share(explanation.reads ? explanation.read_by(head) : history.survival)},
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

Table merges_table(const AnswerMerges& merges) {
  Table table = table_with_columns("What the answer's entries were merged into", {"token"},
                                   {"position", "% of them"});
  for (const MergeTarget& target : merges.targets) {
    table.rows.push_back({.entries = {{fmt::format("\"{}\"", target.text)},
                                      {std::to_string(target.position)},
                                      {show_share(target.share)}}});
  }
  return table;
}

std::vector<Table> explanation_tables(const Explanation& explanation) {
  std::vector<Table> tables = {replies_table(explanation)};
  if (!explanation.reading.heads.empty()) tables.push_back(copy_heads_table(explanation));
  if (explanation.merges) tables.push_back(merges_table(*explanation.merges));
  if (explanation.compressed.survival.statement_at_end == 1) return tables;
  const size_t heads = explanation.heads[0].size();
  for (size_t first = 0; first < heads; first += kMostHeadsAcross)
    tables.push_back(map_table(explanation, first, std::min(heads, first + kMostHeadsAcross)));
  return tables;
}

}  // namespace

std::string explained_subject(const Explanation& explanation) {
  const CellKey& cell = explanation.cell;
  return fmt::format("{}, sample {}{}: {}", show_task({.name = cell.shown_task()}, cell.length),
                     explanation.sample,
                     explanation.turns > 1
                         ? fmt::format(", turn {} of {}", explanation.turn, explanation.turns)
                         : "",
                     show_cell(cell));
}

std::string explained_verdict(const Explanation& explanation) {
  const NeedleFate fate = fate_of(explanation.compressed.survival);
  // A conversation is judged as a whole, so the turn on show may have kept its own.
  const std::string loss = explanation.reads              ? "Some queries did not read the needle"
                           : fate == NeedleFate::kEvicted ? "The needle was evicted"
                           : fate == NeedleFate::kKept    ? "Another turn's needle lost entries"
                                                          : "Part of the needle was evicted";
  switch (explanation.cause) {
    case ExplainedCause::kNoFailure:
      return "The reply is right";
    case ExplainedCause::kFailsUncompressed:
      return "The model fails uncompressed too";
    case ExplainedCause::kNeedleKept:
      return fmt::format("The needle was {}, and the reply is still wrong",
                         explanation.reads ? "read" : "kept");
    case ExplainedCause::kRestored:
      return loss + ", and protecting it restores the answer";
    case ExplainedCause::kRestoredByControlToo:
      return "Protecting the needle restores the answer, but so does protecting other tokens";
    case ExplainedCause::kImproved:
      return loss + ", and protecting it restores part of the answer";
    case ExplainedCause::kNoRoom:
      return loss + ", and the budget is too small to protect it";
    case ExplainedCause::kNotRestored:
      break;
  }
  return loss + ", but protecting it does not restore the answer";
}

std::vector<std::string> explained_story(const Explanation& explanation) {
  return {story_of_cache(explanation), story_of_test(explanation)};
}

std::vector<std::string> explained_warnings(const Explanation& explanation) {
  std::vector<std::string> warnings = explanation.warnings;
  if (!explanation.replay_differences.empty()) {
    warnings.insert(warnings.begin(), "This explains the replay, which differs from the run in: " +
                                          join(explanation.replay_differences, ", ") + ".");
  }
  return warnings;
}

std::string_view reading_verb(const AnswerAttention& reading) {
  return reading.copied_tokens > 0 ? "copy" : "read";
}

std::string show_outcome(double score) {
  if (score == 0 || score == 1) return score == 1 ? "right" : "wrong";
  return whole_percent(score) + " right";
}

std::vector<LabelledReply> labelled_replies(const Explanation& explanation) {
  std::vector<LabelledReply> replies = {{"full cache", &explanation.full}};
  if (!explanation.cell.is_full())
    replies.push_back({show_method(explanation.cell), &explanation.compressed});
  if (!explanation.was_tested()) return replies;
  replies.push_back({"+ needle protected", &explanation.needle_protected.value()});
  if (explanation.control) replies.push_back({"+ other tokens protected", &*explanation.control});
  return replies;
}

std::optional<std::pair<int, int>> tokens_of_drops(const Explanation& explanation) {
  std::optional<std::pair<int, int>> range;
  for (const std::vector<HeadHistory>& layer : explanation.heads) {
    for (const HeadHistory& head : layer) {
      for (const std::optional<int>& token : head.dropped_at) {
        if (!token) continue;
        const auto [first, last] = range.value_or(std::pair(*token, *token));
        range = {std::min(first, *token), std::max(last, *token)};
      }
    }
  }
  return range;
}

FindingPage draw_page(const Explanation& explanation) {
  FindingPage page;
  page.section.title = explained_subject(explanation);
  page.section.settings =
      fmt::format("model: {}; {}", explanation.model_name, story_of_replay(explanation));
  page.section.warnings = explained_warnings(explanation);
  page.section.paragraphs = explained_story(explanation);
  page.section.paragraphs.insert(page.section.paragraphs.begin(),
                                 explained_verdict(explanation) + ".");
  page.section.tables = explanation_tables(explanation);
  page.figures = draw_explained_maps(explanation);
  page.figures.insert(page.figures.begin(), draw_explained_story(explanation));
  page.legend = fmt::format(
      "{} A head's token and rank are those of the middle one of the answer's entries that it "
      "dropped. Rank 1 is the entry that it values most. Tokens, layers and heads count from 0.",
      kSurvivalRule);
  if (explanation.reads) {
    page.legend =
        "Read is the share of the answer's entries that a query read, as a mean over the reply's "
        "tokens. Tokens, layers and heads count from 0.";
  }
  return page;
}

}  // namespace kvstress
