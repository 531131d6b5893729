// The one command that a reader of the answer would want next.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "evaluator/gate/conclude.h"
#include "evaluator/statistics/estimates.h"
#include "records/references.h"
#include "reports/answer.h"
#include "reports/escape.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

struct NextStep {
  std::string purpose;
  std::string command;
};

class Adviser {
 public:
  Adviser(const StoredRun& run, const Manifest* manifest, const std::string& program)
      : run_(run), manifest_(manifest), program_(program), folder_(shell_word(run.name)) {}

  NextStep advise() const {
    if (manifest_ == nullptr) return complete();
    const std::vector<CellVerdict>& verdicts = run_.conclusions.verdicts;
    if (verdicts.empty() && run_.is_narrowed) return {};
    if (verdicts.empty()) return rerun("To test a method", "--policies h2o,snapkv --budgets 20%");
    const auto losing = with(Standing::kLoses);
    const auto open = with(Standing::kNeedsSamples);
    const bool has_safe = !with(Standing::kSafe).empty();
    // Until something is known to be safe, that is the open question.
    if (!open.empty() && (!has_safe || losing.empty())) {
      if (NextStep step = add_samples(open); !step.command.empty()) return step;
    }
    if (!losing.empty()) return look_into(losing);
    if (with(Standing::kSafe).size() == verdicts.size() && !run_.is_narrowed && has_one_limit()) {
      return {"To hold the run to this in CI", command("gate " + folder_ + limit_flags())};
    }
    const auto has = [&](Doubt doubt) {
      return std::ranges::any_of(with(Standing::kUnknown),
                                 [&](const CellVerdict* one) { return one->doubt == doubt; });
    };
    if (has(Doubt::kWeakFull))
      return rerun("To test a model that can do the task", "--model LARGER_MODEL");
    if (has(Doubt::kUntested) && verdicts[0].cell.budget)
      return rerun("To try a budget that takes effect", "--budgets 20% --regimes streaming");
    return {};
  }

 private:
  using Verdicts = std::vector<const CellVerdict*>;

  Verdicts with(Standing standing) const {
    Verdicts found;
    for (const CellVerdict& verdict : run_.conclusions.verdicts) {
      if (verdict.standing == standing) found.push_back(&verdict);
    }
    return found;
  }

  std::string command(const std::string& words) const { return shell_word(program_) + " " + words; }

  bool is_all_of(RunnerKind kind) const {
    return std::ranges::all_of(manifest_->origins, [&](const Origin& origin) {
      return runner_of_device(origin.device) == kind;
    });
  }

  // Only the engine's runs can be repeated from their report: a server's may need its key.
  NextStep rerun(std::string purpose, const std::string& flags) const {
    if (!is_all_of(RunnerKind::kEngine)) return {};
    return {std::move(purpose), command(fmt::format("run --config {} {}", folder_, flags))};
  }

  NextStep complete() const {
    const Report& report = run_.report;
    if (std::ranges::any_of(report.warnings, &RunWarning::marks_search))
      return {"To see its answers", command("report " + shell_word(run_.name + "/findings"))};
    if (!report.finished)
      return {"To finish it", command(fmt::format("run --config {0} --out {0}", folder_))};
    if (!report.shard || report.shard->is_whole()) return {};
    return {"To join the shards", command("merge " + folder_ + " OTHER_SHARDS --out WHOLE")};
  }

  bool has_one_limit() const {
    const CellVerdict& first = run_.conclusions.verdicts[0];
    return std::ranges::all_of(run_.conclusions.verdicts, [&](const CellVerdict& one) {
      return one.limit == first.limit &&
             (is_by_main_metric(first) ? is_by_main_metric(one) : one.metric == first.metric);
    });
  }

  bool is_by_main_metric(const CellVerdict& verdict) const {
    return verdict.metric == run_.report.task(verdict.cell.task).metrics[0].name;
  }

  std::string limit_flags() const {
    const CellVerdict& first = run_.conclusions.verdicts[0];
    return fmt::format(" --max-drop {:.3g}{}", first.limit,
                       is_by_main_metric(first) ? "" : " --metric " + shell_word(first.metric));
  }

  // Cells that stop early would bias it, and take its interval for good.
  bool has_sound_average() const {
    return std::ranges::any_of(run_.conclusions.suites, [&](const SuiteScores& suite) {
      return suite.mean.tasks.size() > 1 &&
             !run_.report.task(suite.mean.tasks[0].name).metrics[0].is_anytime;
    });
  }

  // To go on after each look is sound only under --until-decided, whose intervals are wider.
  NextStep add_samples(const Verdicts& open) const {
    constexpr int kRound = 100;
    const double typical = median(list_of(open, [&](const CellVerdict* one) {
      return run_.report.find_cell(one->cell)->n + one->more_samples;
    }));
    const auto samples =
        static_cast<int>(std::min<double>(kMaxSamples, kRound * std::ceil(3 * typical / kRound)));
    const char* purpose = open.size() == 1 ? "To decide the open cell" : "To decide the open cells";
    if (!has_one_limit() || open[0]->limit == 0)
      return rerun(purpose, fmt::format("--samples {}", samples));
    // The cells that were not chosen may have an average.
    const bool can_extend =
        !run_.report.mixed && !run_.is_narrowed && manifest_->origins[0].build == build_id();
    const std::string out = can_extend ? "--out " + folder_ + " " : "";
    if (has_sound_average()) return rerun(purpose, fmt::format("{}--samples {}", out, samples));
    return rerun(purpose, fmt::format("{}--until-decided{} --samples {}", out, limit_flags(),
                                      std::max(samples, kDefaultMostSamples)));
  }

  // A labelled method is the reader's own.
  NextStep look_into(Verdicts losing) const {
    std::ranges::stable_sort(
        losing, {}, [](const CellVerdict* one) { return one->cell.labels.policy.empty(); });
    for (const CellVerdict* one : losing) {
      if (!one->worst_sample || !run_.report.find_cell(one->cell)->survival) continue;
      return {fmt::format("To see why {} loses", show_method(one->cell)),
              explain_command(run_, one->cell, *one->worst_sample, program_)};
    }
    const bool has_replies = std::ranges::any_of(
        run_.records, [](const SampleRecord& record) { return record.output.has_value(); });
    if (!has_replies) return rerun("To try milder budgets", "--budgets 90%,75%");
    return {"To read the replies that got worse",
            command("report " + folder_ + " --format html > report.html")};
  }

  const StoredRun& run_;
  const Manifest* manifest_;
  const std::string& program_;
  std::string folder_;
};

}  // namespace

void suggest_next(StoredRun& run, const Manifest* manifest, const std::string& program) {
  NextStep step = Adviser(run, manifest, program).advise();
  run.conclusions.next = std::move(step.purpose);
  run.conclusions.command = std::move(step.command);
}

}  // namespace kvstress
