#include "evaluator/tools/show.h"

#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/resources.h"
#include "common/text.h"
#include "engine/policies/policy.h"
#include "evaluator/gate/conclude.h"
#include "records/run_files.h"
#include "reports/findings/finding.h"
#include "reports/views.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// None if the paths are runs.
std::vector<StoredFinding> findings_among(std::span<const std::string> paths) {
  std::vector<StoredFinding> findings;
  const std::string* a_run = nullptr;
  for (const std::string& path : paths) {
    std::error_code ignored;
    const bool is_run = fs::exists(fs::path(path) / kReportFile, ignored);
    const std::vector<StoredFinding> found =
        is_run ? std::vector<StoredFinding>{} : read_findings(path);
    if (found.empty()) a_run = &path;
    findings.insert(findings.end(), found.begin(), found.end());
  }
  if (a_run == nullptr || findings.empty()) return findings;
  read_run(*a_run, WithRecords::kNo);  // If it is no run either, that is the better message.
  throw Error("{} is a run and {} is not; show runs and findings separately", *a_run,
              findings[0].source);
}

// The tables need only report.json, so records that are damaged or too many cost just the verdict.
StoredRun read_if_possible(const std::string& path, std::optional<std::string>& unread) {
  constexpr int kRoomPerByte = 8;
  std::error_code error;
  const uintmax_t bytes = fs::file_size(folder_of_run(path) / kSamplesFile, error);
  if (!error && bytes > static_cast<uintmax_t>(available_memory_bytes() / kRoomPerByte)) {
    unread = fmt::format("its {} of records are too many for this machine's memory",
                         format_bytes(static_cast<double>(bytes)));
    return read_run(path, WithRecords::kNo);
  }
  try {
    return read_run(path, WithRecords::kIfStored);
  } catch (const Error& damage) {
    unread = damage.what();
    return read_run(path, WithRecords::kNo);
  }
}

// One coordinate's values in the runs, each with its label.
using Known = std::set<std::pair<std::string, std::string>>;

[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view plural,
                                 const std::string& wanted, const Known& known) {
  std::vector<std::string> names;
  for (const auto& [name, label] : known)
    add_new(names, label.empty() ? name : fmt::format("{} ({})", name, label));
  throw Error("there is no {} \"{}\" to report; the {} are: {}", kind, wanted, plural,
              names.empty() ? "none" : join(names, ", "));
}

class Chooser {
 public:
  Chooser(std::span<const StoredRun> runs, const CellChoice& choice) : choice_(choice) {
    Known tasks, policies, lengths, budgets, regimes;
    const auto add = [&](const CellKey& key) {
      policies.emplace(key.policy, key.labels.policy);
      if (key.length) lengths.emplace(std::to_string(*key.length), "");
      if (key.budget) budgets.emplace(*key.budget, "");
      if (key.regime) regimes.emplace(to_string(*key.regime), "");
    };
    for (const StoredRun& run : runs) {
      for (const TaskDescription& task : run.report.tasks)
        tasks.emplace(task.name, task.labels.task);
      for (const Cell& cell : run.report.cells) add(cell.key);
      for (const InapplicableCell& cell : run.report.not_applicable) add(cell.key);
    }
    for (const std::string& spec : choice.tasks) choose(spec, tasks, /*is_task=*/true);
    for (const std::string& spec : choice.policies) choose(spec, policies, /*is_task=*/false);
    for (const int length : choice.lengths) {
      if (!lengths.contains({std::to_string(length), ""}))
        refuse_unknown("length", "lengths", std::to_string(length), lengths);
    }
    for (const Regime regime : choice.regimes) {
      if (!regimes.contains({to_string(regime), ""}))
        refuse_unknown("regime", "regimes", to_string(regime), regimes);
    }
    for (const std::string& budget : choice.budgets) {
      bool is_known = false;
      for (const auto& [name, label] : budgets) {
        if (Budget(name).rank() != Budget(budget).rank()) continue;
        budgets_.insert(name);
        is_known = true;
      }
      if (!is_known) refuse_unknown("budget", "budgets", budget, budgets);
    }
  }

  const Labels& labels() const { return labels_; }

  bool is_chosen(const CellKey& key) const {
    return (tasks_.empty() || tasks_.contains(key.task)) &&
           (policies_.empty() || policies_.contains(key.policy)) &&
           (choice_.lengths.empty() || !key.length || holds(choice_.lengths, *key.length)) &&
           (budgets_.empty() || !key.budget || budgets_.contains(*key.budget)) &&
           (choice_.regimes.empty() || !key.regime || holds(choice_.regimes, *key.regime));
  }

