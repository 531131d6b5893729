#include "reports/answer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/memory.h"
#include "reports/views.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kMostInDetail = 4;  // Cells that get a line each, with their figures.
constexpr size_t kMostItems = 6;
constexpr size_t kMostNamesInLine = 12;

using Verdicts = std::vector<const CellVerdict*>;

// "a, b and 3 more"
std::string some_of(std::vector<std::string> names, size_t most,
                    std::string_view separator = ", ") {
  if (names.size() <= most) return join(names, separator);
  const size_t more = names.size() - most + 1;
  names.resize(most - 1);
  return fmt::format("{} and {} more", join(names, separator), more);
}

void cut_short(std::vector<std::string>& items, std::string_view of_what) {
  if (items.size() <= kMostItems) return;
  items[kMostItems - 1] = fmt::format("and {} more {}", items.size() - kMostItems + 1, of_what);
  items.resize(kMostItems);
}

// Up to two digits, as it is only a guess.
int roughly(int count) {
  int unit = 1;
  while (count / unit >= 100) unit *= 10;
  return (count + unit - 1) / unit * unit;
}

std::string policy_named(const CellKey& key) {
  return key.shown_policy() + (is_upper_bound(key.policy) ? " (an upper bound)" : "");
}

class AnswerWriter {
 public:
  explicit AnswerWriter(const StoredRun& run)
      : report_(run.report), found_(run.conclusions), is_narrowed_(run.is_narrowed) {
    std::set<Regime> regimes;
    std::set<int> lengths;
    for (const Cell& cell : report_.cells) {
      if (cell.key.regime) regimes.insert(*cell.key.regime);
      if (cell.key.length) lengths.insert(*cell.key.length);
    }
    names_regimes_ = regimes.size() > 1;
    names_lengths_ = lengths.size() > 1;
    std::vector<std::string> margins;
    for (const CellVerdict& verdict : found_.verdicts) add_new(margins, verdict.margin);
    margin_ = join(margins, " or ");
  }

  std::vector<Statement> statements() const {
    if (found_.obstacle) return {{Standing::kUnknown, "Nothing is decided", {*found_.obstacle}}};
    if (found_.verdicts.empty()) {
      const char* why = is_narrowed_ ? "no compressed cell of this run is among those chosen"
                                     : "there is no compressed cell";
      return {{Standing::kUnknown, "Nothing is decided", {why}}};
    }
    std::vector<Statement> all = {
        safe(), losing(), open(/*looks_safe=*/true), open(/*looks_safe=*/false), unknown(), best()};
    std::erase_if(all, [](const Statement& one) { return one.lead.empty(); });
    return all;
  }

  std::string caveat(const std::vector<Statement>& statements) const {
    constexpr size_t kMany = 10;
    std::vector<std::string> sentences;
    const auto departs = [&](const Statement& one) {
      return one.standing != Standing::kUnknown && one.cells.size() <= kMostInDetail &&
             std::ranges::any_of(one.cells, [&](const CellKey& key) {
               return departs_from_table(*found_.find(key));
             });
    };
    if (std::ranges::any_of(statements, departs))
      sentences.emplace_back(
          "These intervals are the gate's, which are stricter than the tables'.");
    const auto is_decided = [](const CellVerdict& one) { return one.standing <= Standing::kSafe; };
    if (found_.verdicts.size() >= kMany && std::ranges::any_of(found_.verdicts, is_decided)) {
      sentences.push_back(fmt::format(
          "A verdict may be wrong 1 time in 40, and {} cells were judged: confirm the one that you "
          "pick with another --seed.",
          found_.verdicts.size()));
    }
    return join(sentences, " ");
  }

 private:
  Verdicts with(Standing standing) const {
    Verdicts chosen;
    for (const CellVerdict& verdict : found_.verdicts) {
      if (verdict.standing == standing) chosen.push_back(&verdict);
    }
    return chosen;
  }

