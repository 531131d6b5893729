// What the kinds of failure are called, and the rule that sorts them, for every format.
#pragma once

#include <array>
#include <string_view>

#include "records/cell.h"

namespace kvstress {

struct FailureKind {
  std::string_view head;  // Of a column.
  std::string_view name;
  int CellFailures::*count;
};

inline constexpr std::array kFailureKinds = {
    FailureKind{"full too", "full fails too", &CellFailures::also_uncompressed},
    FailureKind{"evicted", "evicted", &CellFailures::evicted},
    FailureKind{"partly", "partly evicted", &CellFailures::partly_evicted},
    FailureKind{"kept", "kept, but wrong", &CellFailures::kept},
    FailureKind{"unknown", "unknown", &CellFailures::unknown},
};

constexpr std::string_view name_of(NeedleFate fate) {
  return kFailureKinds[1 + static_cast<size_t>(fate)].name;
}

inline constexpr std::string_view kSurvivalRule =
    "Survival is the share of the answer's cache entries, over all layers and KV heads, that were "
    "held when the reply started.";

inline constexpr std::string_view kFailureRule =
    "Where full scored no better, full fails too. Other failures are sorted by the needle. "
    "Evicted: "
    "under half of an answer's entries were held. Kept: every entry of its sentence was held to "
    "the reply's end. Partly evicted: anything between. This says what the cache held; `kvstress "
    "explain` tests whether that was the cause.";

}  // namespace kvstress
