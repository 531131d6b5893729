// An explanation's pictures: the verdict, the replies and how the answer left the cache, and the
// maps by layer and head.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "common/text.h"
#include "reports/escape.h"
#include "reports/findings/explanation/page.h"
#include "reports/plots/chart.h"
#include "reports/reply_marks.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr std::string_view kRightColour = "#17692e";
constexpr std::string_view kWrongColour = "#c22810";
constexpr std::string_view kQuiet = "#555555";
constexpr double kLeft = kFigureMargin;
constexpr double kRight = kFigureWidth - kFigureMargin;
constexpr Font kTypewriter{.size = 11, .monospace = true};

// Text in a fixed-width face, piece by piece, that wraps anywhere and ends after some lines.
class Typist {
 public:
  Typist(Canvas& canvas, double top, int most_lines)
      : canvas_(canvas), at_{kLeft + 8, top}, lines_left_(most_lines - 1) {}

  void type(std::string_view text, std::string_view ink, std::string_view paper = {}) {
    const std::string shown = printable(text);
    std::string run;
    double width = 0;
    for (std::string_view rest = shown; !rest.empty() && !is_full_;) {
      const std::string_view character = rest.substr(0, decode_utf8(rest).bytes);
      rest.remove_prefix(character.size());
      const double own = display_width(character) * kTypewriter.character_width();
      if (at_.x + width + own > kRight - 12) {
        put(std::exchange(run, ""), std::exchange(width, 0), ink, paper);
        break_line();
      }
      run += character == " " ? kFixedSpace : character;
      width += own;
    }
    if (!is_full_) put(run, width, ink, paper);
  }

  // Where text is missing. It takes no room, so that the reply reads as it was written.
  void mark_gap() {
    if (!is_full_) canvas_.line(at_, {at_.x, at_.y + kLineHeight - 1}, {kWrongColour, 1.5});
  }

  double bottom() const { return at_.y + kLineHeight; }

 private:
  static constexpr double kLineHeight = 16;
  static constexpr std::string_view kFixedSpace = "\u00A0";

  void put(std::string_view run, double width, std::string_view ink, std::string_view paper) {
    if (run.empty()) return;
    if (!paper.empty()) canvas_.box(at_, {width + 0.3, kLineHeight - 1}, paper);
    Font font = kTypewriter;
    font.colour = ink;
    // Viewers drop spaces at the start of a text, and fold plain ones within it.
    double x = at_.x;
    for (; run.starts_with(kFixedSpace); x += font.character_width())
      run.remove_prefix(kFixedSpace.size());
    canvas_.text({x, at_.y + 11.5}, run, font);
    at_.x += width;
  }

  void break_line() {
    is_full_ = lines_left_-- == 0;
    if (is_full_) return put("\u2026", 0, kQuiet, {});
    at_ = {kLeft + 8, at_.y + kLineHeight};
  }

  Canvas& canvas_;
  Point at_;
  int lines_left_;
  bool is_full_ = false;
};

// The share of the answer's entries that some heads held after each token, as a staircase.
std::vector<Point> held_over_time(std::span<const HeadHistory* const> heads, int from, int to) {
  std::map<int, int> drops;
  size_t entries = 0;
  for (const HeadHistory* head : heads) {
    entries += head->dropped_at.size();
    for (const std::optional<int>& token : head->dropped_at) {
      if (token) ++drops[std::clamp(*token, from, std::max(from, to))];
    }
  }
  std::vector<Point> points = {{static_cast<double>(from), 1}};
  for (const auto& [token, count] : drops) {
    const double before = points.back().y;
    points.push_back({static_cast<double>(token), before});
    points.push_back({points.back().x, before - count / static_cast<double>(entries)});
  }
  points.push_back({static_cast<double>(to), points.back().y});
  return points;
}

// Draws from the top down.
class StoryPainter {
 public:
  explicit StoryPainter(const Explanation& explanation) : explanation_(explanation) {}