  std::string set_named(const CellKey& key) const {
    return key.shown_task() +
           (key.length && names_lengths_ ? fmt::format(" at {}", *key.length) : "");
  }

  std::string in_regime(const std::string& text, std::optional<Regime> regime) const {
    return names_regimes_ && regime ? fmt::format("{} ({})", text, to_string(*regime)) : text;
  }

  std::string cell_named(const CellKey& key) const {
    const std::string budget = key.budget ? " " + show_budget(*key.budget) : "";
    return in_regime(policy_named(key) + budget, key.regime) +
           (found_.tasks.size() > 1 ? " on " + set_named(key) : "");
  }

  // "-28.0 [-43.3, -11.7]"
  std::string show_change(const CellVerdict& verdict, const Interval& change) const {
    const MetricKind kind = report_.task(verdict.cell.task).find_metric(verdict.metric)->kind;
    return beside(show_number(change.value, kind, Sign::kAlways),
                  show_interval(change, kind, Sign::kAlways));
  }

  std::string judged_change(const CellVerdict& verdict) const {
    const MetricDescription& metric = *report_.task(verdict.cell.task).find_metric(verdict.metric);
    Interval change = verdict.drop.value();
    if (metric.higher_is_better) change = {0 - change.value, 0 - change.high, 0 - change.low};
    return show_change(verdict, change);
  }

  bool departs_from_table(const CellVerdict& verdict) const {
    const CellMetric* shown = report_.find_cell(verdict.cell)->find_metric(verdict.metric);
    return shown != nullptr && shown->vs_full &&
           show_change(verdict, shown->vs_full->difference) != judged_change(verdict);
  }

  View set_of(const Cell& cell) const {
    View view{.report = &report_};
    for (const Cell& other : report_.cells) {
      if (other.key.full() == cell.key.full()) view.cells.push_back(&other);
    }
    return view;
  }

  // ", at 0.20x of its peak memory". A cell without a regime takes the measure of its table.
  std::string with_memory(const Cell& cell) const {
    const View view = set_of(cell);
    const MemoryMeasure measure = cell.key.regime ? stored_measure(cell) : ranking_measure(view);
    const std::optional<ShownMemory> memory = memory_of(view, cell, measure);
    if (!memory || !memory->ratio) return "";
    return fmt::format(", at {} of its {} memory", show_ratio(*memory->ratio), to_string(measure));
  }

  // "h2o 20%: -28.0 [-43.3, -11.7] against full, at 0.20x of its peak memory"
  std::string in_detail(const CellVerdict& verdict) const {
    const std::string text =
        fmt::format("{}: {} against full", cell_named(verdict.cell), judged_change(verdict));
    if (verdict.standing == Standing::kNeedsSamples)
      return fmt::format("{}; about {} more would decide", text, roughly(verdict.more_samples));
    return text + with_memory(*report_.find_cell(verdict.cell));
  }

  // One method's cells, among all of it that were judged: " on all 8 tasks".
  std::string extent_of(const std::vector<CellKey>& cells, const std::vector<CellKey>& all,
                        std::string_view sets) const {
    const auto is_one_set = [&](const CellKey& key) { return key.full() == all[0].full(); };
    if (std::ranges::all_of(all, is_one_set)) return "";
    const auto tried = static_cast<size_t>(std::ranges::count(all, method_of(cells[0]), method_of));
    if (cells.size() == tried && tried > 2) return fmt::format(" on all {} {}", tried, sets);
    if (cells.size() > 2) return fmt::format(" on {} of {} {}", cells.size(), tried, sets);
    return " on " +
           join(list_of(cells, [&](const CellKey& key) { return set_named(key); }), " and ");
  }

