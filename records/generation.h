// How a cell's replies look, and how they differ from those of `full`.
#pragma once

#include <optional>

namespace kvstress {

// Over the samples that the cell and `full` both have.
struct GenerationChange {
  int n = 0;
  double length_ratio = 0;    // Of the total tokens.
  double diverged_share = 0;  // Of the replies that are not full's, token for token.
  // How many tokens those replies share with full's before they leave it.
  std::optional<double> median_first_divergence;
  // The 95% interval of `length_ratio`. One sample gives none.
  std::optional<double> length_ratio_low;
  std::optional<double> length_ratio_high;

  bool operator==(const GenerationChange&) const = default;
};

struct CellGeneration {
  double mean_tokens = 0;
  double hit_cap_share = 0;
  double loop_share = 0;  // See has_loop().
  std::optional<GenerationChange> vs_full;

  bool operator==(const CellGeneration&) const = default;
};

}  // namespace kvstress
