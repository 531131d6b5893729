// What `analyze` is asked to do. Flags and config files both set these fields.
#pragma once

#include <functional>

#include "common/json_fwd.h"
#include "evaluator/settings/config.h"

namespace kvstress {

constexpr int kDefaultPassageTokens = 1024;
constexpr int kLeastPassageTokens = 8;
constexpr int kDefaultPassages = 8;

// A list that is empty was not given, and has its default.
struct AnalysisRequest {
  // Its seed, filler, budgets, regimes, samples, beyond_window and execution count.
  RunConfig run;
  std::vector<std::string> models;
  std::vector<std::string> revisions;  // Of each model.
  std::vector<std::string> weights = {"trained"};
  std::vector<std::string> analyses;
  std::vector<int> lengths;
  std::vector<std::string> policies;
  bool names_cells = false;  // Policies, budgets or regimes were given.
  std::optional<int> bin;    // Positions that are averaged into one point of a policy's error.
  // Of attention maps. Negative numbers count from the end.
  std::vector<int> positions;
  std::vector<int> layers;
  std::vector<std::string> heads;  // Query heads by number, "all" or "mean".
  bool with_ids = false;           // List the token ids of each passage.
  std::optional<std::string> name;

  bool metadata_request(std::string_view analysis) const;
};

// The flags of `analyze` that are settings, without their dashes.
std::vector<std::string> analysis_setting_names();
// As apply_setting does for a run.
void apply_analysis_setting(AnalysisRequest& request, const std::string& name,
                            std::span<const std::string> values, const std::string& what,
                            bool is_stored = false);
// A JSON object of settings, or a stored analysis.
AnalysisRequest read_analysis_config(const std::filesystem::path& path);

// Fills in the models, analyses and policies. `notice` hears of settings that have no effect.
AnalysisRequest resolve_request(AnalysisRequest request,
                                const std::function<void(std::string_view)>& notice);
// What read_analysis_config reads.
Json request_to_json(const AnalysisRequest& request);

}  // namespace kvstress
