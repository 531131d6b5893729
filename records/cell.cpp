#include "records/cell.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/lists.h"

namespace kvstress {
namespace {

std::optional<std::pair<Budget::Unit, double>> budget_rank(const std::optional<std::string>& text) {
  return text ? std::optional(Budget(*text).rank()) : std::nullopt;
}

}  // namespace

std::string CellWarning::message(int n) const {
  return samples ? fmt::format("{} of {} samples: {}", *samples, n, text) : text;
}

std::vector<std::string> messages_of(const std::vector<CellWarning>& warnings, int n) {
  return list_of(warnings, [&](const CellWarning& warning) { return warning.message(n); });
}

bool Cell::has_warning(WarningCode code) const {
  return std::ranges::find(warnings, code, &CellWarning::code) != warnings.end();
}

Cell InapplicableCell::as_cell() const {
  return {.key = key, .warnings = {{WarningCode::kNotApplicable, "not applicable: " + reason}}};
}

const CellMetric* Cell::find_metric(std::string_view metric) const {
  return find_named(metrics, metric);
}

bool is_shown_before(const CellKey& a, const CellKey& b) {
  const auto rank = [](const CellKey& key) {
    return std::tuple(key.length, !key.is_full(), key.regime, key.policy, budget_rank(key.budget),
                      key.budget);
  };
  return rank(a) < rank(b);
}

}  // namespace kvstress
