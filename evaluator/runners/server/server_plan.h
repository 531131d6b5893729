// What a run on servers may ask for, and which cells it has.
#pragma once

#include "evaluator/plan/workload.h"

namespace kvstress {

// Refuses settings that have no effect, with endpoints or without, and tasks that a server cannot
// answer. With endpoints, it empties the grids' policies. The tasks are resolved.
void resolve_endpoints(RunConfig& config);

// Refuses two endpoints that would ask one server for one model, and a key that cannot be read.
void check_targets(const RunConfig& config, std::string_view model_name);

// Sentences for the run's warnings.
std::vector<std::string> endpoint_warnings(std::span<const Endpoint> endpoints);

// A cell for each endpoint. It refuses a set whose prompts one of them cannot take.
PlannedSet plan_endpoint_cells(const RunConfig& config, const WorkSet& set,
                               const PromptFormat& format);

// The origin of what servers answer from now on.
Origin server_origin();

// The name by which the endpoint is asked for the model.
std::string served_model(const Endpoint& endpoint, std::string_view model_name);

}  // namespace kvstress
