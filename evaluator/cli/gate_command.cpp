#include <algorithm>
#include <array>
#include <fstream>

#include "common/error.h"
#include "common/files.h"
#include "evaluator/cli/commands.h"
#include "evaluator/gate/output.h"
#include "reports/run_files.h"

namespace kvstress {
namespace {

struct Output {
  const char* flag;
  std::string (*write)(const GateResult&);
};
constexpr std::array kOutputs = {Output{"json", gate_json}, Output{"junit", gate_junit},
                                 Output{"markdown", gate_markdown}};

GateRules rules_of(const Arguments& arguments) {
  if (!arguments.has("max-drop") && !arguments.has("config")) {
    throw Error("say what to demand: --max-drop 0.05, or --config with a file of rules");
  }
  GateRules rules;
  if (const auto file = arguments.text("config")) rules = read_gate_rules(*file);
  Limits flags{.metric = arguments.text("metric"),
               .max_drop = arguments.real("max-drop", 0, 1e9),
               .min_reference = arguments.real("min-reference", 0, 1)};
  if (arguments.has("observed")) flags.observed = true;
  rules.defaults.override_with(flags);
  return rules;
}

// In place and not by renaming, since CI systems hand out pipes and files that they hold open.
void write_output(const std::filesystem::path& path, const std::string& text) {
  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  if (error) throw Error("cannot write {}: {}", path.string(), error.message());
  std::ofstream file(path, std::ios::binary);
  if (!(file << text << std::flush)) {
    throw Error("cannot write {}: {}", path.string(), last_system_error());
  }
}

int gate(const Arguments& arguments) {
  const auto is_printed = [&](const Output& output) { return arguments.text(output.flag) == "-"; };
  if (std::count_if(kOutputs.begin(), kOutputs.end(), is_printed) > 1) {
    throw Error("only one of --json, --junit and --markdown can go to standard output");
  }
  const GateRules rules = rules_of(arguments);
  const StoredRun run = read_run(arguments.operands()[0], WithRecords::kYes);
  std::optional<StoredRun> baseline;
  if (const auto path = arguments.text("baseline")) baseline = read_run(*path, WithRecords::kYes);
  const GateResult result = judge(run, baseline ? &*baseline : nullptr, rules);

  auto* print = gate_text;
  for (const Output& output : kOutputs) {
    if (is_printed(output)) {
      print = output.write;
    } else if (const auto path = arguments.text(output.flag)) {
      write_output(*path, output.write(result));
    }
  }
  print_result(print(result));
  if (result.verdict == Verdict::kPass) return kExitDone;
  return result.verdict == Verdict::kFail ? kExitGateFailed : kExitUndecided;
}

}  // namespace

Command gate_command() {
  return {
      .name = "gate",
      .summary = "Pass or fail a run, for CI",
      .details =
          "Judges each compressed cell against `full`, or each cell against its twin in a "
          "baseline, paired by sample. A cell passes when its 95% interval shows that the drop is "
          "at most the limit, and fails when it shows that the drop is larger. Exits 0 if the gate "
          "passed, 1 if it failed and 3 if it could not decide.",
      .operands = {"RUN", 1, 1},
      .flags = {{"max-drop", "D", "The largest absolute drop allowed: 0.05 is five points"},
                {"baseline", "RUN", "Compare with this run and not with `full`"},
                {"metric", "M", "The metric to judge (default: each task's main metric)"},
                {"observed", "", "Judge the observed drop alone, without its interval"},
                {"min-reference", "R",
                 "The least that `full` must score (default: 0.5 on probes, otherwise 0)"},
                {"config", "FILE", "Rules for chosen cells, floors and limits on memory, in JSON"},
                {"json", "FILE", "Also write the result as JSON; - prints it instead"},
                {"junit", "FILE", "Also write it as JUnit XML"},
                {"markdown", "FILE", "Also write it as Markdown, for a pull request"}},
      .examples = {{"Does compression cost at most five points?",
                    "kvstress gate runs/a --max-drop 0.05"},
                   {"Has any cell got worse since the baseline?",
                    "kvstress gate runs/a --baseline runs/b --max-drop 0 --observed"}},
      .handler = gate,
  };
}

}  // namespace kvstress
