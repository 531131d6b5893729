// `analyze`: what goes on inside a model's layers on a text, and whether the premises of eviction
// hold there.
#pragma once

#include <functional>
#include <string>

#include "evaluator/plan/manifest.h"
#include "evaluator/settings/setting.h"

namespace kvstress {

constexpr int kDefaultPassageTokens = 1024;
constexpr int kLeastPassageTokens = 8;
constexpr int kDefaultPassages = 8;

enum class AnalysisKind { kPersistence, kMlp, kMaps, kError };
inline const std::vector<std::string> kAnalysisNames = {"persistence", "mlp", "maps", "error"};

enum class WeightsKind { kTrained, kRandom };
inline const std::vector<std::string> kWeightsNames = {"trained", "random"};

// A list that is empty was not given, and has its default.
struct AnalysisRequest {
  // Its seed, filler, cells, samples, beyond_window and execution count.
  RunConfig run;
  std::vector<std::string> models;
  std::vector<std::string> revisions;  // Of each model.
  std::vector<WeightsKind> weights = {WeightsKind::kTrained};
  std::vector<AnalysisKind> analyses;
  std::vector<int> lengths;
  std::optional<int> bin;  // Positions that are averaged into one point of a policy's error.
  // Of attention maps. Negative numbers count from the end.
  std::vector<int> positions;
  std::vector<int> layers;
  std::vector<std::string> heads;  // Query heads by number, "all" or "mean".
  bool with_ids = false;           // List the token ids of each passage.
  std::optional<std::string> name;

  bool includes(AnalysisKind analysis) const { return holds(analyses, analysis); }
};

// One of AnalysisRequest::heads.
std::string read_head(Given value);
// A JSON object of settings, or a stored analysis. `settings` read into `request`.
void read_analysis_config(const std::filesystem::path& path, Settings settings,
                          AnalysisRequest& request);

struct AnalysisListener {
  std::function<void(std::string_view)> notice;
  // The model being read, the share of all the work that is done, and which passage it is.
  std::function<void(std::string_view, double, std::string_view)> progress;
};

// The finding, as docs/schemas/analysis.schema.json describes it. Whatever is wrong with the
// request, a model or the text throws before any passage is read.
Json run_analysis(const AnalysisRequest& request, const AnalysisListener& listener);

// What it is stored under. Unless the request names it, other settings give another name.
std::string analysis_name(const AnalysisRequest& request, const Json& finding);

}  // namespace kvstress
