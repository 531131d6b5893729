// A run's own defaults for the keys of policies, each written `name:key=value`. They let a stored
// cell keep its name and its meaning after a key's default has changed.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/options.h"

namespace kvstress {

// Makes them the defaults of a policy that has that name, or that takes it as its `base`.
void prefer_defaults(Options& policy, std::span<const std::string> defaults);

// Those that supply a key to one of the policies.
std::vector<std::string> defaults_in_use(std::span<const std::string> defaults,
                                         std::span<const std::string> policies);

}  // namespace kvstress
