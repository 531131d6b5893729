#include "evaluator/gate/gate.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "evaluator/gate/checks.h"
#include "reports/views.h"

namespace kvstress {
namespace {

bool is_whole(const Report& report) {
  return report.finished && (!report.shard || report.shard->count == 1);
}

// A rule that chooses nothing has a typing error, or guards a cell that is gone.
void refuse_idle_rules(const GateRules& rules, const Report& report) {
  for (const GateRule& rule : rules.rules) {
    const auto is_chosen = [&](const auto& cell) { return rule.cells.matches(cell.key); };
    if (std::any_of(report.cells.begin(), report.cells.end(), is_chosen) || report.cells.empty()) {
      continue;
    }
    throw Error(
        "{} chooses no cell of the run, whose cells are such as \"{}\"; a name must match "
        "in full, or end in *",
        rule.place, report.cells.back().key.name());
  }
}

std::vector<Check> check_cell(const IndexedRun& run, const Cell& cell, const IndexedRun* baseline,
                              const Limits& limits) {
  if (limits.skip.value_or(false)) {
    return {{.cell = cell.key, .verdict = Verdict::kSkipped, .reason = "a rule skips it"}};
  }
  std::vector<Check> checks = check_absolute_limits(run, cell, limits);
  if (limits.max_drop && (baseline != nullptr || !cell.key.is_full())) {
    checks.insert(checks.begin(), check_drop(run, cell, baseline, limits));
  }
  if (checks.empty() && !cell.key.is_full()) {
    return {{.cell = cell.key, .verdict = Verdict::kSkipped, .reason = "no limit applies to it"}};
  }
  for (Check& check : checks) {
    check.warnings = cell.warnings;
    check.cell_samples = cell.n;
  }
  return checks;
}

void list_absent_cells(const IndexedRun& run, const IndexedRun* baseline, GateResult& result) {
  for (const auto& [key, reason] : run.report().not_applicable) {
    result.checks.push_back(
        {.cell = key, .verdict = Verdict::kSkipped, .reason = "not applicable: " + reason});
  }
  if (baseline == nullptr) return;
  for (const Cell& cell : baseline->report().cells) {
    if (run.find_cell(cell.key) != nullptr) continue;
    result.checks.push_back(
        {.cell = cell.key, .verdict = Verdict::kSkipped, .reason = "only the baseline has it"});
  }
}

// Limits on scores or memory cannot stand in for a comparison that was asked for and never made.
std::optional<std::string> nothing_judged(const GateResult& result, bool compares) {
  const bool judged =
      std::any_of(result.checks.begin(), result.checks.end(), [&](const auto& check) {
        return check.verdict <= Verdict::kPass && (!compares || check.limit_name == "max_drop");
      });
  if (judged) return std::nullopt;
  if (result.count(Verdict::kUninformative) > 0) return "no cell of the baseline has room to drop";
  if (result.baseline) return "the run and the baseline have no cell in common to judge";
  return compares ? "the run has no compressed cell to judge" : "no limit applies to any cell";
}

// Any two runs of a task share `full`, even when a policy or a budget has been respelt or replaced.
bool share_no_compressed_cell(const IndexedRun& run, const IndexedRun& baseline,
                              const GateRules& rules) {
  bool has_any = false;
  for (const Report* report : {&run.report(), &baseline.report()}) {
    for (const Cell& cell : report->cells) {
      const Limits limits = rules.limits_for(cell.key);
      if (cell.key.is_full() || !limits.max_drop || limits.skip.value_or(false)) continue;
      if (run.find_cell(cell.key) != nullptr && baseline.find_cell(cell.key) != nullptr) {
        return false;
      }
      has_any = true;
    }
  }
  return has_any;
}

void add_run_notes(const StoredRun& run, std::string_view role, GateResult& result) {
  if (!is_whole(run.report)) {
    result.obstacles.push_back(fmt::format(
        "the {} {} {}", role, run.name,
        run.report.finished ? "is only one shard; merge the shards first" : "is not finished"));
    return;
  }
  for (const std::string& warning : run.report.all_warnings()) {
    result.warnings.push_back(fmt::format("{}: {}", role, warning));
  }
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames = {"fail", "undecided", "pass", "uninformative", "skipped"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::vector<std::string> Check::warning_messages() const {
  std::vector<std::string> messages;
  messages.reserve(warnings.size());
  for (const CellWarning& warning : warnings) messages.push_back(warning.message(cell_samples));
  return messages;
}

int GateResult::count(Verdict of) const {
  return static_cast<int>(std::count_if(checks.begin(), checks.end(),
                                        [&](const Check& check) { return check.verdict == of; }));
}

bool GateResult::lacks_only_samples() const {
  return verdict == Verdict::kUndecided && obstacles.empty() &&
         std::all_of(checks.begin(), checks.end(), [](const Check& check) {
           return check.verdict != Verdict::kUndecided || check.lacks_samples;
         });
}

GateResult judge(const StoredRun& run, const StoredRun* baseline, const GateRules& rules) {
  const bool compares = rules.defaults.max_drop ||
                        std::any_of(rules.rules.begin(), rules.rules.end(),
                                    [](const GateRule& rule) { return rule.limits.max_drop; });
  if (baseline != nullptr && !compares) throw Error("a baseline needs a limit: give --max-drop");
  if (rules.defaults.metric) check_metric_names({&run, 1}, {&*rules.defaults.metric, 1});

  GateResult result{.run = run.name};
  add_run_notes(run, "run", result);
  if (baseline != nullptr) {
    result.baseline = baseline->name;
    add_run_notes(*baseline, "baseline", result);
    if (baseline->report.model_name != run.report.model_name) {
      result.warnings.push_back("the baseline is of another model: " + baseline->report.model_name);
    }
  }
  // The intervals hold for a number of samples that was fixed beforehand, not for a part of them.
  if (!result.obstacles.empty()) return result;

  const IndexedRun indexed(run);
  std::optional<IndexedRun> twins;
  if (baseline != nullptr) twins.emplace(*baseline);
  const IndexedRun* reference = twins ? &*twins : nullptr;
  refuse_idle_rules(rules, indexed.report());
  for (const Cell& cell : indexed.report().cells) {
    for (Check& check : check_cell(indexed, cell, reference, rules.limits_for(cell.key))) {
      result.checks.push_back(std::move(check));
    }
  }
  list_absent_cells(indexed, reference, result);
  std::stable_sort(result.checks.begin(), result.checks.end(),
                   [](const Check& a, const Check& b) { return a.verdict < b.verdict; });

  if (auto obstacle = nothing_judged(result, compares)) {
    result.obstacles.push_back(*obstacle);
  } else if (twins && share_no_compressed_cell(indexed, *twins, rules)) {
    result.obstacles.emplace_back("the run and the baseline have no compressed cell in common");
  }
  if (result.count(Verdict::kFail) > 0) {
    result.verdict = Verdict::kFail;
  } else if (result.obstacles.empty() && result.count(Verdict::kUndecided) == 0) {
    result.verdict = Verdict::kPass;
  }
  return result;
}

}  // namespace kvstress
