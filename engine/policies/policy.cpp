#include "engine/policies/policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/lists.h"
#include "common/rng.h"
#include "common/text.h"
#include "engine/policies/encoder.h"
#include "engine/policies/python/function.h"
#include "engine/policies/selector.h"
#include "kernels/layer_cache.h"
#include "kernels/selection.h"

namespace kvstress {
namespace {

constexpr int kMaxAmount = 1 << (kPositionBits - 1);

const PolicyEntry& find_entry(const Options& options) {
  // Not in the table, whose every entry runs under its bare name.
  static constexpr PolicyEntry kPython{.name = kPythonPolicy, .make = make_python_scorer};
  static constexpr PolicyEntry kPress{.name = kPressPolicy, .make = make_press};
  if (options.name() == kPython.name) return kPython;
  if (options.name() == kPress.name) return kPress;
  std::vector<std::string> names;
  for (const PolicyEntry& entry : all_policies()) {
    if (entry.name == options.name()) return entry;
    names.emplace_back(entry.name);
  }
  std::vector<std::string> suites = names_in(all_policy_suites());
  throw Error(
      "unknown policy \"{}\"; the policies are: {}, press:name=NAME for one of kvpress's, and "
      "py:file=FILE:fn=NAME for one of your own; the suites are: {}",
      options.name(), join(names, ", "), join(suites, ", "));
}

Amount read_amount(Options& options, std::string_view key, Amount fallback, int min,
                   std::string_view help) {
  const std::string described =
      fallback.divisor > 0 ? fmt::format("B/{}", fallback.divisor) : std::to_string(fallback.fixed);
  const std::optional<std::string> typed = options.text(key, described, help);
  if (!typed) return fallback;
  const bool of_budget = ascii_lower(*typed).starts_with("b/");
  const std::optional<int64_t> number = parse_integer(typed->substr(of_budget ? 2 : 0));
  if (!number || *number < (of_budget ? 1 : min) || *number > kMaxAmount) {
    options.refuse(fmt::format(
        "{} must be a number of entries from {} to {}, or a part of the budget such as B/2, not "
        "\"{}\"",
        key, min, kMaxAmount, *typed));
  }
  const int value = static_cast<int>(*number);
  return of_budget ? budget_over(value) : Amount{value};
}

}  // namespace

Protection Eviction::protection_in(const LayerView& layer, int tokens_ahead) const {
  const int seen = layer.cache.tokens_seen() + tokens_ahead;
  Protection now = protection;
  now.first_visible = layer.shape().first_visible(seen);
  // Each eviction draws again, or earlier winners would go on winning. A layer's heads share the
  // draw, since some policies need them to keep the same entries.
  if (now.ties == Ties::kRandom) {
    now.tie_seed =
        Rng(layer.metadata.random_seed).derive("ties").derive(layer.index).derive(seen).next();
  }
  return now;
}

int Eviction::streaming_keep() const {
  return std::max(budget + 1 - drop, std::min(budget, protection.sinks + protection.recent));
}

bool Eviction::protection_fills_budget() const {
  return protection.sinks + protection.recent >= budget;
}

Policy::Policy(std::string_view spec, const PolicyDefaults& defaults) : run_kv_(defaults.kv) {
  assert(run_kv_.residual() == Residual::kNone);
  Options options("policy", spec);
  prefer_defaults(options, defaults.keys);
  spec_ = options.spec();
  name_ = options.name();
  if (const PolicyEntry& entry = find_entry(options); entry.make != nullptr) {
    scorer_ = entry.make(options);
    amounts_ = scorer_->defaults();
  }
  if (is_press()) {
    kv_.format = run_kv_;
    options.refuse_unknown_keys();
    options_ = options.asked();
    return;
  }
  if (evicts()) sharing_ = Sharing(options, *scorer_);
  amounts_.sinks = read_amount(options, "sinks", amounts_.sinks, 0, "first tokens that are kept");
  amounts_.recent = read_amount(options, "recent", amounts_.recent, 0, "last tokens that are kept");
  amounts_.drop =
      read_amount(options, "drop", amounts_.drop, 1, "entries evicted at a time in streaming");
  const std::string ties =
      options.choice("ties", {"older", "newer", "random"}, "which of two equal scores goes");
  ties_ = ties == "older" ? Ties::kOlder : ties == "newer" ? Ties::kNewer : Ties::kRandom;
  reindex_ = options.choice("positions", {"original", "slots"},
                            "whether kept keys are re-indexed without gaps") == "slots";
  kv_ = read_kv_options(options, run_kv_);
  if (evicts()) scorer_->expect({.reindexed = reindex_, .quantised_late = kv_.from_answer});
  if (evicts() && kv_.format.is_kivi()) {
    options.refuse(
        "KIVI's keys share their scales with other tokens, so it combines only with full");
  }
  if (encoder() != nullptr && (options.given("slope") || options.given("beta")))
    options.refuse("it encodes all layers within the same share, so it takes no slope or beta");
  options.refuse_unknown_keys();
  options_ = options.asked();
}

const Selector* Policy::selector() const { return dynamic_cast<const Selector*>(scorer_.get()); }
const EntryEncoder* Policy::encoder() const {
  return dynamic_cast<const EntryEncoder*>(scorer_.get());
}

bool Policy::edits_layer(const AttentionShape& shape, int length) const {
  if (!keeps_all_entries() || shape.most_visible() < length) return false;
  return scorer_->kind() != MethodKind::kSelects || shape.layer >= selector()->dense_layers();
}

bool Policy::quantises() const {
  KvFormat widened = run_kv_;
  if (kv_.format.keys == &kF32Vectors) widened.keys = &kF32Vectors;
  if (kv_.format.values == &kF32Vectors) widened.values = &kF32Vectors;
  return kv_.format != widened;
}

CacheSpec Policy::cache_spec(PromptLengths prompt) const {
  CacheSpec cache_spec =
      evicts() ? scorer_->cache_spec() | CacheSpec{.reindex = reindex_} : CacheSpec{};
  cache_spec.kv = kv_.from_answer ? run_kv_ : kv_.format;
  if (amounts_.kept == PromptPart::kQuestion)
    cache_spec.recent_queries = std::max(cache_spec.recent_queries, prompt.question);
  return cache_spec;
}

std::vector<Eviction> Policy::layer_evictions(int budget, int tokens, int layers,
                                              PromptLengths prompt) const {
  const int recent = eviction(budget, prompt).protection.recent;
  return list_of(sharing_.layer_budgets(budget, tokens, recent, layers),
                 [&](const int own) { return eviction(own, prompt); });
}

Eviction Policy::eviction(int budget, PromptLengths prompt) const {
  const int first = amounts_.kept == PromptPart::kWhole ? prompt.whole : 0;
  const int last = amounts_.kept == PromptPart::kQuestion ? prompt.question : 0;
  return {
      .budget = budget,
      .protection = {.sinks = std::max(first, amounts_.sinks.at(budget)),
                     .recent = std::max(last, amounts_.recent.at(budget)),
                     .ties = ties_},
      .drop = std::max(1, amounts_.drop.at(budget)),
  };
}

std::optional<std::string> Policy::why_not(const ModelConfig& model) const {
  if (is_press() && !model.borrowed) return "a press needs --engine transformers";
  if (is_press() && model.state_bytes() > 0) return "kvpress takes every layer for attention";
  if (auto reason = why_not_edit(model)) return reason;
  if (auto reason = kv_.format.why_not(model.head_dim)) return reason;
  if (auto reason = evicts() ? scorer_->why_not_on(model) : std::nullopt) return reason;
  if (const size_t layers = model.layers.size(); (kv_.format.skipped.listed >> layers).any())
    return fmt::format("kv-skip names a layer above this model's last, which is {}", layers - 1);
  if (!cache_spec().reindex || model.rotary) return std::nullopt;
  return fmt::format(
      "positions=slots needs rotary positions; {} has learned ones, which a cached key cannot shed",
      model.model_type);
}

std::optional<std::string> Policy::why_not_edit(const ModelConfig& model) const {
  if (!edits_cache()) return std::nullopt;
  if (kv_.format.residual() != Residual::kNone)
    return "it does not combine with a number type that has a residual";
  if (keeps_all_entries() && reindex_)
    return "it evicts nothing, so positions=slots has no meaning";
  if (selector() != nullptr && selector()->dense_layers() >= std::ssize(model.layers)) {
    return fmt::format("dense={} leaves none of this model's layers to select in",
                       selector()->dense_layers());
  }
  const auto is_plain = [](const BlockFormat* type) {
    return VectorFormat{.type = type}.plain_type().has_value();
  };
  const KvFormat& kv = kv_.format;
  if (encoder() != nullptr &&
      (kv_.from_answer ||
       !std::ranges::all_of(std::array{kv.keys, kv.values, kv.run_keys, kv.run_values},
                            is_plain))) {
    return "its form takes the place of a number type, so the cache must be in f32, f16 or bf16 "
           "from the start";
  }
  return std::nullopt;
}

std::optional<std::string> Policy::why_not(const Backend& backend) const {
  if (!edits_cache() || backend.edits_caches()) return std::nullopt;
  return "this back end cannot rewrite, select or encode entries; --device cpu can";
}

std::optional<std::string> Policy::why_not(const Budget& budget) const {
  if (selector() != nullptr && budget.unit() == Budget::Unit::kBytes)
    return "it reads less but holds every entry, so no budget in bytes can limit it";
  if (encoder() != nullptr && budget.unit() == Budget::Unit::kEntries)
    return "it keeps every entry, so its budget is a share or bytes";
  return std::nullopt;
}

std::optional<std::string> Policy::why_not(Regime regime) const {
  if (!evicts()) return std::nullopt;
  if (std::optional<std::string> reason = scorer_->why_not(regime)) return reason;
  if (cuts_once(regime) || !sharing_.heads_compete()) return std::nullopt;
  return "heads compete for places only in a single cut";
}

std::string read_base(Options& options) {
  std::vector<std::string_view> names = {"snapkv"};
  for (const PolicyEntry& entry : all_policies()) {
    if (entry.make != nullptr && entry.can_be_base) add_new(names, entry.name);
  }
  return options.choice("base", names, "the policy whose scores and keys it takes");
}

std::unique_ptr<Scorer> make_base_scorer(Options& options) {
  return find_entry(Options("policy", read_base(options))).make(options);
}

std::vector<std::string> expand_policies(std::span<const std::string> specs) {
  const std::vector<PolicySuite> suites = all_policy_suites();
  SpecList expanded;
  for (const std::string& spec : specs) {
    const Options options("policy", spec);
    const std::vector<std::string> parts = split(options.spec(), ':');
    std::vector<std::string> members = {parts[0]};
    for (const PolicySuite& suite : suites) {
      if (suite.name == options.name()) members = suite.specs;
    }
    for (const std::string& member : members) {
      expanded.add_swept(with_settings(member, std::span(parts).subspan(1)));
    }
  }
  return expanded.specs();
}

}  // namespace kvstress
