// One row per run, cell and metric, with every number in full.
#include <algorithm>
#include <map>

#include "common/model_types.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/memory.h"
#include "reports/wording.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

struct Field {
  std::string_view name;
  std::string text;
};

// Where a cell stands among those of its task, length and reference.
struct CsvRanks {
  std::optional<double> ratio_to_16_bits;
  std::optional<double> peak_ratio;
  std::optional<double> mean_ratio;
  std::optional<int> rank;
  bool is_best = false;
};

// To what the cell's reference would take in 16 bits, which compares runs of other number types.
std::optional<double> ratio_to_16_bits(const View& view, const Cell& cell) {
  const Cell* full = view.reference_of(cell);
  if (full == nullptr || !full->cache || !cell.cache || !cell.cache->ratio_to_full) {
    return std::nullopt;
  }
  for (const NumberType type : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    if (full->cache->use.number_type != name_of(type)) continue;
    return *cell.cache->ratio_to_full * static_cast<double>(bytes_of(type)) / 2;
  }
  return std::nullopt;
}

// `metric` is null for a cell that is not applicable.
std::vector<Field> fields_of(const StoredRun& run, const Cell& cell, const CellMetric* metric,
                             const CsvRanks& standing = {}) {
  const bool scored = metric != nullptr;
  const CellMetric score = scored ? *metric : CellMetric{};
  const bool compared = score.vs_full.has_value();
  const PairedDifference paired = score.vs_full.value_or(PairedDifference{});
  const bool sized = cell.cache.has_value();
  const CellCache cache = cell.cache.value_or(CellCache{});
  const bool generates = cell.generation.has_value();
  const CellGeneration replies = cell.generation.value_or(CellGeneration{});
  const GenerationChange change = replies.vs_full.value_or(GenerationChange{});
  const CellLongReplies long_replies = cell.long_replies.value_or(CellLongReplies{});
  const CellSurvival survival = cell.survival.value_or(CellSurvival{});
  // Failures are sorted by the main metric, so other metrics' rows leave them out.
  const bool sorted =
      cell.failures && scored && score.name == run.report.task(cell.key.task).metrics[0].name;
  const CellFailures failures = cell.failures.value_or(CellFailures{});
  std::vector<std::string> warnings = run.report.all_warnings();
  for (const CellWarning& warning : cell.warnings) warnings.push_back(warning.message(cell.n));
  return {{"run", escape_csv(run.name)},
          {"model", escape_csv(run.report.model_name)},
          {"task", escape_csv(cell.key.task)},
          {"length", csv_number(cell.key.length)},
          {"policy", escape_csv(cell.key.policy)},
          {"budget", escape_csv(cell.key.budget.value_or(""))},
          {"regime", show_regime(cell.key)},
          {"metric", escape_csv(score.name)},
          {"n", csv_number(score.n)},
          {"value", csv_number(score.score.value, scored)},
          {"low", csv_number(score.score.low, scored)},
          {"high", csv_number(score.score.high, scored)},
          {"paired_n", csv_number(paired.n, compared)},
          {"difference", csv_number(paired.difference.value, compared)},
          {"difference_low", csv_number(paired.difference.low, compared)},
          {"difference_high", csv_number(paired.difference.high, compared)},
          {"lost", csv_number(paired.lost, compared)},
          {"gained", csv_number(paired.gained, compared)},
          {"mcnemar_p", csv_number(paired.mcnemar_p)},
          {"memory_bytes", csv_number(cache.shown_bytes, sized)},
          {"memory_ratio", csv_number(cache.ratio_to_full)},
          {"memory_ratio_16_bits", csv_number(standing.ratio_to_16_bits)},
          {"memory_rank", csv_number(standing.rank)},
          {"best_at_size", csv_number(standing.is_best ? 1 : 0, standing.rank.has_value())},
          {"number_type", escape_csv(cache.use.number_type)},
          {"engine", escape_csv(cache.use.engine)},
          {"engine_flags", escape_csv(cache.use.engine_flags)},
          {"peak_bytes", csv_number(cache.use.peak_bytes, sized)},
          {"mean_bytes", csv_number(cache.use.mean_bytes, sized)},
          {"policy_bytes", csv_number(cache.use.policy_bytes, sized)},
          {"evicted", csv_number(cell.evicted)},
          {"tie_share", csv_number(cell.tie_share)},
          {"median_budget_entries", csv_number(cell.median_budget_entries)},
          {"protected_share", csv_number(cell.protected_share)},
          {"mean_tokens", csv_number(replies.mean_tokens, generates)},
          {"hit_cap_share", csv_number(replies.hit_cap_share, generates)},
          {"loop_share", csv_number(replies.loop_share, generates)},
          {"length_ratio", csv_number(change.length_ratio, change.n > 0)},
          {"length_ratio_low", csv_number(change.length_ratio_low)},
          {"length_ratio_high", csv_number(change.length_ratio_high)},
          {"diverged_share", csv_number(change.diverged_share, change.n > 0)},
          {"median_first_divergence", csv_number(change.median_first_divergence)},
          {"needle_survival", csv_number(survival.mean, survival.n > 0)},
          {"survival_when_right", sorted ? csv_number(survival.when_right) : ""},
          {"survival_when_lost", sorted ? csv_number(survival.when_lost) : ""},
          {"failed", csv_number(failures.total(), sorted)},
          {"failed_also_uncompressed", csv_number(failures.also_uncompressed, sorted)},
          {"failed_evicted", csv_number(failures.evicted, sorted)},
          {"failed_partly_evicted", csv_number(failures.partly_evicted, sorted)},
          {"failed_kept", csv_number(failures.kept, sorted)},
          {"failed_unknown", csv_number(failures.unknown, sorted)},
          {"warnings", escape_csv(join(warnings, " | "))},
          {"reference", scored ? escape_csv(cell.reference) : ""},
          {"memory_measure", sized ? to_string(stored_measure(cell)) : ""},
          {"peak_ratio", csv_number(standing.peak_ratio)},
          {"mean_ratio", csv_number(standing.mean_ratio)},
          {"mean_thought_tokens", csv_number(long_replies.mean_thought_tokens)},
          {"unfinished_share",
           csv_number(long_replies.unfinished_share, cell.long_replies.has_value())},
          {"wrong_share", csv_number(long_replies.wrong_share)},
          {"byte_steps", csv_number(long_replies.byte_steps)},
          {"read_bytes", csv_number(cache.use.read_bytes)},
          {"label", escape_csv(cell.key.shown_policy())},
          {"task_label", escape_csv(cell.key.shown_task())}};
}