  Figure paint() {
    Caption caption{explained_verdict(explanation_),
                    explanation_.model_name + "; " + explained_subject(explanation_),
                    explained_story(explanation_)};
    for (const std::string& warning : explained_warnings(explanation_))
      caption.notes.push_back("Warning: " + warning);
    y_ = caption.draw_head(canvas_, kFigureWidth - 2 * kFigureMargin);
    draw_needle();
    if (explanation_.compressed.survival.statement_at_end < 1) draw_timeline();
    if (explanation_.reads) draw_reads(*explanation_.reads);
    if (explanation_.merges) draw_merges(*explanation_.merges);
    draw_replies();
    const double end = caption.draw_notes(canvas_, y_ + 8, kFigureWidth);
    return canvas_.finish(caption.title, {kFigureWidth, end + kFigureMargin});
  }

 private:
  void heading(std::string_view text) {
    y_ = canvas_.paragraph({kLeft, y_ + 10}, kRight - kLeft, fmt::format("{}. {}", ++steps_, text),
                           {.size = 11.5, .bold = true}) +
         3;
  }

  void draw_needle() {
    heading(explanation_.reads ? "The needle in the prompt (dark: skipped, light: read)"
                               : "The needle in the prompt (dark: evicted, light: kept)");
    Typist typist(canvas_, y_, 5);
    int next = explanation_.needle[0].position;
    for (const NeedleToken& token : explanation_.needle) {
      if (token.position != next) typist.type(" \u2026 ", kQuiet);
      const double share = token.read.value_or(token.survival);
      typist.type(token.text, ink_at(share), colour_at(share));
      next = token.position + int{token.position < INT32_MAX};
    }
    y_ = typist.bottom();
  }

  void draw_merges(const AnswerMerges& merges) {
    constexpr size_t kMostShown = 5;
    heading("What the answer was merged into, most often");
    for (const MergeTarget& target :
         std::span(merges.targets).first(std::min(kMostShown, merges.targets.size()))) {
      Typist typist(canvas_, y_, 1);
      typist.type(fmt::format("{:>5}% of its entries: position {:<6} ", show_share(target.share),
                              target.position),
                  kQuiet);
      typist.type(target.text, "#222222", "#f7e9a8");
      y_ = typist.bottom();
    }
  }

  void draw_reads(const AnswerReads& reads) {
    heading("How much of the answer was read for each token of the reply");
    plot_top_ = y_ + 8;
    plot_tokens_ = static_cast<int>(reads.by_token.size());
    draw_axes("tokens of the reply");
    y_ = plot_top_ + kPlotHeight + 32;
    const auto staircase = [](std::span<const double> shares) {
      std::vector<Point> points;
      for (size_t token = 0; token < shares.size(); ++token) {
        const auto x = static_cast<double>(token);
        points.insert(points.end(), {{x, shares[token]}, {x + 1, shares[token]}});
      }
      return points;
    };
    draw_curves(staircase(reads.by_token), staircase(reads.by_token_in_copy_heads));
  }

  Point place(Point point) const {
    return {kPlotLeft + (kPlotRight - kPlotLeft) * std::min(1.0, point.x / plot_tokens_),
            plot_top_ + kPlotHeight * (1 - point.y)};
  }

  void draw_timeline() {
    heading("How much of the answer the cache held, token by token");
    plot_top_ = y_ + 16;
    plot_tokens_ = explanation_.reply_end;
    draw_frame();
    std::vector<const HeadHistory*> all;
    for (const std::vector<HeadHistory>& layer : explanation_.heads) {
      for (const HeadHistory& head : layer) all.push_back(&head);
    }
    std::vector<const HeadHistory*> copying;
    for (const CopyHead& head : explanation_.reading.heads)
      copying.push_back(&explanation_.history_of(head));

    y_ = plot_top_ + kPlotHeight + 32;
    const int from = explanation_.needle[0].position;
    const int to = explanation_.reply_end;
    const bool is_protected = explanation_.cause > ExplainedCause::kNeedleKept &&
                              explanation_.needle_protected->survival.statement_at_end == 1;
    if (is_protected) {
      draw_curve({{1.0 * from, 1}, {1.0 * to, 1}}, {kRightColour, 2, "6 3"},
                 "with the needle protected, at the same budget");
    }
    draw_curves(held_over_time(all, from, to),
                copying.empty() ? std::vector<Point>() : held_over_time(copying, from, to));
  }

