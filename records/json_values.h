// The JSON of the values that several files share.
#pragma once

#include <optional>

#include "common/json.h"
#include "records/json_field.h"
#include "records/run.h"

namespace kvstress {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <typename Item>
Json list_to_json(const std::vector<Item>& items, Json (*convert)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

// An object with the five coordinates.
Json key_to_json(const CellKey& key);
CellKey parse_cell_key(const JsonField& json);
// The members `needle_survival` and `needle_detail` of an object.
void add_needle_survival(Json& json, const NeedleSurvival& survival);
NeedleSurvival parse_needle_survival(const JsonField& json);
// An object with `value`, `low` and `high`. An infinite end is written as null.
Json interval_to_json(const Interval& interval);
Interval parse_interval(const JsonField& json, std::string_view value_key = "value");
Json description_to_json(const MetricDescription& metric);
MetricDescription parse_description(const JsonField& json);

}  // namespace kvstress
