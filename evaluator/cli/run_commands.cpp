// The commands that make a run: from the engine or servers, from shards, or from the answers that
// another program gave to `probes`.
#include "common/error.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/program.h"
#include "evaluator/cli/run_display.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/tools/merge/merge.h"
#include "evaluator/tools/predictions.h"
#include "evaluator/tools/show.h"
#include "evaluator/tools/until_decided.h"

namespace kvstress {
namespace {

Settings flags_of_run(RunConfig& config, bool& is_dry) {
  using enum SettingGroup;
  return run_settings(config, kSamples) + config_flag(config) + run_settings(config, kCells) +
         run_settings(config, kSampling) + run_settings(config, kMetrics) +
         run_settings(config, kMachine) + run_settings(config, kServers) +
         run_settings(config, kFolder) +
         Settings{{"dry-run", "", "Print the cells and estimates of tokens, time and memory",
                   into(is_dry)}};
}

int run(CommandLine& line) {
  RunConfig config;
  bool is_dry = false;
  line.read(flags_of_run(config, is_dry));
  if (is_dry) {
    print_result(estimate_text(estimate_evaluation(std::move(config), print_notice)));
    return kExitDone;
  }
  RunDisplay display;
  const RunResult result = run_as_configured(std::move(config), display.observer());
  display.clear();
  print_notice(fmt::format("The run is in {}", result.folder.string()));
  print_result(show_result(result.folder, {.program = program_as_typed()}));
  return kExitDone;
}

int merge(CommandLine& line) {
  RunConfig config;
  std::string out;
  MergeOptions options;
  const Settings own = {
      {"out", "RUN", "The joined run. One that is there is extended", into(out)},
      {"allow-partial", "",
       "If records are missing, write an unfinished run, which `kvstress run` can complete",
       into(options.allow_partial)},
  };
  line.read(own + run_settings(config, {"allow-mixed"}));
  line.require("out");
  options.allow_mixed = config.execution.allow_mixed;
  std::vector<MergeSource> sources;
  for (const std::string& path : line.operands()) sources.push_back(stored_run(path));
  merge_runs(std::move(sources), out, options);
  print_result(show_result(out, {.program = program_as_typed()}));
  return kExitDone;
}

int probes(CommandLine& line) {
  RunConfig config;
  ProbeOptions options;
  const Setting ids = {"ids", "", "Add the token ids that `run` feeds, chat wrapper included",
                       into(options.with_ids)};
  line.read(run_settings(config, SettingGroup::kSamples) + config_flag(config) + Settings{ids});
  struct ReaderHasEnough {};
  try {
    write_probes(std::move(config), options, print_notice, [](std::string_view probe) {
      print_result(std::string(probe) + '\n');
      if (is_output_closed()) throw ReaderHasEnough();
    });
  } catch (const ReaderHasEnough&) {
    // As with `| head`: the rest would be made for nobody.
  }
  return kExitDone;
}

int score(CommandLine& line) {
  std::vector<PredictionSet> sets;
  std::string out;
  const auto read_sets = [&](Given v) {
    for (const std::string& text : v.values) sets.push_back(parse_prediction_set(text));
  };
  line.read({
      {"predictions", "NAME=FILE..",
       "The name full is the reference. To be plotted, a name may declare "
       "NAME:budget=B:regime=R:bytes=SIZE",
       read_sets, Repeat::kRest},
      {"out", "RUN", "The run's folder. Scored predictions that are there are extended", into(out)},
  });
  line.require("out");
  if (sets.empty()) throw Error("--predictions NAME=FILE is required");
  score_predictions(line.operands()[0], sets, out, print_notice);
  print_result(show_result(out, {.program = program_as_typed()}));
  return kExitDone;
}

}  // namespace

RunConfig read_run_flags(const std::vector<std::string>& words) {
  RunConfig config;
  bool is_dry = false;
  CommandLine(run_command(), words).read(flags_of_run(config, is_dry));
  return config;
}

Command run_command() {
  return {
      .name = "run",
      .summary = "Measure tasks under each policy, budget and regime, against the full cache",
      .details =
          "It prints a table, and writes report.json and samples.jsonl. Each finished "
          "sample is kept at once, so the same command resumes a run that was stopped.",
      .examples = {{"Does the model still recall a key after 2,000 tokens?",
                    "kvstress run --out runs/a"},
                   {"Three policies at three budgets",
                    "kvstress run --policies h2o,snapkv,streamingllm --budgets 2x,5x,10x --out "
                    "runs/sweep"},
                   {"llama.cpp's caches on your own chat logs",
                    "kvstress run --tasks prompts:file=chats.jsonl --policies llama.cpp --kv f16"},
                   {"A probe beside a standard task",
                    "kvstress run --tasks uuid:depth=0.5,piqa --samples 100 --regimes "
                    "before-question"},
                   {"A server with a compressed cache against one without",
                    "kvstress run --endpoint full=http://localhost:8000 --endpoint "
                    "fp8=http://localhost:8001"},
                   {"Repeat a run",
                    "kvstress run --config runs/sweep/report.json --out runs/again"}},
      .handler = run,
  };
}

Command merge_command() {
  return {
      .name = "merge",
      .summary = "Join shards, or runs of other cells over the same samples",
      .details = "The result has the records of one unbroken run.",
      .operands = {"RUN..", 1, INT32_MAX},
      .examples = {{"Join the shards of a run", "kvstress merge runs/shards/* --out runs/whole"}},
      .handler = merge,
  };
}

Command probes_command() {
  return {
      .name = "probes",
      .summary = "Print a run's samples as JSON Lines, for another program to answer",
      .details =
          "It needs only the model's tokenizer, chat template and window. A line has id, "
          "task, context, question, answer_prefix, answer and max_new_tokens.",
      .examples = {{"100 samples at each of two lengths",
                    "kvstress probes --tasks uuid --lengths 1024,2048 --samples 100 > "
                    "probes.jsonl"}},
      .handler = probes,
  };
}

Command score_command() {
  return {
      .name = "score",
      .summary = "Turn another program's predictions for `probes` into a run",
      .details =
          "A prediction has id and prediction, in JSON Lines, JSON or CSV. Each file must "
          "answer every probe exactly once.",
      .operands = {"PROBES", 1, 1},
      .examples =
          {{"A policy against the same program's uncompressed answers",
            "kvstress score probes.jsonl --predictions full=a.jsonl mine:budget=20%=b.jsonl "
            "--out runs/mine"}},
      .handler = score,
  };
}

}  // namespace kvstress