template <typename Part>
std::string csv_line(const std::vector<Field>& fields, Part Field::*part) {
  std::vector<std::string> texts;
  texts.reserve(fields.size());
  for (const Field& field : fields) texts.emplace_back(field.*part);
  return join(texts, ",") + "\n";
}

std::string rows_of(const StoredRun& run, const View& view, const ReportOptions& options) {
  std::map<const Cell*, CsvRanks> standings;
  for (const RankedCell& ranked : rank_by_memory(view)) {
    const auto rank = static_cast<int>(standings.size()) + 1;
    standings[ranked.cell] = {.rank = rank, .is_best = ranked.is_best};
  }
  std::vector<const Cell*> cells = view.cells;
  if (options.by_memory) {
    const auto place = [&](const Cell* cell) { return standings[cell].rank.value_or(INT32_MAX); };
    std::stable_sort(cells.begin(), cells.end(),
                     [&](const Cell* a, const Cell* b) { return place(a) < place(b); });
  }
  std::string text;
  for (const Cell* cell : cells) {
    if (view.score(*cell) == nullptr) continue;
    const auto ratio = [&](MemoryMeasure measure) {
      return memory_of(view, *cell, measure).value_or(ShownMemory{}).ratio;
    };
    CsvRanks& standing = standings[cell];
    standing.ratio_to_16_bits = ratio_to_16_bits(view, *cell);
    standing.peak_ratio = ratio(MemoryMeasure::kPeak);
    standing.mean_ratio = ratio(MemoryMeasure::kMean);
    text += csv_line(fields_of(run, *cell, view.score(*cell), standing), &Field::text);
  }
  return text;
}

}  // namespace

std::string write_csv(std::span<const StoredRun> runs, const ReportOptions& options) {
  ReportOptions chosen = options;
  if (chosen.metrics.empty()) chosen.metrics = {"all"};
  std::string text = csv_line(fields_of({}, {}, nullptr), &Field::name);
  for (const StoredRun& run : runs) {
    for (const View& view : by_reference(views_of(run.report, chosen))) {
      text += rows_of(run, view, options);
    }
    for (const InapplicableCell& cell : run.report.not_applicable) {
      text += csv_line(fields_of(run, cell.as_cell(), nullptr), &Field::text);
    }
  }
  return text;
}

}  // namespace kvstress
