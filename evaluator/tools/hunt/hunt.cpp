#include "evaluator/tools/hunt/hunt.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/tools/explain/explain.h"
#include "evaluator/tools/hunt/trials.h"
#include "records/run_files.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// Short prompts buy more trials, and this many tokens still hold the distractors.
constexpr int kHuntLength = 512;
constexpr int kRegressionSamples = 80;  // Enough for a mended method to pass a limit of 0.05.

struct CellSuspect {
  CellKey cell;  // In its family.
  Suspect suspect;
};

// Resolved, with the plainest family as its one task.
RunConfig hunt_config(RunConfig config) {
  Grid& grid = config.grids[0];
  if (grid.lengths.size() > 1) throw Error("`hunt` takes one length, from which it shrinks");
  const auto is_share = [](const std::string& text) { return Budget(text).share().has_value(); };
  if (!is_chosen(config, "lengths") && std::ranges::all_of(grid.budgets, is_share))
    grid.lengths = {kHuntLength};
  grid.tasks = {ProbeFamily().spec()};
  grid.samples = 1;
  config.execution.out.reset();
  return resolve_config(std::move(config));
}

// Of all that decides a trial. A server is taken to be what it was until the hunt has ended.
std::string inputs_digest(const Manifest& manifest) {
  const Report report = to_report(manifest);
  const Origin& origin = manifest.origins[0];
  Digest digest;
  digest.add(report.config_json).add(report.model_json).add(manifest.tasks[0].data_digest);
  digest.add(origin.build).add(origin.device).add(origin.simd).add(origin.engine);
  for (const auto& [spec, source] : manifest.policy_sources) digest.add(source);
  return digest.finish();
}

void claim_folder(const fs::path& folder, const std::string& inputs) {
  const fs::path mark = folder / "inputs.sha256";
  if (has_file(folder / kReportFile) || (has_file(mark) && trim(read_file(mark)) != inputs)) {
    throw Error(
        "{} holds a run, or a hunt with another model, cells, settings or build; choose another "
        "--out",
        folder.string());
  }
  write_file_atomically(mark, inputs + '\n');
}

std::vector<CellKey> cells_to_hunt(const Manifest& manifest) {
  std::vector<CellKey> cells = manifest.plan.at(0).cells;
  std::erase_if(cells, [](const CellKey& cell) { return cell.is_full(); });
  if (!cells.empty()) return cells;
  std::string reasons;
  for (const auto& [cell, reason] : manifest.not_applicable)
    reasons += fmt::format("\n  {}: {}", cell.name(), reason);
  throw Error("there is nothing to hunt{}",
              reasons.empty() ? "; name a cell besides `full`" : ":" + reasons);
}

// A grid for each cell, so that no other is run with it.
RunConfig config_for(RunConfig config, const std::vector<CellKey>& cells, int samples) {
  const Grid usual = config.grids[0];
  config.grids.clear();
  config.given.clear();
  config.metrics.clear();
  for (const CellKey& cell : cells) {
    Grid grid = usual;
    grid.tasks = {cell.task};
    grid.lengths = {cell.length.value()};
    grid.samples = samples;
    if (config.endpoints.empty()) grid.policies = {cell.policy};
    if (cell.budget) grid.budgets = {*cell.budget};
    if (cell.regime) grid.regimes = {*cell.regime};
    add_grid(config.grids, grid);
  }
  return config;
}

HuntedCell hunt_cell(const CellKey& cell, HuntOptions options, TrialJournal& journal,
                     const RunObserver& observer, std::vector<CellSuspect>& suspects) {
  RunProgress progress{.set = "Hunting", .samples = options.samples};
  const auto tick = [&] { observer.progress(progress); };
  const RunTrials run = [&](const ProbeFamily& family, int first, int count) {
    std::vector<HuntTrial> trials = journal.run(cell, family, first, count, tick);
    progress.samples_done += static_cast<int>(trials.size());
    progress.fraction = static_cast<double>(progress.samples_done) / options.samples;
    tick();
    return trials;
  };
  options.on_best = [&](const ProbeFamily& family, Showing showing) {
    observer.notice(fmt::format("Best so far, unconfirmed: {}, {:.0f}% against full's {:.0f}%",
                                cell_in(family, cell).name(), 100 * showing.own,
                                100 * showing.full));
  };
  const HuntOutcome outcome = find_suspects(run, options);
  for (const Suspect& suspect : outcome.suspects)
    suspects.push_back({cell_in(suspect.family, cell), suspect});
  return {cell, outcome.families, outcome.passed_by_full, outcome.samples, outcome.idle_samples};
}

