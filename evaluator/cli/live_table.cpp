#include "evaluator/cli/live_table.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <numeric>

#include "common/lists.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

using LiveLines = std::vector<std::string>;

constexpr std::string_view kNoScoreYet = "...";
constexpr int kLiveGap = 2;

enum LiveColumn { kName, kCount, kScore, kScoreRange, kChange, kChangeRange, kSize, kStopped };
using LiveRow = std::array<std::string, kStopped + 1>;
// The first to go when the terminal is narrow come first.
constexpr std::array kDispensable = {kScoreRange, kSize, kChangeRange, kChange, kStopped, kCount};

// Keeps the end too, where a cell's budget stands.
std::string squeezed(const std::string& name, int columns) {
  if (display_width(name) <= columns) return name;
  std::u32string characters = code_points(name);
  // No more than these can stay, however long the name is.
  if (const size_t most = std::max(columns, 1); characters.size() > most)
    characters.erase(most / 2, characters.size() - most);
  std::string text;
  do {
    characters.erase(characters.size() / 2, 1);
    text.clear();
    for (size_t i = 0; i < characters.size(); ++i) {
      if (i == characters.size() / 2) text += '~';
      append_utf8(text, characters[i]);
    }
  } while (display_width(text) > std::max(columns, 0));
  return text;
}

class LiveSet {
 public:
  LiveSet(const Manifest& manifest, const PlannedSet& set, std::span<const Cell> cells)
      : set_(set), task_(*find_named(manifest.tasks, set.task)), keys_(set.cells) {
    const Labels labels = labels_by_name(manifest.config);
    for (CellKey& key : keys_) labels.apply(key);
    task_.labels.task = label_of(labels.tasks, task_.name);
    std::ranges::stable_sort(keys_, is_shown_before);
    for (const Cell& cell : cells) {
      if (cell.key.task == set.task && cell.key.length == set.length) cells_[cell.key] = &cell;
    }
    has_one_regime_ = std::ranges::all_of(keys_, [&](const CellKey& key) {
      return !key.regime || key.regime == keys_.back().regime;
    });
  }

  int tall_rows() const { return static_cast<int>(keys_.size()) + 2; }

  // A row for each cell.
  LiveLines tall(int columns) const {
    std::vector<LiveRow> rows = {{"", "n", "score", "[95% CI]", "vs full", "[95% CI]", "memory"}};
    for (const CellKey& key : keys_) rows.push_back(row_of(key));
    const std::array<int, kStopped + 1> widths = widths_within(rows, columns);
    LiveLines lines = {title(columns)};
    for (const LiveRow& row : rows) {
      std::string line = squeezed(row[kName], widths[kName]);
      line.append(widths[kName] - display_width(line), ' ');
      for (int column = kCount; column <= kStopped; ++column) {
        if (widths[column] == 0) continue;
        const bool is_range = column == kScoreRange || column == kChangeRange;
        line += is_range ? fmt::format(" {:<{}}", row[column], widths[column] + kLiveGap - 1)
                         : fmt::format("{:>{}}", row[column], widths[column] + kLiveGap);
      }
      lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
    }
    return lines;
  }

  // "h2o  50%: 85.0  20%: 10.0", and at the end how many cells found no room.
  LiveLines dense(int columns, int rows) const {
    LiveLines lines = {title(columns)};
    std::vector<size_t> cells_before = {0};  // Each line.
    std::string last_name;
    for (size_t i = 0; i < keys_.size(); ++i) {
      const CellKey& key = keys_[i];
      CellKey method = key;
      method.budget.reset();
      const std::string name = name_of_row(method);
      const std::string entry =
          (key.budget ? "  " + show_budget(*key.budget) + ": " : "  ") + row_of(key)[kScore];
      const int room = columns - display_width(entry);
      if (name != last_name || display_width(lines.back()) > room) {
        lines.push_back(squeezed(name, room > 0 ? room : columns));
        cells_before.push_back(i);
      }
      if (room > 0) lines.back() += entry;
      last_name = name;
    }
    if (std::ssize(lines) <= rows) return lines;
    lines.resize(rows);
    lines.back() = fmt::format("and {} more", keys_.size() - cells_before[rows - 1]);
    return lines;
  }

 private:
  std::string title(int columns) const {
    const std::string task = show_task(task_, set_.length);
    const std::optional<Regime> regime =
        has_one_regime_ && !keys_.empty() ? keys_.back().regime : std::nullopt;
    const std::string whole =
        printable(with_regime(task, regime) + ": " + show_metric(task_.metrics.at(0)));
    return squeezed(whole, columns);
  }

  std::string name_of_row(const CellKey& key) const {
    return printable(with_regime(show_method(key), has_one_regime_ ? std::nullopt : key.regime));
  }

  LiveRow row_of(const CellKey& key) const {
    LiveRow row = {name_of_row(key), "0", std::string(kNoScoreYet)};
    const MetricDescription& main = task_.metrics.at(0);
    const CellMetric* metric =
        cells_.contains(key) ? cells_.at(key)->find_metric(main.name) : nullptr;
    if (metric == nullptr) return row;
    row[kCount] = std::to_string(metric->n);
    row[kScore] = show_number(metric->score.value, main.kind);
    row[kScoreRange] = show_interval(metric->score, main.kind);
    if (metric->vs_full) {
      row[kChange] = show_number(metric->vs_full->difference.value, main.kind, Sign::kAlways);
      row[kChangeRange] = show_interval(metric->vs_full->difference, main.kind, Sign::kAlways);
    }
    if (const auto& cache = cells_.at(key)->cache; cache && cache->ratio_to_full)
      row[kSize] = show_ratio(*cache->ratio_to_full);
    if (set_.stopped_at.contains(key)) row[kStopped] = "stopped";
    return row;
  }

  // 0 for a column that is left out. A long name gives way before any number does.
  static std::array<int, kStopped + 1> widths_within(const std::vector<LiveRow>& rows,
                                                     int columns) {
    constexpr int kNameWorthKeeping = 28;
    std::array<int, kStopped + 1> widths{};
    for (const LiveRow& row : rows) {
      for (size_t i = 0; i < row.size(); ++i)
        widths[i] = std::max(widths[i], display_width(row[i]));
    }
    const auto room_for_name = [&] {
      return std::accumulate(widths.begin() + kCount, widths.end(), columns, [](int room, int one) {
        return one == 0 ? room : room - one - kLiveGap;
      });
    };
    for (const LiveColumn column : kDispensable) {
      if (room_for_name() < std::min(widths[kName], kNameWorthKeeping)) widths[column] = 0;
    }
    if (room_for_name() < 0) widths[kScore] = 0;
    widths[kName] = std::min(widths[kName], room_for_name());
    return widths;
  }

  const PlannedSet& set_;
  TaskDescription task_;
  std::vector<CellKey> keys_;
  std::map<CellKey, const Cell*> cells_;
  bool has_one_regime_ = true;
};

}  // namespace

std::vector<std::string> live_table(const Manifest& manifest, size_t current,
                                    std::span<const Cell> cells, int columns, int rows) {
  const LiveSet set(manifest, manifest.plan.at(current), cells);
  if (set.tall_rows() > rows) return set.dense(columns, rows);
  LiveLines lines = set.tall(columns);
  while (current-- > 0) {
    const LiveSet earlier(manifest, manifest.plan[current], cells);
    if (std::ssize(lines) + earlier.tall_rows() + 1 > rows) break;
    LiveLines above = earlier.tall(columns);
    above.emplace_back();
    lines.insert(lines.begin(), above.begin(), above.end());
  }
  return lines;
}

}  // namespace kvstress
