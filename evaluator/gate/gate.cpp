#include "evaluator/gate/gate.h"

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "common/error.h"
#include "common/lists.h"
#include "evaluator/gate/checks.h"
#include "evaluator/statistics/cap_warning.h"
#include "reports/views.h"

namespace kvstress {
namespace {

bool is_asked_for(const Limits& limits) {
  return limits.demands_anything() && !limits.skip.value_or(false);
}

// Every cell that a rule could mean.
std::vector<CellKey> known_cells(const IndexedRun& run, const IndexedRun* baseline) {
  std::vector<CellKey> keys;
  for (const IndexedRun* one : {baseline, &run}) {
    if (one == nullptr) continue;
    for (const InapplicableCell& cell : one->report().not_applicable) keys.push_back(cell.key);
    for (const Cell& cell : one->cells()) keys.push_back(cell.key);
  }
  return keys;
}

bool has_compression(const IndexedRun& run) {
  return !run.report().not_applicable.empty() ||
         !std::ranges::all_of(run.cells(), &Cell::is_reference);
}

// Goes through all that was asked for, so that nothing is passed over in silence.
class Judge {
 public:
  Judge(const IndexedRun& run, const IndexedRun* baseline, const GateRules& rules,
        GateResult& result)
      : run_(run),
        baseline_(baseline),
        rules_(rules),
        result_(result),
        has_compression_(has_compression(run) ||
                         (baseline != nullptr && has_compression(*baseline))) {}

  void judge_all() {
    for (const Cell& cell : run_.cells()) judge_cell(cell);
    list_inapplicable_cells();
    if (baseline_ != nullptr) list_missing_cells();
    if (auto obstacle = why_nothing_judged()) result_.obstacles.push_back(*obstacle);
  }

 private:
  void list(const CellKey& cell, Verdict verdict, std::string reason) {
    result_.checks.push_back({.cell = cell, .verdict = verdict, .reason = std::move(reason)});
  }

  std::vector<CellWarning> warnings_under(const Limits& limits, Cell cell) const {
    if (limits.metric) {
      const auto records =
          list_of(run_.samples(cell.key), [](const auto& one) { return one.second; });
      recount_cap_warning(cell, run_.report().task(cell.key.task), records, {&*limits.metric, 1});
    }
    return std::move(cell.warnings);
  }

  void judge_cell(const Cell& cell) {
    const Limits limits = rules_.limits_for(cell.key);
    if (limits.skip.value_or(false)) return list(cell.key, Verdict::kSkipped, "a rule skips it");
    std::vector<Check> checks = check_absolute_limits(run_, cell, limits);
    if (limits.max_drop && baseline_ != nullptr) {
      checks.insert(checks.begin(),
                    check_against_twin(run_, cell, *baseline_, !has_compression_, limits));
    } else if (limits.max_drop && !cell.is_reference()) {
      checks.insert(checks.begin(), check_against_full(run_, cell, limits));
    }
    if (checks.empty() && !cell.is_reference()) {
      list(cell.key, Verdict::kSkipped, "no limit applies to it");
    }
    const std::vector<CellWarning> warnings = warnings_under(limits, cell);
    for (Check& check : checks) {
      check.warnings = warnings;
      check.cell_samples = cell.n;
      // Neither `full` nor a limit of another kind stands in for a comparison that was asked for.
      has_judged_ |= check.verdict <= Verdict::kPass &&
                     (!rules_.compares() || check.limit_name == "max_drop") &&
                     (!has_compression_ || !cell.is_reference());
      result_.checks.push_back(std::move(check));
    }
  }

  // A sweep may have such cells, but not so many that a whole policy or task goes untested.
  void list_inapplicable_cells() {
    std::set<std::string> policies;
    std::set<std::string> tasks;
    for (const Cell& cell : run_.cells()) {
      policies.insert(cell.key.policy);
      if (!cell.is_reference()) tasks.insert(cell.key.task);
    }
    for (const auto& [key, reason] : run_.report().not_applicable) {
      const bool is_tested = policies.contains(key.policy) && tasks.contains(key.task);
      if (is_tested || !is_asked_for(rules_.limits_for(key))) {
        list(key, Verdict::kSkipped, "not applicable: " + reason);
        continue;
      }
      list(key, Verdict::kUndecided,
           fmt::format("{} was never tested, as none of its cells is applicable: {}",
                       policies.contains(key.policy) ? key.task : key.policy, reason));
    }
  }

