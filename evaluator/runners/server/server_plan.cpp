#include "evaluator/runners/server/server_plan.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>

#include "common/error.h"
#include "common/lists.h"
#include "datasets/net/http.h"
#include "evaluator/plan/build.h"
#include "evaluator/runners/server/api_key.h"
#include "evaluator/runners/server/queries.h"
#include "records/references.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

void refuse_given(const RunConfig& config, std::initializer_list<std::string_view> names,
                  std::string_view why) {
  for (const std::string_view name : names) {
    if (holds(config.given, name)) throw Error("--{} has no meaning {}", name, why);
  }
}

// The same for all spellings of one address that can be told without a name server.
std::string target_of(const std::string& url) {
  std::string origin = origin_of(url);
  if (is_loopback(url)) {
    for (const std::string_view alias : {"//localhost:", "//[::1]:", "//0.0.0.0:"}) {
      const size_t at = origin.find(alias);
      if (at != std::string::npos) origin.replace(at, alias.size(), "//127.0.0.1:");
    }
  }
  const size_t path = url.find('/', url.find("://") + 3);
  return origin + (path == std::string::npos ? "" : url.substr(path));
}

}  // namespace

void resolve_endpoints(RunConfig& config) {
  if (config.endpoints.empty()) {
    return refuse_given(config, {"concurrency", "timeout", "retries"}, "without --endpoint");
  }
  refuse_given(config, {"policies", "budgets", "regimes", "kv"},
               "with --endpoint: each endpoint is a cell, and its server decides what is kept");
  refuse_given(config, {"device", "precision", "simd", "threads", "memory-limit"},
               "with --endpoint: the servers do the computing. --concurrency sets their load");
  if (find_endpoint(config.endpoints, kFullPolicy) == nullptr) {
    throw Error("one endpoint must be named full, as the reference: add --endpoint full=URL");
  }
  for (const Endpoint& endpoint : config.endpoints) {
    if (origin_of(endpoint.url).empty()) {
      throw Error("endpoint {}: the URL's host or port is not valid", endpoint.name);
    }
  }
  config.kv.clear();
  for (Grid& grid : config.grids) {
    grid = {grid.tasks, grid.lengths, {}, {}, {}, grid.samples};
    for (const std::string& spec : grid.tasks) {
      if (make_task(spec)->kind() == RequestKind::kGenerate) continue;
      throw Error(
          "{} is scored from log-probabilities, and endpoints are only asked for replies; leave it "
          "out, or run it without --endpoint",
          spec);
    }
  }
}

void check_targets(const RunConfig& config, std::string_view model_name) {
  std::map<std::pair<std::string, std::string>, std::string> names;
  for (const Endpoint& endpoint : config.endpoints) {
    const ApiKey readable(endpoint);
    const std::string model = served_model(endpoint, model_name);
    const auto [first, is_new] = names.insert({{target_of(endpoint.url), model}, endpoint.name});
    if (is_new) continue;
    throw Error(
        "the endpoints {} and {} are the same target, the model \"{}\" at {}, so comparing them "
        "would show nothing",
        first->second, endpoint.name, model, endpoint.url);
  }
}

std::vector<std::string> endpoint_warnings(std::span<const Endpoint> endpoints) {
  std::vector<std::string> warnings;
  const Endpoint& full = *find_endpoint(endpoints, kFullPolicy);
  for (const Endpoint& endpoint : endpoints) {
    if (endpoint.api == full.api && endpoint.extras == full.extras) continue;
    warnings.push_back(fmt::format(
        "{} is not asked as full is (api or extras), so a difference may come from the requests.",
        endpoint.name));
  }
  return warnings;
}

PlannedSet plan_endpoint_cells(const RunConfig& config, const WorkSet& set,
                               const PromptFormat& format) {
  PlannedSet planned{set.name, set.length, set.samples->size()};
  const Sample first = set.samples->sample(0);
  for (const Endpoint& endpoint : config.endpoints) {
    queries_of(first, endpoint, {.format = format}, planned.name());
    planned.cells.insert(endpoint.name == kFullPolicy ? planned.cells.begin() : planned.cells.end(),
                         CellKey{set.name, set.length, endpoint.name});
  }
  return planned;
}

Origin server_origin() {
  using namespace std::chrono;
  const system_clock::time_point now = system_clock::now();
  const std::time_t whole = system_clock::to_time_t(now);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&whole, &parts));
  const auto fraction = duration_cast<microseconds>(now.time_since_epoch() % seconds(1));
  return {.build = std::string(build_id()),
          .device = std::string(kServerDevice),
          .asked_at = fmt::format("{}.{:06}Z", text.data(), fraction.count())};
}

std::string served_model(const Endpoint& endpoint, std::string_view model_name) {
  return endpoint.model.empty() ? std::string(model_name) : endpoint.model;
}

}  // namespace kvstress
