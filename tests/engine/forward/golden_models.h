// The tiny models that transformers saved, with what it says of them. They come from
// scripts/golden/tiny_models.py.
#pragma once

#include <cmath>

#include "common/json.h"
#include "engine/forward/engine.h"
#include "tests/support/support.h"

namespace kvstress::test {

inline std::vector<std::filesystem::path> saved_models() {
  std::vector<std::filesystem::path> folders;
  for (const std::filesystem::path& entry :
       std::filesystem::directory_iterator(fixture("models"))) {
    if (std::filesystem::is_directory(entry)) folders.push_back(entry);
  }
  std::sort(folders.begin(), folders.end());
  return folders;
}

// The largest distance from the log-probabilities of transformers, over a prompt and the cached
// steps after it. Another top token, or a NaN, counts as infinitely far.
inline double distance_from_golden(Engine& engine, const std::filesystem::path& folder) {
  const Json golden = read_json_file(folder / "golden.json");
  const auto ids = golden["ids"].get<std::vector<int>>();
  Sequence sequence = engine.start();
  double distance = 0;
  size_t position = 0;
  for (int count = golden["prompt_tokens"]; position + 1 < ids.size(); count = 1) {
    const Feed feed{.sequence = &sequence,
                    .tokens = std::span(ids).subspan(position, count),
                    .predictions = count,
                    .targets = std::span(ids).subspan(position + 1, count)};
    const std::vector<Prediction> predictions = engine.feed({&feed, 1}).at(0);
    REQUIRE(predictions.size() == count);
    for (const Prediction& prediction : predictions) {
      const double next = golden["next_logprobs"].at(position);
      const double top = golden["top_logprobs"].at(position);
      for (const double error : {prediction.target_logprob - next, prediction.logprob - top}) {
        if (std::isnan(error) || prediction.token != golden["top_ids"][position]) return INFINITY;
        distance = std::max(distance, std::abs(error));
      }
      ++position;
    }
  }
  return distance;
}

}  // namespace kvstress::test
