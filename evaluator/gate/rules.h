// What a gate demands, and of which cells.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/run.h"

namespace kvstress {

struct Limits {
  std::optional<std::string> metric;  // By default, the task's main metric.
  std::optional<double> max_drop;
  std::optional<double> min_reference;
  std::optional<double> floor;
  std::optional<double> ceiling;
  // All three count the policy's own state.
  std::optional<double> max_peak_bytes;
  std::optional<double> max_mean_bytes;
  std::optional<double> max_memory_ratio;
  std::optional<bool> observed;
  std::optional<bool> skip;

  // Takes every limit that `other` sets.
  void override_with(const Limits& other);
  bool demands_anything() const;
};

// The metric that `max_drop` is on. It throws if the task lacks it, or the limit does not suit it.
const MetricDescription& judged_metric(const TaskDescription& task, const Limits& limits);

// A coordinate must match one of its patterns, in which `*` stands for any text. One that has no
// patterns always matches.
struct CellSelector {
  std::vector<std::string> task;
  std::vector<std::string> length;
  std::vector<std::string> policy;
  std::vector<std::string> budget;
  std::vector<std::string> regime;

  bool matches(const CellKey& key) const;
};

struct GateRule {
  std::string place;  // For messages: "gate.json: rules[2]".
  CellSelector cells;
  Limits limits;
};

struct GateRules {
  Limits defaults;
  std::vector<GateRule> rules;  // Where several match a cell, the later wins, limit by limit.

  Limits limits_for(const CellKey& key) const;
  // Whether some cell may be held to a `max_drop`.
  bool compares() const;
  // A rule or a name that chooses none of these has a typing error, or guards a cell that is gone.
  void refuse_idle_names(std::span<const CellKey> cells) const;
};

GateRules parse_gate_rules(std::string_view text, std::string_view source);
GateRules read_gate_rules(const std::filesystem::path& file);

}  // namespace kvstress