HuntedIngredient ingredient_of(const ProbeFamily& family, const NeededIngredient& needed) {
  const Ingredient& ingredient = ingredients()[needed.ingredient];
  const Level& level = ingredient.levels[family.levels[needed.ingredient]];
  return {.key = std::string(ingredient.key),
          .value = std::string(level.value),
          .phrase = std::string(level.phrase),
          .plain = std::string(ingredient.levels[0].value),
          .is_cause = needed.is_cause,
          .alike = list_of(needed.alike,
                           [&](int one) { return std::string(ingredient.levels[one].value); }),
          .n = needed.without.n,
          .full = needed.without.full,
          .own = needed.without.own};
}

Weakness weakness_of(const CellSuspect& found, const StoredRun& run, int suspects,
                     const Workload& workload) {
  const CellKey& cell = found.cell;
  std::vector<HuntTrial> fresh(kConfirmationSamples);
  for (int sample = 0; sample < kConfirmationSamples; ++sample)
    fresh[sample] =
        trial_of(*find_record(run, cell.full(), sample), *find_record(run, cell, sample));
  const Showing showing = showing_of(fresh);
  Weakness weakness{cell,        is_confirmed(fresh, suspects), showing.n, showing.full,
                    showing.own, confirmed_gap(fresh, suspects)};
  if (!weakness.is_confirmed) return weakness;
  weakness.ingredients =
      list_of(found.suspect.needed, std::bind_front(ingredient_of, found.suspect.family));
  // The search may have been lucky, so a cause must also stand out against the fresh gap.
  constexpr double kLeastEffect = 0.3;
  for (HuntedIngredient& one : weakness.ingredients)
    one.is_cause &= weakness.gap.value - (one.full - one.own) >= kLeastEffect;

  const auto worst =
      std::ranges::max_element(fresh, {}, [](const HuntTrial& one) { return one.full - one.own; });
  const auto sample = static_cast<int>(worst - fresh.begin());
  const std::unique_ptr<Task> task = make_task(cell.task);
  const TaskSet set =
      workload.make_set(cell.task, *task, cell.length, sample + 1, workload.sets()[0].setup.seed);
  const Sample shown = set.samples->sample(sample);
  weakness.example = {sample,
                      workload.format().tokenizer().decode(shown.scripts[0].turns()[0].prompt(),
                                                           SpecialTokens::kKeep),
                      shown.text.answers[0], find_record(run, cell.full(), sample)->output.value(),
                      find_record(run, cell, sample)->output.value()};
  return weakness;
}

// A server's cache cannot be replayed, nor a press's.
void add_explanation(Weakness& weakness, const fs::path& run, Execution execution,
                     const Notice& notice) {
  const CellKey& cell = weakness.cell;
  execution.allow_mixed = true;  // A GPU need not repeat itself, and the result says so.
  const RecordChoice choice{
      cell.task,   cell.length,
      cell.policy, cell.budget ? std::optional(Budget(*cell.budget)) : std::nullopt,
      cell.regime, weakness.example->sample};
  try {
    weakness.explanation =
        explain_sample({.run = run, .choice = choice, .execution = execution}, notice).explanation;
  } catch (const Error& error) {
    notice(fmt::format("There is no picture: {}", error.what()));
  }
}

