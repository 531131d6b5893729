#include "common/json.h"
#include "evaluator/gate/output.h"

namespace kvstress {
namespace {

Json check_to_json(const Check& check) {
  Json json = to_json(check.cell);
  json["verdict"] = to_string(check.verdict);
  json["reason"] = check.reason;
  json["check"] = check.limit_name.empty() ? Json() : Json(check.limit_name);
  json["limit"] = check.limit_name.empty() ? Json() : Json(check.limit);
  json["metric"] = check.metric.empty() ? Json() : Json(check.metric);
  json["n"] = check.n;
  json["measured"] = to_json(check.measured);
  json["lost"] = check.lost;
  json["gained"] = check.gained;
  json["samples_to_decide"] = to_json(check.samples_to_decide);
  json["warnings"] = check.warning_messages();
  return json;
}

}  // namespace

std::string gate_json(const GateResult& result) {
  Json json;
  json["schema_version"] = 1;  // Of this document, and not of a run's files.
  json["verdict"] = to_string(result.verdict);
  json["lacks_only_samples"] = result.lacks_only_samples();
  json["run"] = result.run;
  json["baseline"] = to_json(result.baseline);
  json["obstacles"] = result.obstacles;
  json["warnings"] = result.warnings;
  json["checks"] = Json::array();
  for (const Check& check : result.checks) json["checks"].push_back(check_to_json(check));
  return dump_json(json, 2) + "\n";
}

}  // namespace kvstress
