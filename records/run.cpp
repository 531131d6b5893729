#include "records/run.h"

#include <algorithm>
#include <tuple>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr std::string_view kAtLength = "at length ";

template <typename Item, typename Field, typename Value>
const Item* find_by(const std::vector<Item>& items, Field Item::*field, const Value& value) {
  const auto found = std::find_if(items.begin(), items.end(),
                                  [&](const Item& item) { return item.*field == value; });
  return found == items.end() ? nullptr : &*found;
}

std::optional<std::pair<Budget::Unit, double>> budget_rank(const std::optional<std::string>& text) {
  return text ? std::optional(Budget(*text).rank()) : std::nullopt;
}

BenchmarkSuite suite_of(const std::string& base) {
  static const std::vector<std::string> kRuler = {"vt", "cwe", "fwe", "qa_1", "qa_2"};
  static const std::vector<std::string> kLongBench = split(
      "narrativeqa qasper multifieldqa_en hotpotqa 2wikimqa musique gov_report qmsum multi_news "
      "trec triviaqa samsum passage_count passage_retrieval_en lcc repobench-p lsht "
      "passage_retrieval_zh",
      ' ');
  if (base.starts_with("niah_") || holds(kRuler, base)) return BenchmarkSuite::kRuler;
  return holds(kLongBench, base) ? BenchmarkSuite::kLongBench : BenchmarkSuite::kOther;
}

}  // namespace

std::string CellKey::name() const {
  std::string text = shown_task();
  if (length) text += " " + std::to_string(*length);
  text += " " + shown_policy();
  if (budget) text += " " + *budget;
  if (regime) text += " " + to_string(*regime);
  return text;
}

bool is_shown_before(const CellKey& a, const CellKey& b) {
  const auto rank = [](const CellKey& key) {
    return std::tuple(key.length, !key.is_full(), key.regime, key.policy, budget_rank(key.budget),
                      key.budget);
  };
  return rank(a) < rank(b);
}

const MetricDescription* TaskDescription::find_metric(std::string_view metric) const {
  return find_by(metrics, &MetricDescription::name, metric);
}

const Score* score_named(const std::vector<Score>& scores, std::string_view metric) {
  return find_by(scores, &Score::metric, metric);
}

std::string CellWarning::message(int n) const {
  return samples ? fmt::format("{} of {} samples: {}", *samples, n, text) : text;
}

std::vector<std::string> messages_of(const std::vector<CellWarning>& warnings, int n) {
  return list_of(warnings, [&](const CellWarning& warning) { return warning.message(n); });
}

std::string TaskWarning::message() const {
  return length ? fmt::format("{}{}: {}", kAtLength, *length, text) : text;
}

TaskWarning TaskWarning::parse(const std::string& message) {
  const size_t colon = message.find(": ");
  if (!message.starts_with(kAtLength) || colon == std::string::npos) return {message};
  const auto length = parse_integer(message.substr(kAtLength.size(), colon - kAtLength.size()));
  const TaskWarning warning{message.substr(colon + 2), static_cast<int>(length.value_or(0))};
  return warning.message() == message ? warning : TaskWarning{message};
}

RunWarning RunWarning::of_search() {
  return {"`search` chose which samples each of these cells ran. Its answers are in findings/.",
          true};
}

RunWarning RunWarning::parse(const std::string& message) {
  return message == of_search().text ? of_search() : RunWarning{message};
}

bool Cell::has_warning(WarningCode code) const {
  return find_by(warnings, &CellWarning::code, code) != nullptr;
}

Cell InapplicableCell::as_cell() const {
  return {.key = key, .warnings = {{WarningCode::kNotApplicable, "not applicable: " + reason}}};
}

const CellMetric* Cell::find_metric(std::string_view metric) const {
  return find_by(metrics, &CellMetric::name, metric);
}

const TaskDescription& Report::task(std::string_view name) const {
  const TaskDescription* found = find_by(tasks, &TaskDescription::name, name);
  if (found == nullptr) throw Error("the run does not describe the task \"{}\"", name);
  return *found;
}

void Report::label_cells() {
  for (TaskDescription& task : tasks) task.labels.task = label_of(labels.tasks, task.name);
  for (Cell& cell : cells) labels.apply(cell.key);
  for (InapplicableCell& cell : not_applicable) labels.apply(cell.key);
}

void StoredRun::relabel(Labels labels) {
  if (!labels.empty()) {
    labels.append(report.labels);
    std::vector<std::string> policies;
    for (const Cell& cell : report.cells) add_new(policies, cell.key.policy);
    report.labels = {labels_among(labels.policies, policies),
                     labels_among(labels.tasks, names_in(report.tasks))};
    report.label_cells();
  }
  if (report.labels.empty()) return;
  for (SampleRecord& record : records) report.labels.apply(record.cell);
}

const Cell* Report::find_cell(const CellKey& key) const { return find_by(cells, &Cell::key, key); }

std::vector<std::string> Report::all_warnings() const {
  std::vector<std::string> all;
  if (!finished) all.emplace_back("the run is not finished: these are the scores so far");
  if (shard && shard->count > 1) {
    all.push_back(fmt::format("this is only shard {}/{}: merge the shards for the whole run",
                              shard->index, shard->count));
  }
  if (mixed) {
    all.emplace_back(
        "the records come from more than one build, SIMD target, device or session with a server");
  }
  for (const RunWarning& warning : warnings) all.push_back(warning.text);
  return all;
}

TaskTraits::TaskTraits(const std::string& name) {
  const std::vector<std::string> parts = split(name, ':');
  at_any_depth = base = parts[0];
  suite = suite_of(base);
  for (const std::string& part : std::span(parts).subspan(1)) {
    const std::vector<std::string> sides = split(ascii_lower(part), '=');
    const auto value_of = [&](std::string_view key) {
      return sides.size() == 2 && trim(sides[0]) == key ? trim(sides[1]) : "";
    };
    lacks_needle |= value_of("control") == "absent";
    if (const std::optional<double> given = parse_real(value_of("depth"))) {
      depth = given;
    } else {
      at_any_depth += ":" + part;
    }
    // To name its data does not make a task another benchmark. RULER's files differ in length.
    const bool names_data = part.starts_with("questions=") ||
                            (suite == BenchmarkSuite::kLongBench && part.starts_with("file="));
    if (!names_data) variant += ":" + part;
  }
}

bool is_upper_bound(const std::string& policy) {
  return ascii_lower(split(policy, ':')[0]) == "needle-oracle";
}

}  // namespace kvstress