 private:
  static std::set<std::string> matches(const std::string& wanted, const Known& known,
                                       bool is_task) {
    std::set<std::string> exact;
    std::set<std::string> with_keys;
    for (const auto& [name, label] : known) {
      if (ascii_lower(name) == ascii_lower(wanted) || label == wanted) exact.insert(name);
      if (ascii_lower(name).starts_with(ascii_lower(wanted) + ":")) with_keys.insert(name);
    }
    if (is_task || exact.empty()) exact.merge(with_keys);
    return exact;
  }

  void choose(const std::string& spec, const Known& known, bool is_task) {
    const Label given = take_label(spec);
    std::set<std::string> names;
    if (!given.name.empty()) names = matches(given.name, known, is_task);
    if (names.empty() && !given.name.empty()) {
      for (const std::string& member :
           (is_task ? expand_suites : expand_policies)({&given.name, 1}))
        names.merge(matches(member, known, is_task));
    }
    if (names.empty())
      refuse_unknown(is_task ? "task" : "policy", is_task ? "tasks" : "policies", given.name,
                     known);
    (is_task ? tasks_ : policies_).insert(names.begin(), names.end());
    if (given.text.empty()) return;
    if (names.contains(given.name)) names = {given.name};
    if (names.size() > 1) {
      throw Error("label={} can name only one, but {} stands for {}", given.text, given.name,
                  names.size());
    }
    std::vector<Label>& labels = is_task ? labels_.tasks : labels_.policies;
    if (std::ranges::count(labels, given.text, &Label::text) > 0)
      throw Error("label={} is given twice", given.text);
    labels.push_back({*names.begin(), given.text});
  }

  const CellChoice& choice_;
  std::set<std::string> tasks_;
  std::set<std::string> policies_;
  std::set<std::string> budgets_;
  Labels labels_;
};

std::vector<StoredRun> concluded(std::vector<StoredRun> runs, const ReportOptions& options,
                                 const CellChoice& choice,
                                 std::span<const std::optional<std::string>> unread) {
  const Chooser chooser(runs, choice);
  CellFilter is_chosen;
  if (!choice.is_all()) is_chosen = [&](const CellKey& key) { return chooser.is_chosen(key); };
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].relabel(chooser.labels());
    conclude(runs[i], options, is_chosen, unread[i]);
  }
  check_metric_names(runs, options.metrics);
  warn_of_differences(runs);
  return runs;
}

}  // namespace

std::vector<StoredRun> open_runs(std::span<const std::string> paths, const ReportOptions& options,
                                 const CellChoice& choice, Reading reading) {
  std::vector<StoredRun> runs;
  std::vector<std::optional<std::string>> unread(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) {
    runs.push_back(reading == Reading::kForAnswer
                       ? read_if_possible(paths[i], unread[i])
                       : read_run(paths[i], reading == Reading::kCells ? WithRecords::kNo
                                                                       : WithRecords::kIfStored));
    if (reading == Reading::kAll) runs.back().findings = read_findings(runs.back().name);
  }
  return concluded(std::move(runs), options, choice, unread);
}

std::string show_stored(std::span<const std::string> paths, std::string_view format_name,
                        const ReportOptions& options, const CellChoice& choice) {
  if (const std::vector<StoredFinding> findings = findings_among(paths); !findings.empty()) {
    if (!options.metrics.empty() || !options.plots.empty() || options.by_memory ||
        options.generation || !options.tables.empty() || options.max_drop || !choice.is_all()) {
      throw Error("{} is not a run, so only --format and --standalone apply", findings[0].source);
    }
    check_report_options(options, format_name);
    const std::vector<ShownFinding> shown(findings.begin(), findings.end());
    return write_findings(shown, format_name, options);
  }
  const ReportFormat& format = find_report_format(format_name);
  check_report_options(options, format.name);
  // These have no verdicts. Only the cap's warning for a named metric needs the records.
  const bool is_only_cells =
      (format.name == "csv" || format.name == "lm-eval") && options.metrics.empty();
  const Reading reading = format.needs_records ? Reading::kAll
                          : is_only_cells      ? Reading::kCells
                                               : Reading::kForAnswer;
  return format.write(open_runs(paths, options, choice, reading), options);
}

std::string show_result(const fs::path& folder, const ReportOptions& options) {
  const std::string path = folder.string();
  return show_stored({&path, 1}, "table", options);
}

}  // namespace kvstress
