#include "engine/policies/scorer.h"

namespace kvstress {

int read_history(Options& options) {
  return options.integer("history", 400, 1, kMaxRecentQueries, "recent queries that score");
}

int read_moment_sinks(Options& options) {
  return options.integer("sinks", 4, 0, kMaxRecentQueries,
                         "first tokens that are kept, and left out of the statistics");
}

int read_future_positions(Options& options) {
  return options.integer("future", 512, 1, 1 << 24, "coming positions whose rotation is averaged");
}

int read_query_window(Options& options, int fallback) {
  return options.integer("recent", fallback, 1, kMaxRecentQueries,
                         "last tokens that are kept, and whose queries score the rest");
}

int read_pool_width(Options& options, int fallback) {
  const int width = options.integer("pool", fallback, 1, 1023, "neighbouring entries pooled; odd");
  if (width % 2 == 0) options.refuse("pool must be odd, so that it is centred on an entry");
  return width;
}

}  // namespace kvstress
