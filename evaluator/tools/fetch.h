// Prepares a machine that has no network.
#pragma once

#include "evaluator/settings/config.h"

namespace kvstress {

struct FetchedInputs {
  std::string model;  // `id@commit`, or an absolute path.
  std::filesystem::path folder;
  std::vector<std::string> data_sources;
};

// Downloads and checks the model, the data of the config's tasks and its filler. A config with no
// grids has no tasks.
FetchedInputs fetch_inputs(RunConfig config, bool with_weights);

}  // namespace kvstress
