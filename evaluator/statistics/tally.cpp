#include "evaluator/statistics/tally.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/error.h"
#include "common/rng.h"
#include "evaluator/statistics/cap_warning.h"

namespace kvstress {
namespace {

constexpr int kDepthBins = 5;

[[noreturn]] void refuse(const SampleRecord& record, std::string_view problem) {
  throw Error("{}, sample {}: {}", record.cell.name(), record.sample, problem);
}

std::vector<WeightedValue> scores_by_metric(const SampleRecord& record,
                                            const TaskDescription& task) {
  std::vector<WeightedValue> scores(task.metrics.size(), {.weight = 0});
  for (const auto& [name, value, weight] : record.scores) {
    const MetricDescription* metric = task.find_metric(name);
    if (metric == nullptr) refuse(record, fmt::format("the task has no metric \"{}\"", name));
    if (!std::isfinite(value) || (metric->is_bounded() && (value < 0 || value > 1))) {
      refuse(record, fmt::format("the score {} is out of range for {}", value, name));
    }
    if (!std::isfinite(weight) || weight <= 0) {
      refuse(record, fmt::format("the weight {} of {} is not above 0", weight, name));
    }
    scores[metric - task.metrics.data()] = {value, weight};
  }
  return scores;
}

// Multiple choice has its log-likelihoods in place of a reply.
uint64_t digest_of_output(const SampleRecord& record) {
  Rng digest = Rng(0).derive(record.output.value_or(""));
  for (const RepeatedReply& repeat : record.repeats) digest = digest.derive(repeat.output);
  for (const double value : record.loglikelihoods)
    digest = digest.derive(std::bit_cast<uint64_t>(value));
  return digest.next();
}

}  // namespace

void Tally::add(const SampleRecord& record, const TaskDescription& task) {
  if (!rows_.empty() && record.reference != reference_) {
    refuse(record, fmt::format("its reference is {}, and that of the cell's other samples {}",
                               record.reference, reference_));
  }
  Row row{.prompt = prompt_id(record),
          .output = digest_of_output(record),
          .depth = record.depth,
          .scores = scores_by_metric(record, task),
          .left_out = record.answer_logprob_left_out.value_or(0),
          .kl_floor = record.kl_floor};
  if (const std::optional<CacheUse>& use = record.cache) {
    row.bytes = {static_cast<double>(use->peak_bytes + use->policy_bytes), use->mean_bytes,
                 use->mean_policy_bytes, use->read_bytes};
  }
  if (!rows_.emplace(record.sample, std::move(row)).second) refuse(record, "recorded twice");
  reference_ = record.reference;
  runners_.insert(runner_of(record));
  add_counts(record, task);
  replies_.add(record, task.metrics[0]);
  needles_.add(record, task);
}

void Tally::add_counts(const SampleRecord& record, const TaskDescription& task) {
  if (const std::optional<CacheUse>& use = record.cache) {
    ++with_cache_;
    largest_.peak_bytes = std::max(largest_.peak_bytes, use->peak_bytes);
    largest_.policy_bytes = std::max(largest_.policy_bytes, use->policy_bytes);
    largest_.number_type = std::max(largest_.number_type, use->number_type);
    if (std::tie(use->engine, use->engine_flags) >
        std::tie(largest_.engine, largest_.engine_flags)) {
      largest_.engine = use->engine;
      largest_.engine_flags = use->engine_flags;
    }
    largest_.declared |= use->declared;
  }
  if (record.evicted) {
    ++with_evicted_;
    evicted_ += *record.evicted;
  }
  idle_budgets_ += record.is_budget_idle();
  kind_ = std::max(kind_, record.method_kind());
  if (record.evicted && record.evicted_by_ties) {
    ++with_ties_;
    evicted_by_ties_ += *record.evicted_by_ties;
  }
  nothing_quantised_ += record.quantised == 0;
  if (record.budget_entries) budget_entries_.push_back(*record.budget_entries);
  if (record.parting) partings_.push_back(record.parting->token);
  guessing_.add(record);
  only_protected_ += record.protection_fills_budget;
  hit_cap_ += cap_may_have_mattered(record, task);
  from_server_ |= record.from_server;
  evicts_ = record.cell.budget.has_value();
  for (const std::string& phrase : record.warnings) ++phrases_[phrase];
}

std::vector<Tally::RowPair> Tally::pair_with(const Tally& full, const CellKey& key) const {
  std::vector<RowPair> pairs;
  for (const auto& [sample, row] : rows_) {
    const auto reference = full.rows_.find(sample);
    if (reference == full.rows_.end()) continue;
    if (reference->second.prompt != row.prompt) {
      throw Error("{}, sample {}: its prompt_sha256 is not that of `full`, so they do not compare",
                  key.name(), sample);
    }
    pairs.push_back({&row, &reference->second});
  }
  return pairs;
}

std::optional<CellMetric> Tally::summarise_metric(const MetricDescription& metric, size_t index,
                                                  const std::vector<RowPair>& pairs) const {
  std::vector<WeightedValue> scores;
  std::vector<PromptId> prompts;
  for (const auto& [sample, row] : rows_) {
    if (row.scores[index].weight == 0) continue;
    scores.push_back(row.scores[index]);
    prompts.push_back(row.prompt);
  }
  if (scores.empty()) return std::nullopt;
  CellMetric summary{.name = metric.name,
                     .n = static_cast<int>(scores.size()),
                     .score = estimate(metric, scores, prompts)};
  if (metric.is_anytime && metric.is_graded && !metric.is_bounded() && !pairs.empty()) {
    // As wide as the difference beside it.
    const auto alone =
        list_of(scores, [&](WeightedValue one) { return pair_of(metric, one, one, 0, evicts_); });
    const Interval wide = cautious_estimate(metric, units_of(metric.kind, alone, prompts),
                                            metric.higher_is_better ? End::kLow : End::kHigh);
    summary.score = {summary.score.value, wide.low, wide.high};
  }
  if (!metric.is_anytime) summary.standard_error = standard_error(metric.kind, scores, prompts);
  std::vector<ScorePair> paired;
  prompts.clear();
  for (const auto& [row, reference] : pairs) {
    const ScorePair pair{row->scores[index], reference->scores[index]};
    // A slice, such as the tokens after an eviction, may cover other tokens in each cell.
    if (metric.is_slice() && pair.score.weight != pair.reference.weight) return summary;
    if (pair.score.weight == 0 || pair.reference.weight == 0) continue;
    paired.push_back(
        pair_of(metric, pair.score, pair.reference, row->left_out - reference->left_out, evicts_));
    prompts.push_back(row->prompt);
  }
  if (!paired.empty()) summary.vs_full = compare(metric, paired, prompts);
  return summary;
}

std::optional<CellCache> Tally::summarise_cache(const CellKey& key, const Tally* full,
                                                const std::vector<RowPair>& pairs) const {
  if (with_cache_ < n()) return std::nullopt;
  const auto fold = [](Bytes& total, const Bytes& bytes) {
    total.peak = std::max(total.peak, bytes.peak);
    total.mean_entries += bytes.mean_entries;
    total.mean_policy += bytes.mean_policy;
    total.read = total.read && bytes.read ? std::optional(*total.read + *bytes.read) : std::nullopt;
  };
  const bool is_mean = full != this && key.is_sized_by_mean();
  const auto measured = [](const Bytes& total, bool by_mean, size_t count = 1) {
    return by_mean ? (total.mean_entries + total.mean_policy) / count : total.peak;
  };
  Bytes all;
  for (const auto& [sample, row] : rows_) fold(all, row.bytes);
  CellCache cache{.use = largest_, .shown_bytes = measured(all, is_mean, n())};
  cache.use.mean_bytes = all.mean_entries / n();
  cache.use.mean_policy_bytes = all.mean_policy / n();
  if (all.read) cache.use.read_bytes = *all.read / n();

  if (full == this) cache.ratio_to_full = 1;
  if (pairs.empty() || full->with_cache_ < full->n()) return cache;
  Bytes own;
  Bytes reference;
  for (const RowPair& pair : pairs) {
    fold(own, pair.row->bytes);
    fold(reference, pair.reference->bytes);
  }
  const auto ratio = [&](bool by_mean) {
    const double whole = measured(reference, by_mean);
    return whole > 0 ? std::optional(measured(own, by_mean) / whole) : std::nullopt;
  };
  cache.ratio_to_full = ratio(is_mean);
  if (std::ssize(pairs) < std::max(n(), full->n())) cache.other_ratio_to_full = ratio(!is_mean);
  return cache;
}

std::vector<DepthScore> Tally::summarise_depths(const MetricDescription& metric) const {
  const std::optional<double> first = rows_.begin()->second.depth;
  bool all_at_first = true;
  std::array<std::vector<WeightedValue>, kDepthBins> bins;
  std::array<std::vector<PromptId>, kDepthBins> prompts;
  for (const auto& [sample, row] : rows_) {
    if (!row.depth || row.scores[0].weight == 0) continue;
    all_at_first = all_at_first && row.depth == first;
    const int bin = std::clamp(static_cast<int>(*row.depth * kDepthBins), 0, kDepthBins - 1);
    bins[bin].push_back(row.scores[0]);
    prompts[bin].push_back(row.prompt);
  }
  std::vector<DepthScore> depths;
  for (int bin = 0; bin < kDepthBins; ++bin) {
    if (bins[bin].empty()) continue;
    depths.push_back({.from = all_at_first ? *first : bin / double{kDepthBins},
                      .to = all_at_first ? *first : (bin + 1) / double{kDepthBins},
                      .n = static_cast<int>(bins[bin].size()),
                      .score = estimate(metric, bins[bin], prompts[bin])});
  }
  return depths;
}

std::optional<RoundingFloor> Tally::kl_floor() const {
  RoundingFloor all;
  for (const auto& [sample, row] : rows_) {
    if (!row.kl_floor) continue;
    all.nats += row.kl_floor->nats * static_cast<double>(row.kl_floor->tokens);
    all.tokens += row.kl_floor->tokens;
  }
  if (all.tokens == 0) return std::nullopt;
  return RoundingFloor{all.nats / static_cast<double>(all.tokens), all.tokens};
}

std::optional<double> Tally::tie_share() const {
  if (with_ties_ < n() || evicted_ == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(evicted_by_ties_) / static_cast<double>(evicted_));
}

std::vector<CellWarning> Tally::warnings(const CellKey& key) const {
  std::vector<CellWarning> all;
  const auto count = [&](WarningCode code, int samples, const std::string& text) {
    if (samples > 0) all.push_back({code, text, samples});
  };
  const std::string idle = kind_ == MethodKind::kSelects   ? "every query read everything"
                           : kind_ == MethodKind::kEncodes ? "nothing was encoded"
                                                           : "nothing was evicted";
  if (key.budget && idle_budgets_ == n()) {
    all.push_back({WarningCode::kNothingEvicted, "the budget never took effect: " + idle});
  } else {
    count(WarningCode::kSomeNotEvicted, idle_budgets_, "everything fitted, so " + idle);
  }
  if (kind_ == MethodKind::kSelects) {
    all.push_back(
        {WarningCode::kSelects,
         "its budget limits what a query reads: it holds every entry, and saves no memory"});
  } else if (kind_ == MethodKind::kEncodes) {
    all.push_back({WarningCode::kEncodes,
                   "it holds every entry: its budget limits only the parts that it encodes"});
  }
  if (nothing_quantised_ == n()) {
    all.push_back({WarningCode::kNothingQuantised,
                   "the number type never took effect: no entry was quantised"});
  } else {
    count(WarningCode::kSomeNotQuantised, nothing_quantised_,
          "the prompt was so short that no entry was quantised");
  }
  count(WarningCode::kOnlyProtected, only_protected_,
        "protected entries (sinks and recent) filled the budget, so no score was used");
  constexpr double kManyTies = 0.1;
  if (const std::optional<double> share = tie_share(); share >= kManyTies) {
    all.push_back(
        {WarningCode::kTies, fmt::format("ties decided {:.0f}% of the evictions, so the result may "
                                         "depend on the key `ties`",
                                         100 * *share)});
  }
  count(WarningCode::kHitCap, hit_cap_, kCapWarning);
  std::set<PromptId> prompts;
  for (const auto& [sample, row] : rows_) prompts.insert(row.prompt);
  count(WarningCode::kRepeatedPrompts, n() - static_cast<int>(prompts.size()),
        "the prompt is that of an earlier sample, with which it counts as one in the intervals");
  for (const auto& [phrase, samples] : phrases_) count(WarningCode::kSample, samples, phrase);
  if (is_upper_bound(key.policy)) {
    all.push_back(
        {WarningCode::kUpperBound, "an upper bound, not a method: it is told where the answer is"});
  }
  if (from_server_) {
    all.push_back({WarningCode::kUnverified,
                   "compression is unverified: a server answered, and its cache cannot be seen"});
  }
  if (largest_.declared)
    all.push_back({WarningCode::kDeclaredMemory, "memory is declared, not measured"});
  return all;
}

Cell Tally::summarise(const CellKey& key, const TaskDescription& task, const Tally* full) const {
  const std::vector<RowPair> pairs =
      full == nullptr || full == this ? std::vector<RowPair>() : pair_with(*full, key);
  Cell cell{.key = key, .n = n()};
  for (size_t i = 0; i < task.metrics.size(); ++i) {
    if (auto metric = summarise_metric(task.metrics[i], i, pairs)) cell.metrics.push_back(*metric);
  }
  cell.cache = summarise_cache(key, full, pairs);
  if (with_evicted_ == n()) cell.evicted = static_cast<double>(evicted_) / n();
  cell.tie_share = tie_share();
  if (!budget_entries_.empty()) {
    cell.median_budget_entries = median(budget_entries_);
    cell.protected_share = static_cast<double>(only_protected_) / n();
  }
  cell.by_depth = summarise_depths(task.metrics[0]);
  if (!partings_.empty()) cell.median_parting = median(partings_);
  cell.kl_floor = kl_floor();
  cell.warnings = warnings(key);
  if (const auto budget = key.budget ? std::optional(Budget(*key.budget)) : std::nullopt;
      budget && budget->unit() == Budget::Unit::kBytes && cell.cache &&
      cell.cache->shown_bytes > budget->amount()) {
    cell.warnings.push_back({WarningCode::kOverBudget, "it takes more memory than its budget"});
  }
  const auto is_same = [](const RowPair& pair) {
    return pair.row->output == pair.reference->output;
  };
  if (from_server_ && !pairs.empty() && std::ranges::all_of(pairs, is_same)) {
    cell.warnings.push_back(
        {WarningCode::kIdenticalOutputs,
         "every output is identical to `full`'s: check that this server compresses its cache"});
  }
  cell.generation = replies_.summarise(full == nullptr ? nullptr : &full->replies_);
  cell.long_replies = replies_.summarise_long(full == nullptr ? nullptr : &full->replies_);
  needles_.summarise(full == nullptr ? nullptr : &full->needles_, cell);
  return cell;
}

}  // namespace kvstress