  void draw_curves(const std::vector<Point>& in_all, const std::vector<Point>& in_copying) {
    const std::string method = show_method(explanation_.cell);
    draw_curve(in_all, {"#20558a", 2}, method + ", over all heads");
    if (in_copying.empty()) return;
    draw_curve(in_copying, {"#e6320f", 1.5},
               fmt::format("{}, in the heads that {} the answer", method,
                           reading_verb(explanation_.reading)));
  }

  void draw_frame() {
    const auto shade = [&](int begin, double end, std::string_view colour) {
      const Point corner = place({1.0 * begin, 1});
      canvas_.box(corner, {std::max(1.5, place({end, 1}).x - corner.x), kPlotHeight}, colour);
    };
    const std::vector<NeedleToken>& needle = explanation_.needle;
    for (size_t first = 0, last = 0; first < needle.size(); first = ++last) {
      while (last + 1 < needle.size() && needle[last + 1].position - needle[last].position == 1)
        ++last;
      shade(needle[first].position, needle[last].position + 1.0, "#f7e9a8");
    }
    shade(explanation_.reply_start, explanation_.reply_end, "#dcdcdc");
    // The two labels may not collide.
    const double needle_x = std::min(place({1.0 * needle[0].position, 1}).x, kPlotRight - 70);
    canvas_.text({needle_x, plot_top_ - 5}, "needle", {.size = 10, .colour = kQuiet});
    canvas_.text({kPlotRight, plot_top_ - 5}, "reply",
                 {.size = 10, .anchor = "end", .colour = kQuiet});
    if (const auto tokens = tokens_of_drops(explanation_)) mark_eviction(tokens->first, needle_x);
    draw_axes("tokens read");
  }

  void draw_axes(std::string_view x_label) {
    const Font font{.size = 10, .anchor = "middle"};
    for (const double share : {0.0, 0.5, 1.0}) {
      const double y = place({0, share}).y;
      canvas_.line({kPlotLeft, y}, {kPlotRight, y}, {share == 0 ? "#222222" : "#dddddd"});
      canvas_.text({kPlotLeft - 5, y + 3}, fmt::format("{:.0f}%", 100 * share),
                   {.size = 10, .anchor = "end"});
    }
    for (const auto& [at, label] : counting_axis("", plot_tokens_).ticks) {
      const Point foot = place({at, 0});
      canvas_.line(foot, {foot.x, foot.y + 3}, {});
      canvas_.text({foot.x, foot.y + 14}, label, font);
    }
    canvas_.text({(kPlotLeft + kPlotRight) / 2, plot_top_ + kPlotHeight + 27}, x_label, font);
  }

  void mark_eviction(int token, double needle_label_x) {
    const double x = place({1.0 * token, 1}).x;
    canvas_.line({x, plot_top_ - 3}, {x, plot_top_ + kPlotHeight}, {kQuiet, 1, "2 2"});
    // Its label stands over it, or as near as the other two allow.
    const double least = needle_label_x + 76;
    const double most = kPlotRight - 68;
    if (least > most) return;
    canvas_.text({std::clamp(x, least, most), plot_top_ - 5}, "first evicted",
                 {.size = 10, .anchor = "middle", .colour = kQuiet});
  }

  // With its line of the legend. Steps too small to see are left out.
  void draw_curve(const std::vector<Point>& points, const Pen& pen, const std::string& label) {
    std::vector<Point> placed;
    for (const Point& point : points) {
      const Point next = place(point);
      const bool is_apart = placed.empty() || &point == &points.back() ||
                            next.x - placed.back().x + std::abs(next.y - placed.back().y) > 0.7;
      if (is_apart) placed.push_back(next);
    }
    canvas_.polyline(placed, pen);
    canvas_.line({kPlotLeft, y_ + 7}, {kPlotLeft + 24, y_ + 7}, pen);
    y_ = canvas_.paragraph({kPlotLeft + 30, y_}, kRight - kPlotLeft - 30, label, {.size = 10});
  }

