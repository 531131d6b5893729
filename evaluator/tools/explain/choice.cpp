#include "evaluator/tools/explain/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

using Records = std::vector<const SampleRecord*>;

// "0-3, 7"
std::string sample_ranges(const Records& records) {
  constexpr size_t kMostRanges = 12;
  std::set<int> samples;
  for (const SampleRecord* record : records) samples.insert(record->sample);
  std::vector<std::string> ranges;
  for (auto next = samples.begin(); next != samples.end();) {
    if (ranges.size() == kMostRanges) return join(ranges, ", ") + " and more";
    const int first = *next;
    int last = first;
    while (++next != samples.end() && *next - last == 1) ++last;
    ranges.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return join(ranges, ", ");
}

// Narrows the records a flag at a time, so that an error can say what was left to choose from.
class Narrowing {
 public:
  explicit Narrowing(const StoredRun& run) : run_(run) {
    for (const SampleRecord& record : run.records) left_.push_back(&record);
    if (left_.empty()) throw Error("{} holds no finished sample yet", run.name);
  }

  const Records& left() const { return left_; }

  // The value itself outranks others that `is_like` it.
  template <typename Value, typename IsLike>
  void keep(std::string_view flag, const std::string& wanted, Value value_of, IsLike is_like) {
    std::vector<std::string> values;
    for (const SampleRecord* record : left_) add_new(values, value_of(record->cell));
    std::erase(values, "");
    std::vector<std::string> fitting = values;
    std::erase_if(fitting, [&](const std::string& value) {
      return holds(values, wanted) ? value != wanted : !is_like(value);
    });
    if (fitting.empty()) refuse(flag, wanted, values.empty() ? "none" : join(values, ", "));
    std::erase_if(
        left_, [&](const SampleRecord* record) { return !holds(fitting, value_of(record->cell)); });
    given_ += fmt::format(" --{} {}", flag, wanted);
  }

  void keep_sample(int sample) {
    const Records before = left_;
    std::erase_if(left_, [&](const SampleRecord* record) { return record->sample != sample; });
    if (left_.empty()) refuse("sample", std::to_string(sample), sample_ranges(before));
  }

 private:
  [[noreturn]] void refuse(std::string_view flag, std::string_view wanted,
                           std::string_view choices) const {
    const Report& report = run_.report;
    throw Error("{} has no record with{} --{} {}{}; the choices of --{} are: {}", run_.name, given_,
                flag, wanted,
                !report.finished                            ? " (it is unfinished)"
                : report.shard && !report.shard->is_whole() ? " (it is one shard)"
                                                            : "",
                flag, choices);
  }

  const StoredRun& run_;
  Records left_;
  std::string given_;
};

Records records_that_fit(const StoredRun& run, const RecordChoice& choice) {
  const auto has_name = [](const std::string& wanted) {
    return [name = ascii_lower(wanted)](const std::string& spec) {
      return ascii_lower(spec) == name || ascii_lower(spec).starts_with(name + ":");
    };
  };
  const auto nothing = [](const std::string& /*value*/) { return false; };
  const auto name_of = [](const std::string& wanted, const std::vector<Label>& labels) {
    const auto found = std::ranges::find(labels, wanted, &Label::text);
    return found == labels.end() ? take_label(wanted).name : found->name;
  };
  Narrowing records(run);
  if (choice.task) {
    const std::string task = name_of(*choice.task, run.report.labels.tasks);
    records.keep(
        "task", task, [](const CellKey& key) { return key.task; }, has_name(task));
  }
  if (choice.length) {
    records.keep(
        "length", std::to_string(*choice.length),
        [](const CellKey& key) { return key.length ? std::to_string(*key.length) : ""; }, nothing);
  }
  if (choice.policy) {
    const std::string policy = name_of(*choice.policy, run.report.labels.policies);
    records.keep(
        "policy", policy, [](const CellKey& key) { return key.policy; }, has_name(policy));
  }
  if (const std::optional<Budget>& budget = choice.budget) {
    records.keep(
        "budget", budget->text(), [](const CellKey& key) { return key.budget.value_or(""); },
        [&](const std::string& text) { return Budget(text).rank() == budget->rank(); });
  }
  if (choice.regime) {
    records.keep(
        "regime", to_string(*choice.regime),
        [](const CellKey& key) { return key.regime ? to_string(*key.regime) : ""; }, nothing);
  }
  if (choice.sample) records.keep_sample(*choice.sample);
  return records.left();
}

// Best first.
enum class Interest { kLostFromRight, kLost, kFailed, kRight, kOfFull };

}  // namespace

const SampleRecord& choose_record(const StoredRun& run, const RecordChoice& choice,
                                  const Notice& notice) {
  const auto score_of = [&](const SampleRecord& record) {
    const Score* score = record.find_score(run.report.task(record.cell.task).metrics[0].name);
    return score == nullptr ? 0 : score->value;
  };
  std::map<std::pair<CellKey, int>, double> of_full;
  for (const SampleRecord& record : run.records) {
    if (record.cell.policy == record.reference)
      of_full[{record.cell, record.sample}] = score_of(record);
  }
  const auto interest_of = [&](const SampleRecord& record) {
    if (record.cell.policy == record.reference) return Interest::kOfFull;
    const CellKey reference{record.cell.task, record.cell.length, record.reference};
    const auto full = of_full.find({reference, record.sample});
    if (full == of_full.end() || full->second <= score_of(record))
      return score_of(record) < 1 ? Interest::kFailed : Interest::kRight;
    return full->second == 1 ? Interest::kLostFromRight : Interest::kLost;
  };
  // Those that cannot be explained come last. A run from before survival was measured has needles
  // too, so the caller decides.
  const auto standing = [&](const SampleRecord& record) {
    const TaskDescription& task = run.report.task(record.cell.task);
    return std::tuple(!record.needle_survival, !task.is_probe, !record.evicted, interest_of(record),
                      &task);
  };
  const auto is_better = [&](const SampleRecord* a, const SampleRecord* b) {
    if (standing(*a) != standing(*b)) return standing(*a) < standing(*b);
    return a->cell != b->cell ? is_shown_before(a->cell, b->cell) : a->sample < b->sample;
  };
  const Records records = records_that_fit(run, choice);
  const SampleRecord& best = **std::min_element(records.begin(), records.end(), is_better);
  if (!choice.sample && best.needle_survival && !best.cell.is_full() &&
      interest_of(best) > Interest::kLost) {
    notice("No sample here scores less than with the full cache");
  }
  return best;
}

const SampleRecord* find_record(const StoredRun& run, const CellKey& cell, int sample) {
  const auto found = std::find_if(run.records.begin(), run.records.end(), [&](const auto& record) {
    return record.sample == sample && record.cell == cell;
  });
  return found == run.records.end() ? nullptr : &*found;
}

}  // namespace kvstress