  // A line for each budget: "at 20%: h2o, tova on all 8 tasks; snapkv on uuid".
  std::vector<std::string> by_budget(std::vector<CellKey> cells, const std::vector<CellKey>& all,
                                     std::string_view sets) const {
    constexpr size_t kMostClauses = 3;
    const auto budget_of = [](const CellKey& key) {
      return CellKey{.budget = key.budget, .regime = key.regime};
    };
    std::ranges::stable_sort(cells, is_shown_before, budget_of);
    std::vector<std::string> lines;
    for (const std::vector<CellKey>& column : group_by(cells, budget_of)) {
      std::set<std::string> policies;
      for (const CellKey& key : all) {
        if (budget_of(key) == budget_of(column[0])) policies.insert(key.policy);
      }
      auto methods = group_by(column, method_of);
      std::ranges::stable_sort(methods, std::greater(), &std::vector<CellKey>::size);
      const auto extent = [&](const auto& own) { return extent_of(own, all, sets); };
      std::vector<std::string> clauses;

      for (const auto& alike : group_by(methods, extent)) {
        if (clauses.size() == kMostClauses) {
          clauses.emplace_back("and others");
          break;
        }

        const auto names = list_of(alike, [](const auto& own) { return policy_named(own[0]); });
        clauses.push_back((alike.size() == policies.size() && alike.size() > kMostInDetail
                               ? fmt::format("all {} policies", alike.size())
                               : some_of(names, kMostNamesInLine)) +
                          extent(alike[0]));
      }
      const CellKey& key = column[0];
      lines.push_back(fmt::format(
          "{}: {}",
          in_regime(key.budget ? "at " + show_budget(*key.budget) : "no budget", key.regime),
          join(clauses, "; ")));
    }
    cut_short(lines, "budgets");
    return lines;
  }

  static std::vector<CellKey> keys_of(const Verdicts& verdicts) {
    return list_of(verdicts, [](const CellVerdict* one) { return one->cell; });
  }

  std::vector<std::string> by_budget(const Verdicts& verdicts) const {
    return by_budget(keys_of(verdicts),
                     list_of(found_.verdicts, [](const CellVerdict& one) { return one.cell; }),
                     names_lengths_ ? "tasks and lengths" : "tasks");
  }

  Statement about(const Verdicts& verdicts, const std::string& lead) const {
    if (verdicts.empty()) return {};
    const Standing standing = verdicts[0]->standing;
    const size_t total = found_.verdicts.size();
    Statement statement{
        standing,
        total == 1 ? lead : fmt::format("{} ({} of {} cells)", lead, verdicts.size(), total)};
    statement.cells = keys_of(verdicts);
    if (standing == Standing::kUnknown) return statement;
    statement.items =
        verdicts.size() > kMostInDetail
            ? by_budget(verdicts)
            : list_of(verdicts, [&](const CellVerdict* one) { return in_detail(*one); });
    return statement;
  }

  // The one to deploy. Across tasks, regimes or references there is no one order.
  std::optional<std::string> smallest_of(const Verdicts& safe) const {
    if (found_.tasks.size() > 1 || names_regimes_) return std::nullopt;
    const Cell& any = *report_.find_cell(safe[0]->cell);
    View view = set_of(any);
    view.metric = report_.task(any.key.task).find_metric(safe[0]->metric);
    std::erase_if(view.cells, [&](const Cell* cell) { return cell->reference != any.reference; });
    std::vector<CellKey> keys = keys_of(safe);
    std::erase_if(keys, [](const CellKey& key) { return is_upper_bound(key.policy); });
    std::vector<RankedCell> ranked = rank_by_memory(view);
    std::erase_if(ranked, [&](const RankedCell& one) { return !holds(keys, one.cell->key); });
    if (keys.size() < 2 || ranked.size() < keys.size()) return std::nullopt;
    const Cell& cell = *ranked[0].cell;
    const MemoryMeasure measure = ranking_measure(view);
    const std::string text =
        fmt::format("the least {} memory of these{}: {}", to_string(measure),
                    keys.size() < safe.size() ? ", upper bounds aside" : "", cell_named(cell.key));
    if (cell.key.regime && measure == MemoryMeasure::kMean)
      return text + ", whose cut does not lower the peak of reading a prompt";
    if (!cell.cache || cell.cache->use.engine_flags.empty()) return text;
    return fmt::format("{}, which in {} is {}", text, cell.cache->use.engine,
                       cell.cache->use.engine_flags);
  }

