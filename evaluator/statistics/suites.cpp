#include "evaluator/statistics/suites.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "common/text.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

struct Category {
  const char* name;
  const char* tasks;
};

// As in the leaderboard of LongBench's README, for English.
constexpr std::array kLongBenchCategories = {
    Category{"Single-Doc QA", "narrativeqa qasper multifieldqa_en"},
    Category{"Multi-Doc QA", "hotpotqa 2wikimqa musique"},
    Category{"Summarization", "gov_report qmsum multi_news"},
    Category{"Few-shot", "trec triviaqa samsum"},
    Category{"Synthetic", "passage_count passage_retrieval_en"},
    Category{"Code", "lcc repobench-p"},
};

std::vector<std::string> tasks_of_benchmark(const std::string& name) {
  return split(find_named(all_suites(), ascii_lower(name))->specs, ',');
}

struct SuiteMember {
  const TaskDescription* task;
  std::optional<int> length;
  std::string base;
  std::string benchmark;
  std::string variant;
};

// Only accuracies have a mean, and a control is meant to have none.
std::vector<SuiteMember> members_of(const Report& report) {
  std::vector<SuiteMember> members;
  for (const std::vector<const Cell*>& cells : cells_by_set(report)) {
    const TaskDescription& task = report.task(cells[0]->key.task);
    const TaskTraits traits(task.name);
    if (!task.metrics[0].is_accuracy() || traits.lacks_needle) continue;
    SuiteMember& member =
        members.emplace_back(SuiteMember{&task, cells[0]->key.length, traits.base});
    if (traits.suite == BenchmarkSuite::kOther) continue;
    const std::string benchmark = traits.suite == BenchmarkSuite::kRuler ? "RULER" : "LongBench";
    if (!holds(tasks_of_benchmark(benchmark), traits.base)) continue;
    member.benchmark = benchmark;
    member.variant = traits.variant;
  }
  return members;
}

Scoreboard plain_mean(std::string name, const std::vector<SuiteMember>& members) {
  Scoreboard board{.name = std::move(name),
                   .length = members[0].length,
                   .metric = members[0].task->metrics[0].name};
  for (const SuiteMember& member : members)
    board.tasks.push_back({member.task->name, 1 / static_cast<double>(members.size())});
  return board;
}

void divide_into_categories(SuiteScores& suite, const std::vector<SuiteMember>& members) {
  const Scoreboard of_tasks = plain_mean("Task mean", members);
  suite.mean.tasks.clear();
  for (const Category& category : kLongBenchCategories) {
    std::vector<SuiteMember> own = members;
    std::erase_if(own, [&](const SuiteMember& member) {
      return !holds(split(category.tasks, ' '), member.base);
    });
    for (const WeightedTask& task : suite.parts.emplace_back(plain_mean(category.name, own)).tasks)
      suite.mean.tasks.push_back({task.name, task.weight / kLongBenchCategories.size()});
  }
  suite.mean.metric = suite.parts[0].metric;
  // Most papers on cache compression print this one in its place.
  suite.parts.push_back(of_tasks);
}

}  // namespace

std::vector<SuiteScores> score_suites(const Report& report, const Scorekeeper& keeper) {
  const auto suite_of = [](const SuiteMember& one) {
    return std::tie(one.benchmark, one.variant, one.length, one.task->is_probe);
  };
  std::vector<SuiteScores> suites;
  for (const std::vector<SuiteMember>& members : group_by(members_of(report), suite_of)) {
    SuiteScores suite{.benchmark = members[0].benchmark,
                      .variant = members[0].variant,
                      .mean = plain_mean("", members)};
    // Even one of RULER's tasks has an effective length.
    if (members.size() == 1 && suite.benchmark != "RULER") continue;
    std::set<std::string> bases;
    for (const SuiteMember& member : members) bases.insert(member.base);
    if (bases.size() < members.size()) suite.benchmark.clear();
    if (!suite.benchmark.empty())
      suite.official_tasks = static_cast<int>(tasks_of_benchmark(suite.benchmark).size());
    suite.is_whole = std::ssize(members) == suite.official_tasks;
    suite.is_subset =
        suite.benchmark == "LongBench" && std::ranges::any_of(report.cells, [&](const Cell& cell) {
          return find_named(suite.mean.tasks, cell.key.task) != nullptr &&
                 cell.n < report.task(cell.key.task).official_items;
        });
    if (suite.is_whole && suite.benchmark == "LongBench") {
      divide_into_categories(suite, members);
    } else {
      for (const SuiteMember& member : members) suite.parts.push_back(plain_mean("", {member}));
    }
    suite.mean = keeper.filled(suite.mean, Scorekeeper::Intervals::kAlsoOfAverages);
    for (Scoreboard& part : suite.parts) part = keeper.filled(part);
    if (!suite.mean.methods.empty()) suites.push_back(std::move(suite));
  }
  return suites;
}

}  // namespace kvstress