  void draw_replies() {
    heading("What the model replied");
    for (const auto& [label, reply] : labelled_replies(explanation_)) {
      const std::string_view colour = reply->score == 1 ? kRightColour : kWrongColour;
      canvas_.text({kRight, y_ + 13}, show_outcome(reply->score),
                   {.anchor = "end", .colour = colour, .bold = true});
      const double top = y_ + 2;
      const std::string held =
          fmt::format("{}: {}% of the answer {}, {:.0f} entries a head", label,
                      show_share(reply->read.value_or(reply->survival.answer)),
                      explanation_.reads ? "read" : "held", reply->entries_per_head);
      Typist typist(canvas_, canvas_.paragraph({kLeft + 8, top}, 380, held, {.size = 10.5}), 3);
      for (const auto& [text, mark] : mark_reply(reply->reply, explanation_.answers)) {
        if (mark == Mark::kMissing) {
          if (reply->score < 1) typist.mark_gap();
        } else if (mark == Mark::kWrong && reply->score < 1) {
          typist.type(text, kWrongColour, "#fbdcd5");
        } else {
          typist.type(text, mark == Mark::kRight ? kRightColour : kQuiet);
        }
      }
      if (reply->reply.empty()) typist.type("(empty)", kQuiet);
      y_ = typist.bottom() + 3;
      canvas_.box({kLeft, top + 1}, {3, y_ - top - 5}, colour);
    }
  }

  static constexpr double kPlotLeft = 50;
  static constexpr double kPlotRight = kRight - 8;
  static constexpr double kPlotHeight = 100;

  const Explanation& explanation_;
  Canvas canvas_;
  double y_ = 0;
  double plot_top_ = 0;
  int plot_tokens_ = 1;
  int steps_ = 0;
};

// With more, a box has no room for both a token and a rank.
constexpr size_t kMostHeadsForRanks = 4;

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
    if (std::ranges::any_of(row, [](const GridBox& box) { return !box.value; }))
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

// `shares` are by layer and query head. Those of the copying heads are outlined, and written out.
Figure query_head_map(const Explanation& explanation, Caption caption, Axis scale,
                      const std::vector<std::vector<double>>& shares, std::string outline_means) {
  ColourGrid grid{.caption = std::move(caption),
                  .rows = GridSide{"layer", numbered(shares.size())},
                  .columns = GridSide{"query head", numbered(shares[0].size())},
                  .scale = std::move(scale)};
  const size_t group = shares[0].size() / explanation.heads[0].size();
  if (group > 1) grid.columns.label += fmt::format(" (each {} share a KV head)", group);
  for (const std::vector<double>& layer : shares) {
    grid.boxes.emplace_back();
    for (const double share : layer) grid.boxes.back().push_back({share});
  }
  for (const CopyHead& head : explanation.reading.heads) {
    const double share = shares[head.layer][head.query_head];
    grid.boxes[head.layer][head.query_head] = {share, whole_percent(share), true};
  }
  if (!explanation.reading.heads.empty()) grid.outline_means = std::move(outline_means);
  return draw_grid(grid);
}

Figure selection_map(const Explanation& explanation) {
  return query_head_map(explanation,
                        {"Which heads read the answer during the reply",
                         "Each query head chooses its own pages. Dark heads skipped the answer's."},
                        percent_axis("share of the answer's entries that the head read"),
                        explanation.reads->by_head,
                        fmt::format("The full cache uses this head to {} the answer.",
                                    reading_verb(explanation.reading)));
}

Figure reading_map(const Explanation& explanation) {
  const AnswerAttention& reading = explanation.reading;
  const bool copies = reading.copied_tokens > 0;
  return query_head_map(
      explanation,
      {fmt::format("Which heads the full cache uses to {} the answer", reading_verb(reading)),
       copies ? "Light heads look at the needle's next token just as the model writes it."
              : "Light heads look at the answer during the reply, which does not quote it."},
      percent_axis(copies ? "mean attention to the token being copied"
                          : "mean attention to the answer's tokens"),
      reading.scores, "The strongest heads.");
}

}  // namespace

Figure draw_explained_story(const Explanation& explanation) {
  return StoryPainter(explanation).paint();
}

std::vector<Figure> draw_explained_maps(const Explanation& explanation) {
  std::vector<Figure> figures;
  if (explanation.compressed.survival.statement_at_end < 1) {
    const bool has_room_for_ranks = explanation.heads[0].size() <= kMostHeadsForRanks;
    figures = {survival_map(explanation), drop_map(explanation, has_room_for_ranks)};
    if (!has_room_for_ranks) figures.push_back(rank_map(explanation));
  }
  if (explanation.reads) figures.push_back(selection_map(explanation));
  figures.push_back(reading_map(explanation));
  return figures;
}

}  // namespace kvstress
