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
  std::string name;  // Such as "tasks" or "policy-suites".
  std::vector<CatalogueItem> items;
};

std::vector<CatalogueSection> catalogue();
// Only the section or the item of that name. An unknown one is an Error that lists them.
std::vector<CatalogueSection> catalogue_of(std::string_view name);
// An object with a list of objects for each section, whose name has `_` for `-`.
std::string catalogue_to_json(const std::vector<CatalogueSection>& sections);

}  // namespace kvstress
