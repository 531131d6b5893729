#include <array>
#include <fstream>

#include "common/error.h"
#include "common/files.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/format_flags.h"
#include "evaluator/cli/limit_flags.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/gate/output.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

struct GateFormat {
  const char* name;
  const char* file;  // Under --out.
  std::string (*write)(const GateResult&);
  const char* mark;  // By which a file is known to hold such a result, and nothing of the user's.
};

constexpr GateFormat kJunit{"junit", "junit.xml", gate_junit, "<testsuite name=\"kvstress gate\""};
constexpr std::array kFormats = {
    GateFormat{"table", "gate.txt", gate_text, "PASS: "},
    GateFormat{"json", "gate.json", gate_json, "\n  \"lacks_only_samples\": "},
    GateFormat{"markdown", "gate.md", gate_markdown, "### kvstress gate "}, kJunit};

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  names.reserve(kFormats.size());
  for (const GateFormat& format : kFormats) names.emplace_back(format.name);
  return names;
}

GateRules rules_of(const Arguments& arguments) {
  if (!arguments.has("max-drop") && !arguments.has("config")) {
    throw Error("say what to demand: --max-drop 0.05, or --config with a file of rules");
  }
  GateRules rules;
  if (const auto file = arguments.text("config")) rules = read_gate_rules(*file);
  const auto apply = [&](std::string_view name, const TypedSetting& typed) {
    apply_limit(rules.defaults, name, typed);
  };
  read_own_flags(arguments, {names_of(limit_flags()), apply});
  if (arguments.has("observed")) rules.defaults.observed = true;
  return rules;
}

// In place and not by renaming, since CI systems hand out pipes and files that they hold open.
void write_output(const fs::path& path, const std::string& text) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) throw Error("cannot write {}: {}", path.string(), error.message());
  std::ofstream file(path, std::ios::binary);
  if (!(file << text << std::flush)) {
    throw Error("cannot write {}: {}", path.string(), last_system_error());
  }
}

// The rules are often named gate.json, as one of the outputs is.
void refuse_overwriting_inputs(const Arguments& arguments, const StoredRun& run,
                               const std::optional<StoredRun>& baseline) {
  std::vector<fs::path> inputs;
  if (const auto rules = arguments.text("config")) inputs.emplace_back(*rules);
  for (const std::string_view file : {kReportFile, kSamplesFile}) {
    inputs.push_back(fs::path(run.name) / file);
    if (baseline) inputs.push_back(fs::path(baseline->name) / file);
  }
  const auto check = [&](std::string_view flag, const fs::path& output) {
    for (const fs::path& input : inputs) {
      std::error_code absent;
      if (!fs::is_regular_file(input, absent) || !fs::equivalent(input, output, absent)) continue;
      throw Error("--{} would overwrite {}, which the gate reads; name another place", flag,
                  input.string());
    }
  };
  if (const auto file = arguments.text("junit")) check("junit", *file);
  if (const auto folder = arguments.text("out")) {
    for (const GateFormat& format : kFormats) check("out", fs::path(*folder) / format.file);
  }
}

void withdraw_verdict(const fs::path& file, const GateFormat& format) {
  std::error_code absent;
  if (!fs::is_regular_file(file, absent)) return;
  std::ifstream stream(file, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  if (text.find(format.mark) == std::string::npos) return;
  write_output(file, format.write({.run = "no run",
                                   .obstacles = {"the gate stopped before it had a verdict"}}));
}

// A CI job may read these files whatever the exit code, so no earlier pass may stay in them.
void withdraw_verdicts(const std::vector<std::string>& words) {
  const auto value_at = [&](size_t i, const std::string& flag) -> std::optional<fs::path> {
    if (words[i] == flag && i + 1 < words.size()) return words[i + 1];
    if (words[i].starts_with(flag + "=")) return words[i].substr(flag.size() + 1);
    return std::nullopt;
  };
  for (size_t i = 0; i < words.size(); ++i) {
    if (const auto file = value_at(i, "--junit")) withdraw_verdict(*file, kJunit);
    if (const auto folder = value_at(i, "--out")) {
      for (const GateFormat& format : kFormats) withdraw_verdict(*folder / format.file, format);
    }
  }
}

int gate(const Arguments& arguments) {
  const std::string printed = read_format(arguments, format_names());
  const GateRules rules = rules_of(arguments);
  const StoredRun run = read_run(arguments.operands()[0], WithRecords::kYes);
  std::optional<StoredRun> baseline;
  if (const auto path = arguments.text("baseline")) baseline = read_run(*path, WithRecords::kYes);
  refuse_overwriting_inputs(arguments, run, baseline);
  const GateResult result = judge(run, baseline ? &*baseline : nullptr, rules);

  if (const auto file = arguments.text("junit")) write_output(*file, gate_junit(result));
  const std::optional<fs::path> out = arguments.text("out");
  for (const GateFormat& format : kFormats) {
    if (out) write_output(*out / format.file, format.write(result));
  }
  for (const GateFormat& format : kFormats) {
    if (format.name == printed) print_result(format.write(result));
  }
  if (result.verdict == Verdict::kPass) return kExitDone;
  return result.verdict == Verdict::kFail ? kExitGateFailed : kExitUndecided;
}

}  // namespace

Command gate_command() {
  const std::vector<Flag> own = {
      {"baseline", "RUN", "Compare with this run and not with `full`"},
      {"observed", "", "Judge the observed drop alone, without its interval"},
      {"config", "FILE",
       "Limits as a JSON object, which may add floors, limits on memory and rules for chosen "
       "cells. Flags outrank its top level"},
      {"junit", "FILE", "Also write the result there, as JUnit XML"},
      {"out", "DIR", "Also write it there as gate.txt, gate.json, gate.md and junit.xml"},
  };
  return {
      .name = "gate",
      .summary = "Pass or fail a run, for CI",
      .details =
          "Judges each compressed cell against `full`, or each cell against its twin in a "
          "baseline, paired by sample. A cell passes when its 95% interval shows that the drop is "
          "at most the limit, on distinct samples that compression could have changed and where "
          "`full` had something to lose. It fails when the drop is shown to be larger. Exits 0 if "
          "the gate passed, 1 if it failed and 3 if it could not decide.",
      .operands = {"RUN", 1, 1},
      .flags = limit_flags() + own + format_flags(format_names()),
      .examples = {{"Does compression cost at most five points?",
                    "kvstress gate runs/a --max-drop 0.05"},
                   {"Has any cell got worse since the baseline?",
                    "kvstress gate runs/a --baseline runs/b --max-drop 0 --observed"}},
      .handler = gate,
      .withdraw = withdraw_verdicts,
  };
}

}  // namespace kvstress
