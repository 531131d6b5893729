// What this build offers, for `list`.
#pragma once

#include <string>
#include <vector>

#include "common/options.h"

namespace kvstress {

struct CatalogueItem {
  std::string name;
  std::string summary;
  // Lists of further facts, such as {"regimes", {"streaming"}}.
  std::vector<std::pair<std::string, std::vector<std::string>>> facts;
  std::vector<OptionInfo> options;
};

struct CatalogueSection {
  std::string name;  // "tasks", "suites", "policies", "regimes" or "simd".
  std::vector<CatalogueItem> items;
};

std::vector<CatalogueSection> catalogue();
// An object with a list of objects for each section.
std::string catalogue_to_json(const std::vector<CatalogueSection>& sections);

}  // namespace kvstress
