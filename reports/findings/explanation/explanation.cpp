#include "reports/findings/explanation/explanation.h"

#include <algorithm>

namespace kvstress {

std::optional<double> Explanation::survival_in_copy_heads() const {
  if (reading.heads.empty()) return std::nullopt;
  double sum = 0;
  for (const CopyHead& head : reading.heads) sum += history_of(head).survival;
  return sum / static_cast<double>(reading.heads.size());
}

std::optional<std::pair<int, int>> Explanation::tokens_of_drops() const {
  std::optional<std::pair<int, int>> range;
  for (const std::vector<HeadHistory>& layer : heads) {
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

}  // namespace kvstress
