// What, besides the compression, makes the scores of runs differ that are shown side by side.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/views.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// Any other setting is taken to change results, so that a new one is not overlooked. These choose
// the cells, or are compared by their effect.
constexpr std::array<std::string_view, 17> kNotCompared = {
    "tasks",      "lengths",  "policies", "budgets",  "regimes",      "samples",
    "extensions", "plan",     "shard",    "endpoint", "model",        "seed",
    "filler",     "data_dir", "chat",     "fewshot",  "beyond_window"};

struct RunTraits {
  explicit RunTraits(const Report& of)
      : report(of),
        config(parse_json(of.config_json, "the run's config")),
        model(parse_json(of.model_json, "the run's model")),
        environment(parse_json(of.environment_json, "the run's environment")) {}

  const Report& report;
  Json config;
  Json model;
  Json environment;
};

// Empty if it is not known.
std::string text_at(const Json& object, const std::string& key) {
  const Json value = object.is_object() ? object.value(key, Json()) : Json();
  if (value.is_boolean()) return value.get<bool>() ? "on" : "off";
  return value.is_null() ? "" : value.is_string() ? value.get<std::string>() : dump_json(value);
}

class Comparison {
 public:
  Comparison(const RunTraits& a, const RunTraits& b) : a_(a), b_(b) {
    bool share_a_task = false;
    CellKey last;
    for (const Cell& cell : a.report.cells) {
      if (std::exchange(last, cell.key.full()) == cell.key.full()) continue;
      const auto twin = std::ranges::find_if(
          b.report.cells, [&](const Cell& other) { return other.key.full() == last; });
      if (twin == b.report.cells.end()) continue;
      share_a_task = true;
      compare_cells(cell, *twin);
    }
    if (!share_a_task) return;
    note(samples, "seed", text_at(a.config, "seed"), text_at(b.config, "seed"));
    compare_settings();
    compare_models();
    compare_environments();
  }

  std::vector<std::string> samples;     // Why the prompts differ.
  std::vector<std::string> conditions;  // Why the answers to one prompt may.

 private:
  static bool differ(const std::string& one, const std::string& other) {
    return !one.empty() && !other.empty() && one != other;
  }
  static void note(std::vector<std::string>& found, std::string_view what, const std::string& one,
                   const std::string& other) {
    if (differ(one, other)) add_new(found, fmt::format("{} {} and {}", what, one, other));
  }

  // Each is the first of its task and length.
  void compare_cells(const Cell& cell, const Cell& twin) {
    const TaskDescription& one = a_.report.task(cell.key.task);
    const TaskDescription& other = b_.report.task(cell.key.task);
    if (differ(one.data_digest, other.data_digest)) {
      add_new(samples, (one.is_probe ? "other filler for " : "other data for ") + one.name);
    }
    note(samples, one.name + " with fewshot", std::to_string(one.fewshot),
         std::to_string(other.fewshot));
    // An unfinished run has a warning of its own, and cells of many sizes.
    if (a_.report.finished && b_.report.finished) {
      note(samples, one.name + " with n =", std::to_string(cell.n), std::to_string(twin.n));
    }
    if (cell.is_reference() && twin.is_reference() && cell.cache && twin.cache) {
      note(conditions, "kv", cell.cache->use.number_type, twin.cache->use.number_type);
    }
  }

  void compare_settings() {
    // `--chat auto` is on or off by the model.
    const auto chat = [](const RunTraits& run) -> std::string {
      if (text_at(run.config, "chat").empty()) return "";
      return text_at(run.model, "template_sha256").empty() ? "off" : "on";
    };
    note(samples, "chat", chat(a_), chat(b_));
    // Predictions have no settings.
    if (!a_.config.contains("tasks") || !b_.config.contains("tasks")) return;
    for (const Json* config : {&a_.config, &b_.config}) {
      for (const auto& item : config->items()) {
        const auto value = [&](const RunTraits& run) {
          return run.config.contains(item.key()) ? text_at(run.config, item.key()) : "unset";
        };
        if (std::ranges::count(kNotCompared, item.key()) > 0) continue;
        note(conditions, item.key(), value(a_), value(b_));
      }
    }
    if (differ(text_at(a_.config, "endpoint"), text_at(b_.config, "endpoint"))) {
      conditions.emplace_back("other endpoints");
    }
  }

  void compare_models() {
    if (a_.report.model_name != b_.report.model_name) return;
    for (const auto& [key, what] : {std::pair("weights_sha256", "other weights"),
                                    {"config_sha256", "another config.json"},
                                    {"tokenizer_sha256", "another tokenizer"},
                                    {"template_sha256", "another chat template"}}) {
      if (differ(text_at(a_.model, key), text_at(b_.model, key))) {
        conditions.push_back(what + std::string(" under the model's name"));
      }
    }
  }

  void compare_environments() {
    const Json& one = a_.environment;
    const Json& other = b_.environment;
    for (const char* key : {"device", "simd", "build"}) {
      note(conditions, key, text_at(one, key), text_at(other, key));
    }
    const auto engine = [](const Json& of) {
      return of.contains("engine") ? text_at(of, "engine") : "native";
    };
    if (one.contains("device") && other.contains("device"))
      note(conditions, "engine", engine(one), engine(other));
    const Json sources = one.value("policy_sources", Json::object());
    const Json other_sources = other.value("policy_sources", Json::object());
    for (const auto& [spec, digest] : sources.items()) {
      if (differ(text_at(sources, spec), text_at(other_sources, spec))) {
        conditions.push_back("another source of " + spec);
      }
    }
  }

  const RunTraits& a_;
  const RunTraits& b_;
};

}  // namespace

void warn_of_differences(std::span<StoredRun> runs) {
  if (runs.size() < 2) return;
  const std::vector<std::string> labels = run_labels(runs);
  std::vector<RunTraits> facts;
  for (const StoredRun& run : runs) facts.emplace_back(run.report);
  for (size_t i = 1; i < runs.size(); ++i) {
    Report& report = runs[i].report;
    // Only against the first run that differs, so that many runs give few warnings.
    for (size_t earlier = 0; earlier < i; ++earlier) {
      Comparison found(facts[earlier], facts[i]);
      // Where the runs go by their folders, nothing else shows it.
      const std::string& model = runs[earlier].report.model_name;
      if (labels[i] != report.model_name && model != report.model_name) {
        found.conditions.push_back(fmt::format("model {} and {}", model, report.model_name));
      }
      const auto warn = [&](std::string_view how, const std::vector<std::string>& causes) {
        if (causes.empty()) return;
        report.warnings.push_back(
            {fmt::format("{} and {} {}: {}", labels[earlier], labels[i], how, join(causes, "; "))});
      };
      warn("did not see the same samples", found.samples);
      warn("were not run alike", found.conditions);
      if (!found.samples.empty() || !found.conditions.empty()) break;
    }
  }
}

}  // namespace kvstress
