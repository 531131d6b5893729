// A search's document, as its page reads it.
#pragma once

#include "reports/findings/finding.h"

namespace kvstress {

struct ShownConfirmation {
  std::string verdict;
  std::string reason;
  int n = 0;
  std::optional<Interval> drop;
  std::vector<std::string> warnings;
};

struct ShownRung {
  CellKey cell;
  std::string screening;
  std::string obstacle;
  int n = 0;
  std::optional<Interval> drop;
  std::optional<Interval> full;
  std::optional<double> memory_ratio;
  std::optional<ShownConfirmation> confirmation;
};

struct ShownSearch {
  bool over_length = false;
  double max_drop = 0;
  MetricDescription metric;
  int64_t samples = 0;
  int64_t fewest_samples = 0;
  std::vector<ShownRung> rungs;  // At least one.
  std::optional<size_t> safe_up_to;

  // "2.5x", or "2048 tokens".
  std::string label(size_t rung) const;
  // "h2o, streaming, on uuid at 2048 tokens"
  std::string subject() const;
  // "Safe up to 2.5x on this task", or "Undecided".
  std::string verdict() const;
};

Figure draw_search_plot(const ShownSearch& search, const std::string& model);
FindingPage draw_search(const JsonField& document);

}  // namespace kvstress
