// The weights that a model has before any training, as transformers initialises its family.
#pragma once

#include <filesystem>

#include "engine/model/weights.h"

namespace kvstress {

// Matrices are normal around 0, biases are 0, and norms scale by 1.
struct Initialisation {
  double deviation = 0;
  double residual_deviation = 0;  // Of the two matrices a layer that write to the residual stream.
};

Initialisation read_initialisation(const std::filesystem::path& folder, const ModelConfig& config);

// In the config's number type. Unlike in transformers, the normal distribution has 1,024 levels,
// and a padding token's embedding is not zeroed.
ModelWeights initial_model_weights(const ModelConfig& config, Initialisation initialisation,
                                   uint64_t seed);

}  // namespace kvstress
