// A policy as users write it: a scorer, and the options that all policies share.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/budget.h"
#include "common/options.h"
#include "engine/model/config.h"
#include "engine/policies/scorer.h"

namespace kvstress {

// A policy's rules at one budget.
struct Eviction {
  int budget = 0;
  Protection protection;
  int drop = 1;

  // What a head above its budget is left with in `streaming`.
  int streaming_keep() const;
  bool protection_fills_budget() const;
};

class Policy {
 public:
  // Throws on an unknown name or key, listing the valid ones.
  explicit Policy(std::string_view spec);

  // As typed.
  const std::string& spec() const { return spec_; }
  const std::string& name() const { return name_; }
  // The keys that it takes, with their defaults.
  const std::vector<OptionInfo>& options() const { return options_; }
  // The cache's number type, such as "f32".
  const std::string& kv() const { return kv_; }

  // False for `full`, which has no budget, regime or scorer.
  bool evicts() const { return scorer_ != nullptr; }
  const Scorer& scorer() const { return *scorer_; }
  Needs needs() const;
  Eviction eviction(int budget) const;

  // Why it has no meaning on this model, if so.
  std::optional<std::string> why_not(const ModelConfig& model) const;
  // Why it has no meaning in this regime, if so.
  std::optional<std::string> why_not(Regime regime) const;

 private:
  std::string spec_;
  std::string name_;
  std::vector<OptionInfo> options_;
  std::string kv_;
  std::unique_ptr<Scorer> scorer_;
  Defaults amounts_;
  bool reindex_ = false;
};

struct PolicyEntry {
  std::string_view name;
  std::string_view summary;
  std::string_view paper;
  std::unique_ptr<Scorer> (*make)(Options&);  // None for `full`.
};

// `full` comes first.
std::span<const PolicyEntry> all_policies();

}  // namespace kvstress
