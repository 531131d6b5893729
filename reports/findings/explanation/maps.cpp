// An explanation's maps by layer and head.
#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "reports/findings/explanation/page.h"
#include "reports/plots/chart.h"

namespace kvstress {
namespace {

// With more, a box has no room for both a token and a rank.
constexpr size_t kMostHeadsForRanks = 4;

std::string whole_percent(double share) {
  const bool is_between = share > 0 && share < 1;
  return fmt::format("{:.0f}%", is_between ? std::clamp(100 * share, 1.0, 99.0) : 100 * share);
}

ColourGrid kv_head_grid(const Explanation& explanation, Caption caption, Axis scale,
                        const std::function<GridBox(const HeadHistory&)>& box_of) {
  ColourGrid grid{.caption = std::move(caption),
                  .rows = GridSide{"layer", numbered(explanation.heads.size())},
                  .columns = GridSide{"KV head", numbered(explanation.heads[0].size())},
                  .scale = std::move(scale)};
  for (const std::vector<HeadHistory>& layer : explanation.heads) {
    grid.boxes.emplace_back();
    for (const HeadHistory& head : layer) grid.boxes.back().push_back(box_of(head));
  }
  for (const CopyHead& head : explanation.reading.heads) {
    grid.boxes[head.layer][head.kv_head].outlined = true;
    grid.outline_means = fmt::format("The full cache uses this head to {} the answer.",
                                     reading_verb(explanation.reading));
  }
  return grid;
}

Figure draw_drops(ColourGrid grid) {
  grid.caption.notes = {
      "The answer is several entries. Each box is of the middle one that the head dropped."};
  for (const std::vector<GridBox>& row : grid.boxes) {
    if (std::any_of(row.begin(), row.end(), [](const GridBox& box) { return !box.value; }))
      grid.grey_means = "The head held all of the answer to the reply's end.";
  }
  return draw_grid(grid);
}

Figure survival_map(const Explanation& explanation) {
  return draw_grid(kv_head_grid(
      explanation,
      {"Where the answer was left when the reply started",
       "Each head has a cache of its own. Dark heads have lost the answer."},
      percent_axis("share of the answer's tokens that the head held"), [](const HeadHistory& head) {
        return GridBox{head.survival, whole_percent(head.survival)};
      }));
}

Figure drop_map(const Explanation& explanation, bool with_ranks) {
  ColourGrid grid = kv_head_grid(
      explanation,
      {"When each head dropped the answer",
       with_ranks
           ? "The token being read, and the #rank that the policy gave the answer then. #1 is "
             "the entry that the head values most."
           : "The token that was being read."},
      counting_axis("token", explanation.reply_end), [&](const HeadHistory& head) {
        if (!head.median_drop) return GridBox{};
        const AnswerDrop& drop = *head.median_drop;
        return GridBox{drop.token, with_ranks ? fmt::format("{} #{}", drop.token, drop.rank)
                                              : std::to_string(drop.token)};
      });
  return draw_drops(std::move(grid));
}

Figure rank_map(const Explanation& explanation) {
  ColourGrid grid = kv_head_grid(
      explanation,
      {"How each head ranked the answer when it dropped it",
       "Rank 1 is the entry that the head values most."},
      percent_axis("share of the head's entries that ranked lower"), [](const HeadHistory& head) {
        if (!head.median_drop) return GridBox{};
        const AnswerDrop& drop = *head.median_drop;
        return GridBox{1 - static_cast<double>(drop.rank) / std::max(1, drop.entries),
                       std::to_string(drop.rank)};
      });
  return draw_drops(std::move(grid));
}

Figure reading_map(const Explanation& explanation) {
  const AnswerAttention& reading = explanation.reading;
  const bool copies = reading.copied_tokens > 0;
  ColourGrid grid{
      .caption =
          Caption{fmt::format("Which heads the full cache uses to {} the answer",
                              reading_verb(reading)),
                  copies
                      ? "Light heads look at the needle's next token just as the model writes it."
                      : "Light heads look at the answer during the reply, which does not quote "
                        "it."},
      .rows = GridSide{"layer", numbered(reading.scores.size())},
      .columns = GridSide{"query head", numbered(reading.scores[0].size())},
      .scale = percent_axis(copies ? "mean attention to the token being copied"
                                   : "mean attention to the answer's tokens")};
  const size_t group = reading.scores[0].size() / explanation.heads[0].size();
  if (group > 1) grid.columns.label += fmt::format(" (each {} share a KV head)", group);
  for (const std::vector<double>& layer : reading.scores) {
    grid.boxes.emplace_back();
    for (const double score : layer) grid.boxes.back().push_back({score});
  }
  for (const CopyHead& head : reading.heads) {
    grid.boxes[head.layer][head.query_head] = {head.score, whole_percent(head.score), true};
    grid.outline_means = "The strongest heads.";
  }
  return draw_grid(grid);
}

}  // namespace

std::vector<Figure> draw_explained_maps(const Explanation& explanation) {
  std::vector<Figure> figures;
  if (explanation.compressed.survival.statement_at_end < 1) {
    const bool has_room_for_ranks = explanation.heads[0].size() <= kMostHeadsForRanks;
    figures = {survival_map(explanation), drop_map(explanation, has_room_for_ranks)};
    if (!has_room_for_ranks) figures.push_back(rank_map(explanation));
  }
  figures.push_back(reading_map(explanation));
  return figures;
}

}  // namespace kvstress
