// The JSON of the values that several files share.
#pragma once

#include <optional>

#include "common/json.h"
#include "reports/run.h"

namespace kvstress {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

// An object with the five coordinates.
Json key_to_json(const CellKey& key);
// An object with `value`, `low` and `high`. An infinite end is written as null.
Json interval_to_json(const Interval& interval);

}  // namespace kvstress