  Statement safe() const {
    const Verdicts verdicts = with(Standing::kSafe);
    if (verdicts.empty()) {
      return {.lead = fmt::format("No cell is shown to be safe (safe means a loss of at most {})",
                                  margin_)};
    }
    Statement statement = about(verdicts, "Safe, shown to lose at most " + margin_);
    if (const auto smallest = smallest_of(verdicts))
      statement.items.insert(statement.items.begin(), *smallest);
    return statement;
  }

  Statement losing() const {
    const std::string lead = "Not safe, shown to lose more than " + margin_;
    Statement statement = about(with(Standing::kLoses), lead);
    const std::vector<std::string> averages = losing_averages();
    if (statement.lead.empty() && !averages.empty()) statement = {Standing::kLoses, lead};
    statement.items.insert(statement.items.end(), averages.begin(), averages.end());
    return statement;
  }

  Statement open(bool looks_safe) const {
    Verdicts verdicts = with(Standing::kNeedsSamples);
    std::erase_if(verdicts, [&](const CellVerdict* one) {
      return (one->drop->value <= one->limit) != looks_safe;
    });
    Statement statement =
        about(verdicts, fmt::format("Not known yet, with too few samples; {} so far",
                                    looks_safe ? "within the margin" : "worse than the margin"));
    if (statement.cells.size() <= kMostInDetail) return statement;
    std::vector<int> more =
        list_of(verdicts, [](const CellVerdict* one) { return roughly(one->more_samples); });
    std::ranges::sort(more);
    // So many open cells of so many tasks would bury what is known.
    if (found_.tasks.size() > 2 && verdicts.size() > kMostNamesInLine) statement.items.clear();
    const int half = more[(more.size() - 1) / 2];
    statement.items.push_back(
        half == more.back()
            ? fmt::format("about {} more samples each would decide them", half)
            : fmt::format("about {} more samples each would decide half of them, and {} all", half,
                          more.back()));
    return statement;
  }

  // It is the tasks that are at fault, so they are named.
  std::string weak_tasks(const Verdicts& verdicts) const {
    std::vector<std::string> tasks;
    for (const Verdicts& own :
         group_by(verdicts, [](const auto* one) { return one->cell.full(); })) {
      const CellKey& key = own[0]->cell;
      const MetricDescription& main = report_.task(key.task).metrics[0];
      const Cell* full = report_.find_cell(report_.find_cell(key)->reference_key());
      const CellMetric* score = full == nullptr ? nullptr : full->find_metric(main.name);
      tasks.push_back(score == nullptr ? set_named(key)
                                       : fmt::format("{} ({})", set_named(key),
                                                     show_number(score->score.value, main.kind)));
    }
    return "full itself is too weak, or too near to guessing, to show a loss on " +
           some_of(tasks, kMostNamesInLine);
  }

  Statement unknown() const {
    Statement statement = about(with(Standing::kUnknown), "Not known from this run");
    const auto cause_of = [](const CellVerdict* one) {
      const bool has_own_words = one->doubt == Doubt::kWeakFull || one->doubt == Doubt::kTooClose;
      return std::pair(one->doubt, has_own_words ? "" : one->reason);
    };
    for (const Verdicts& alike : group_by(with(Standing::kUnknown), cause_of)) {
      if (alike[0]->doubt == Doubt::kWeakFull) {
        statement.items.push_back(weak_tasks(alike));
        continue;
      }
      const auto names =
          list_of(alike, [&](const CellVerdict* one) { return cell_named(one->cell); });
      statement.items.push_back(
          fmt::format("{}: {}", some_of(names, kMostInDetail),
                      alike[0]->doubt == Doubt::kTooClose
                          ? "too near the margin for the samples that can be had"
                          : alike[0]->reason));
    }
    cut_short(statement.items, "reasons, which `kvstress gate` lists");
    return statement;
  }