// All suspects are known before any fresh sample is seen, so the intervals can allow for them.
// Returns those that hold.
std::vector<CellKey> confirm(const std::vector<CellSuspect>& suspects, const Plan& plan,
                             const RunObserver& observer, HuntResult& result) {
  if (suspects.empty()) return {};
  RunConfig config = config_for(plan.manifest().config,
                                list_of(suspects, [](const CellSuspect& one) { return one.cell; }),
                                kConfirmationSamples);
  const bool asks_servers = !config.endpoints.empty();
  const fs::path folder = result.folder / "confirmation";
  const fs::path out =
      config.execution.out.emplace(asks_servers ? result.folder / "confirming" : folder);
  if (asks_servers) fs::remove_all(out);
  observer.notice(
      fmt::format("The search is over. Confirming it on {} fresh samples of each family",
                  kConfirmationSamples));
  run_evaluation(config, observer);
  if (asks_servers) {
    fs::remove_all(folder);
    fs::rename(out, folder);
  }
  const StoredRun run = read_run(folder, WithRecords::kYes);
  std::vector<CellKey> confirmed;
  for (const CellSuspect& suspect : suspects) {
    Weakness& weakness = result.finding.weaknesses.emplace_back(
        weakness_of(suspect, run, static_cast<int>(suspects.size()), plan.workload()));
    if (!weakness.is_confirmed) continue;
    confirmed.push_back(weakness.cell);
    if (!asks_servers) add_explanation(weakness, folder, config.execution, observer.notice);
  }
  return confirmed;
}

}  // namespace

HuntResult run_hunt(HuntRequest request, const RunObserver& observer) {
  const int samples = request.config.grids[0].samples.value_or(kDefaultHuntSamples);
  if (samples < kFewestHuntSamples)
    throw Error("--samples {}: a hunt needs at least {} to search, shrink and confirm", samples,
                kFewestHuntSamples);
  RunConfig config = hunt_config(request.config);
  if (config.endpoints.empty()) config.metrics = {kAnswerLogprob};
  std::unique_ptr<Runner> runner = make_runner(config, observer.notice);
  Plan plan(config, *runner, observer.notice);
  const std::vector<CellKey> cells = cells_to_hunt(plan.manifest());
  plan.open_weights(observer.notice);
  const Manifest& manifest = plan.manifest();

  const std::string inputs = inputs_digest(manifest);
  HuntResult result{
      request.config.execution.out.value_or(fs::path("runs") / ("hunt-" + inputs.substr(0, 8))),
      {.model = manifest.model.name,
       .settings = to_report(manifest).settings,
       .not_applicable = manifest.not_applicable}};
  const FolderLock lock(result.folder);
  claim_folder(result.folder, inputs);
  observer.notice(fmt::format("Hunting in {}: up to {} samples for each of {} cell{}",
                              result.folder.string(), samples, cells.size(),
                              cells.size() == 1 ? "" : "s"));
  runner->start(manifest, observer.notice);
  std::vector<CellSuspect> suspects;
  {
    TrialJournal journal(result.folder / "trials.jsonl", plan, *runner);
    const HuntOptions options{config.grids[0].lengths[0], samples, Rng(config.seed).derive("hunt"),
                              request.strategy};
    for (const CellKey& cell : cells)
      result.finding.cells.push_back(hunt_cell(cell, options, journal, observer, suspects));
  }
  runner.reset();  // Confirming loads the weights again.

  const std::vector<CellKey> confirmed = confirm(suspects, plan, observer, result);
  // Nothing of an earlier hunt goes before this one has its result.
  const fs::path regression = result.folder / "weaknesses.json";
  if (confirmed.empty()) {
    fs::remove(regression);
  } else {
    const RunConfig test = config_for(manifest.config, confirmed, kRegressionSamples);
    write_file_atomically(regression, dump_json(config_to_json(test), 2) + '\n');
    observer.notice(
        fmt::format("As a regression test: kvstress run --config {}", regression.string()));
  }
  // A server may be another by the next hunt, which must then ask it again.
  if (!config.endpoints.empty())
    fs::rename(result.folder / "trials.jsonl", result.folder / "last-trials.jsonl");
  return result;
}

}  // namespace kvstress
