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
#include "engine/policies/kv_options.h"
#include "engine/policies/sharing.h"

namespace kvstress {

inline constexpr std::string_view kPressPolicy = "press";

class EntryEncoder;
class Selector;

// A policy's rules at one budget.
struct Eviction {
  int budget = 0;
  Protection protection;
  int drop = 1;
  double share = 1;  // An encoder's budget, in place of the entries.

  // With the draw for ties, and the window, as they are for an eviction in this layer now.
  Protection protection_in(const LayerView& layer, int tokens_ahead = 0) const;
  // False if the layer's sliding window alone keeps it within the budget.
  bool binds(const AttentionShape& shape) const { return budget < shape.most_visible(); }
  // What a head above its budget is left with in `streaming`.
  int streaming_keep() const;
  bool protection_fills_budget() const;
};

// In tokens, for Defaults::kept.
struct PromptLengths {
  int whole = 0;
  int question = 0;
};

// What a run sets for the keys that its policies leave out.
struct PolicyDefaults {
  KvFormat kv;
  std::vector<std::string> keys;  // See common/options.h.
};

class Policy {
 public:
  // Throws on an unknown name or key, listing the valid ones.
  explicit Policy(std::string_view spec, const PolicyDefaults& defaults = {});

  // As typed.
  const std::string& spec() const { return spec_; }
  const std::string& name() const { return name_; }
  // The keys that it takes, with their defaults.
  const std::vector<OptionInfo>& options() const { return options_; }
  // The cache's number type, such as "f32".
  std::string kv() const { return kv_.format.name(); }
  // That of the answer. The prompt is read in that of cache_spec(), which may be the run's.
  const KvFormat& kv_format() const { return kv_.format; }
  // That of the run, and so of the `full` that it is measured against.
  const KvFormat& run_kv() const { return run_kv_; }
  // Whether it rounds entries in a way that `full` does not.
  bool quantises() const;

  // False for `full`, which has no budget, regime or scorer.
  bool evicts() const { return scorer_ != nullptr; }
  // One of kvpress's presses, which has none of the keys that policies share.
  bool is_press() const { return name_ == kPressPolicy; }
  const Scorer& scorer() const { return *scorer_; }
  MethodKind kind() const { return evicts() ? scorer_->kind() : MethodKind::kEvicts; }
  // Each is null for a method of another kind.
  const Selector* selector() const;
  const EntryEncoder* encoder() const;
  bool keeps_all_entries() const { return kind() != MethodKind::kEvicts; }
  // Whether it selects or encodes in this layer, of a sequence that reaches `length` tokens. It
  // leaves a layer alone whose sliding window will drop entries.
  bool edits_layer(const AttentionShape& shape, int length) const;
  const Sharing& sharing() const { return sharing_; }
  CacheSpec cache_spec(PromptLengths prompt = {}) const;
  MetadataRequest metadata_request() const {
    return evicts() ? scorer_->metadata_request() : MetadataRequest{};
  }
  // Of a Python policy's code or a calibration file, which the build id does not cover.
  std::optional<std::string> source_digest() const {
    return evicts() ? scorer_->source_digest() : std::nullopt;
  }
  Eviction eviction(int budget, PromptLengths prompt = {}) const;
  // One for each layer. `tokens` is what the budget is a share of.
  std::vector<Eviction> layer_evictions(int budget, int tokens, int layers,
                                        PromptLengths prompt = {}) const;

  // Why it has no meaning on this model, if so.
  std::optional<std::string> why_not(const ModelConfig& model) const;
  // Why it cannot run on this back end, if so.
  std::optional<std::string> why_not(const Backend& backend) const;
  // Why this kind of budget has no meaning for it, if so.
  std::optional<std::string> why_not(const Budget& budget) const;
  // Why it has no meaning in this regime, if so.
  std::optional<std::string> why_not(Regime regime) const;

 private:
  bool edits_cache() const { return keeps_all_entries() || (evicts() && scorer_->rewrites()); }
  std::optional<std::string> why_not_edit(const ModelConfig& model) const;

  std::string spec_;
  std::string name_;
  std::vector<OptionInfo> options_;
  KvFormat run_kv_;
  KvChoice kv_;
  std::unique_ptr<Scorer> scorer_;
  Sharing sharing_;
  Defaults amounts_;
  Ties ties_ = Ties::kOlder;
  bool reindex_ = false;
};

struct PolicyEntry {
  std::string_view name;
  std::string_view summary;
  std::string_view paper;
  std::unique_ptr<Scorer> (*make)(Options&);  // None for `full`.
  bool can_be_base = true;
};

// `full` comes first.
std::span<const PolicyEntry> all_policies();

struct PolicySuite {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string> specs;
};
std::vector<PolicySuite> all_policy_suites();

// Replaces suites by their members, which take the suite's keys, and `key=a+b` by a spec a value.
std::vector<std::string> expand_policies(std::span<const std::string> specs);

}  // namespace kvstress