  // Only a loss: idle cells and tasks that `full` fails would pull an average towards a pass.
  std::vector<std::string> losing_averages() const {
    std::vector<std::string> lines;
    for (const SuiteScores& suite : found_.suites) {
      if (suite.mean.tasks.size() < 2) continue;
      const auto judged = std::ranges::find_if(found_.verdicts, [&](const CellVerdict& one) {
        return one.cell.task == suite.mean.tasks[0].name && one.metric == suite.mean.metric;
      });
      if (judged == found_.verdicts.end()) continue;
      std::vector<CellKey> all;
      std::vector<CellKey> losing;
      for (const MethodScore& one : suite.mean.methods) {
        if (!one.vs_full) continue;
        all.push_back(one.method);
        if (-one.vs_full->high > judged->limit) losing.push_back(one.method);
      }
      if (losing.empty()) continue;
      for (const std::string& line : by_budget(losing, all, ""))
        lines.push_back(fmt::format("on the {}, {}", show_suite(suite), line));
    }
    cut_short(lines, "on averages");
    return lines;
  }

  // "at 20%", or "at 20% in int4" where that budget comes in several cache types.
  std::string size_named(const Scoreboard& board, const BestAtSize& size) const {
    if (!size.budget) return "within " + format_bytes(size.bytes);
    std::set<std::string> types;
    std::string own;
    for (size_t place = 0; place < board.methods.size(); ++place) {
      CellKey key = board.methods[place].method;
      if (key.budget != size.budget || key.regime != size.regime) continue;
      key.task = board.tasks[0].name;
      key.length = board.length;
      const Cell& cell = *report_.find_cell(key);
      if (!cell.cache) continue;
      types.insert(cell.cache->use.number_type);
      if (place == size.best || holds(size.rivals, place)) own = cell.cache->use.number_type;
    }
    const bool is_split =
        types.size() > 1 && !own.empty() && Budget(*size.budget).unit() != Budget::Unit::kBytes;
    return fmt::format("at {}{}", show_budget(*size.budget), is_split ? " in " + own : "");
  }

  std::string winner_of(const Scoreboard& board, const BestAtSize& size) const {
    const auto named = [&](size_t place) {
      const CellKey& key = board.methods[place].method;
      return key.budget == size.budget ? key.shown_policy() : show_method(key);
    };
    const MethodScore& best = board.methods[size.best];
    const MetricKind kind = report_.task(board.tasks[0].name).find_metric(board.metric)->kind;
    const std::string place = in_regime(size_named(board, size), size.regime);
    const std::string who = fmt::format("{} ({})", named(size.best), show_number(best.value, kind));
    if (!size.not_told_from.empty()) {
      const auto ties = [&](size_t rival) { return board.methods[rival].value == best.value; };
      if (std::ranges::all_of(size.rivals, ties)) {
        return fmt::format(
            "{}: none is shown best; {} score {}", place,
            size.rivals.size() == 1 ? "both" : fmt::format("all {}", size.rivals.size() + 1),
            show_number(best.value, kind));
      }
      std::vector<size_t> nearest = size.not_told_from;
      std::ranges::stable_sort(nearest, {}, [&](size_t rival) {
        return std::abs(board.methods[rival].value - best.value);
      });
      return fmt::format("{}: none is shown best; {} is not shown to beat {}", place, who,
                         some_of(list_of(nearest, named), kMostInDetail));
    }
    const MemoryMeasure measure = measure_of(size.regime);
    const ShownMemory& memory = memory_of(best, measure).value();
    return fmt::format("{}: {}, with {} {} memory, is shown to beat {}", place, who,
                       memory.ratio ? show_ratio(*memory.ratio) + " of full's"
                                    : format_bytes(memory.bytes) + " of",
                       to_string(measure),
                       size.rivals.size() <= 2 ? join(list_of(size.rivals, named), " and ")
                                               : fmt::format("all {} others", size.rivals.size()));
  }

