#include "engine/policies/policy.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "kernels/selection.h"

namespace kvstress {
namespace {

constexpr int kMaxAmount = 1 << (kPositionBits - 1);

const PolicyEntry& find_entry(const Options& options) {
  std::vector<std::string> names;
  for (const PolicyEntry& entry : all_policies()) {
    if (entry.name == options.name()) return entry;
    names.emplace_back(entry.name);
  }
  throw Error("unknown policy \"{}\"; the policies are: {}", options.name(), join(names, ", "));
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

int Eviction::streaming_keep() const {
  return std::max(budget + 1 - drop, std::min(budget, protection.sinks + protection.recent));
}

bool Eviction::protection_fills_budget() const {
  return protection.sinks + protection.recent >= budget;
}

Policy::Policy(std::string_view spec) {
  Options options("policy", spec);
  spec_ = options.spec();
  name_ = options.name();
  if (const PolicyEntry& entry = find_entry(options); entry.make != nullptr) {
    scorer_ = entry.make(options);
    amounts_ = scorer_->defaults();
  }
  amounts_.sinks = read_amount(options, "sinks", amounts_.sinks, 0, "first tokens that are kept");
  amounts_.recent = read_amount(options, "recent", amounts_.recent, 0, "last tokens that are kept");
  amounts_.drop =
      read_amount(options, "drop", amounts_.drop, 1, "entries evicted at a time in streaming");
  reindex_ = options.choice("positions", {"original", "slots"},
                            "whether kept keys are re-indexed without gaps") == "slots";
  kv_ = options.choice("kv", {"f32"}, "the cache's number type");
  options.refuse_unknown_keys();
  options_ = options.asked();
}

Needs Policy::needs() const {
  if (!evicts()) return {};
  return scorer_->needs() | Needs{.reindex = reindex_};
}

Eviction Policy::eviction(int budget) const {
  return {
      .budget = budget,
      .protection = {.sinks = amounts_.sinks.at(budget), .recent = amounts_.recent.at(budget)},
      .drop = std::max(1, amounts_.drop.at(budget)),
  };
}

std::optional<std::string> Policy::why_not(const ModelConfig& model) const {
  if (!needs().reindex || model.rotary) return std::nullopt;
  return fmt::format(
      "positions=slots needs rotary positions; {} has learned ones, which a cached key cannot shed",
      model.model_type);
}

std::optional<std::string> Policy::why_not(Regime regime) const {
  return evicts() ? scorer_->why_not(regime) : std::nullopt;
}

}  // namespace kvstress
