// Rotary positions (Su et al. 2021, arXiv:2104.09864), as transformers 4 and 5 write them down.
#pragma once

#include <optional>
#include <string_view>

#include "engine/model/config.h"
#include "engine/model/config_file.h"

namespace kvstress {

// Where version 4 kept a family's settings. Version 5 has them all in rope_parameters.
struct RotaryKeys {
  std::string_view theta = "rope_theta";
  std::string_view share = "partial_rotary_factor";
  // How much of a head rotates by default. None if the family always rotates all of it.
  std::optional<double> default_share;
};

RotaryConfig read_rotary(const ConfigFile& file, int head_dim, int stated_positions,
                         const RotaryKeys& keys = {});

// Users switch YaRN on by adding it to a config whose stated positions stay the original ones. The
// model then has `factor` times as many.
int positions_after_scaling(const ConfigFile& file, int stated_positions);

}  // namespace kvstress