  Statement best() const {
    const std::vector<NamedBoard> boards = leading_boards(report_, found_);
    std::vector<std::pair<std::string, bool>> lines;  // Each with whether it has a winner.
    for (const NamedBoard& named : boards) {
      const Scoreboard& board = *named.board;
      for (const BestAtSize& size : board.best) {
        const auto is_own = [&](size_t rival) {
          return board.methods[rival].method.policy == board.methods[size.best].method.policy;
        };
        // One sample can show no winner, and its order would only mislead.
        if (board.methods[size.best].samples < 2 || std::ranges::all_of(size.rivals, is_own))
          continue;
        lines.emplace_back((boards.size() > 1 ? named.name + ", " : "") + winner_of(board, size),
                           size.not_told_from.empty());
      }
    }
    if (lines.empty()) return {};
    Statement statement{.lead = "Best at each size"};
    if (boards.size() == 1 && boards[0].suite != nullptr)
      statement.lead += ", on the " + boards[0].name;
    for (const auto& [line, has_winner] : lines) {
      if (has_winner || (boards.size() == 1 && lines.size() <= kMostInDetail))
        statement.items.push_back(line);
    }
    const size_t left_out = lines.size() - statement.items.size();
    cut_short(statement.items, "with a winner");
    if (left_out == lines.size()) {
      statement.items.emplace_back("none is shown best at any size");
    } else if (left_out > 0) {
      statement.items.push_back(
          fmt::format("none is shown best in {} of the {} comparisons by task and budget", left_out,
                      lines.size()));
    }
    return statement;
  }

  const Report& report_;
  const Conclusions& found_;
  bool is_narrowed_;
  bool names_regimes_ = false;
  bool names_lengths_ = false;
  std::string margin_;
};

}  // namespace

std::vector<RunAnswer> answers_of(std::span<const StoredRun> runs) {
  const std::vector<std::string> labels = run_labels(runs);
  std::vector<RunAnswer> answers;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Conclusions& found = runs[i].conclusions;
    if (!found.is_judged) continue;
    const AnswerWriter writer(runs[i]);
    std::string subject = labels[i];
    if (found.tasks.size() == 1) {
      const Scoreboard& board = found.tasks[0];
      subject += ", on " + show_task(runs[i].report.task(board.tasks[0].name), board.length);
    }
    const std::vector<Statement> statements = writer.statements();
    answers.push_back({"The answer for " + subject, statements, writer.caveat(statements),
                       found.next, found.command});
  }
  return answers;
}

std::string explain_command(const StoredRun& run, const CellKey& cell, int sample,
                            std::string_view program) {
  std::string command = fmt::format("{} explain {}", shell_word(program), shell_word(run.name));
  const auto add = [&](std::string_view flag, auto coordinate, const std::string& value) {
    const auto differs = [&](const Cell& other) {
      return !other.is_reference() && other.key.*coordinate != cell.*coordinate;
    };
    if (!value.empty() && (run.is_narrowed || std::ranges::any_of(run.report.cells, differs)))
      command += fmt::format(" --{} {}", flag, shell_word(value));
  };
  add("task", &CellKey::task, cell.task);
  add("length", &CellKey::length, cell.length ? std::to_string(*cell.length) : "");
  add("policy", &CellKey::policy, cell.policy);
  add("budget", &CellKey::budget, cell.budget.value_or(""));
  add("regime", &CellKey::regime, show_regime(cell));
  return fmt::format("{} --sample {}", command, sample);
}

}  // namespace kvstress