  void list_missing_cells() {
    for (const Cell& cell : baseline_->cells()) {
      if (run_.find_twin(cell.key, *baseline_) != nullptr) continue;
      if (!is_asked_for(rules_.limits_for(cell.key))) {
        list(cell.key, Verdict::kSkipped, "only the baseline has it");
        continue;
      }
      list(cell.key, Verdict::kUndecided,
           "the run lacks this cell of the baseline; run it, skip it by a rule, or refresh the "
           "baseline");
    }
  }

  std::optional<std::string> why_nothing_judged() const {
    if (has_judged_) return std::nullopt;
    if (result_.count(Verdict::kUninformative) > 0) {
      return "no compressed cell of the baseline has room to drop";
    }
    if (baseline_ != nullptr) {
      return "the run and the baseline have no compressed cell in common to judge";
    }
    return rules_.compares() ? "the run has no compressed cell to judge"
                             : "no limit applies to any compressed cell";
  }

  const IndexedRun& run_;
  const IndexedRun* baseline_;
  const GateRules& rules_;
  GateResult& result_;
  bool has_compression_;
  bool has_judged_ = false;
};

// Notes what stands in the way of judging the run at all.
std::unique_ptr<IndexedRun> admit(const StoredRun& run, std::string_view role, GateResult& result) {
  if (const std::optional<std::string> reason = why_not_whole(run.report)) {
    result.obstacles.push_back(fmt::format("the {} {} {}", role, run.name, *reason));
    return nullptr;
  }
  for (const std::string& warning : run.report.all_warnings()) {
    result.warnings.push_back(fmt::format("{}: {}", role, warning));
  }
  auto indexed = std::make_unique<IndexedRun>(run);
  if (const auto disagreement = indexed->disagreement()) {
    result.obstacles.push_back(fmt::format("in the {} {}, {}", role, run.name, *disagreement));
  }
  return indexed;
}

// Such as the cache's type. They may be the very change that is to be judged.
void note_other_settings(const Report& run, const Report& baseline, GateResult& result) {
  for (const ShownSetting& setting : baseline.settings) {
    if (holds(run.settings, setting)) continue;
    result.warnings.push_back(
        fmt::format("unlike the run, the baseline has {} {}", setting.name, setting.value));
  }
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames = {"fail", "undecided", "pass", "uninformative", "skipped"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::optional<std::string> why_not_whole(const Report& report) {
  if (!report.finished) return "is not finished";
  if (report.shard && !report.shard->is_whole()) return "is only one shard; merge the shards first";
  return std::nullopt;
}

int GateResult::count(Verdict of) const {
  return static_cast<int>(
      std::ranges::count_if(checks, [&](const Check& check) { return check.verdict == of; }));
}

bool GateResult::lacks_only_samples() const {
  return verdict == Verdict::kUndecided && obstacles.empty() &&
         std::ranges::all_of(checks, [](const Check& check) {
           return check.verdict != Verdict::kUndecided || check.lacks_samples;
         });
}

GateResult judge(const StoredRun& run, const StoredRun* baseline, const GateRules& rules) {
  if (baseline != nullptr && !rules.compares()) {
    throw Error("a baseline needs a limit: give --max-drop");
  }
  if (rules.defaults.metric) check_metric_names({&run, 1}, {&*rules.defaults.metric, 1});

  GateResult result{.run = run.name};
  const std::unique_ptr<IndexedRun> indexed = admit(run, "run", result);
  std::unique_ptr<IndexedRun> twins;
  if (baseline != nullptr) {
    result.baseline = baseline->name;
    twins = admit(*baseline, "baseline", result);
    note_other_settings(run.report, baseline->report, result);
  }
  if (indexed && twins) {
    if (auto other = why_other_model(*indexed, *twins)) result.obstacles.push_back(*other);
    if (auto other = why_other_sampling(*indexed, *twins)) result.obstacles.push_back(*other);
  }
  if (!result.obstacles.empty()) return result;

  rules.refuse_idle_names(known_cells(*indexed, twins.get()));
  Judge(*indexed, twins.get(), rules, result).judge_all();
  std::stable_sort(result.checks.begin(), result.checks.end(),
                   [](const Check& a, const Check& b) { return a.verdict < b.verdict; });

  if (result.count(Verdict::kFail) > 0) {
    result.verdict = Verdict::kFail;
  } else if (result.obstacles.empty() && result.count(Verdict::kUndecided) == 0) {
    result.verdict = Verdict::kPass;
  }
  return result;
}

}  // namespace kvstress
