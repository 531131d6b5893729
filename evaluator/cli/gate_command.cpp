#include <array>
#include <fstream>

#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/gate/gate.h"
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

struct GatePaths {
  std::optional<fs::path> baseline;
  std::optional<fs::path> config;
  std::optional<fs::path> junit;
  std::optional<fs::path> out;
};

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
void refuse_overwriting_inputs(const GatePaths& paths, const StoredRun& run,
                               const std::optional<StoredRun>& baseline) {
  std::vector<fs::path> inputs;
  if (paths.config) inputs.push_back(*paths.config);
  for (const std::string_view file : {kReportFile, kSamplesFile}) {
    inputs.push_back(fs::path(run.name) / file);
    if (baseline) inputs.push_back(fs::path(baseline->name) / file);
  }
  const auto check = [&](std::string_view flag, const fs::path& output) {
    for (const fs::path& input : inputs) {
      std::error_code absent;
      if (!is_file(input) || !fs::equivalent(input, output, absent)) continue;
      throw Error("--{} would overwrite {}, which the gate reads; name another place", flag,
                  input.string());
    }
  };
  if (paths.junit) check("junit", *paths.junit);
  if (paths.out) {
    for (const GateFormat& format : kFormats) check("out", *paths.out / format.file);
  }
}

void withdraw_verdict(const fs::path& file, const GateFormat& format) {
  if (!is_file(file)) return;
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

int gate(CommandLine& line) {
  GateRules rules;
  GatePaths paths;
  FormatFlags printed(names_in(kFormats));
  const Settings own = {
      {"baseline", "RUN", "Compare with this run and not with `full`", into(paths.baseline)},
      {"observed", "", "Judge the observed drop alone, without its interval",
       [&](Given v) { rules.defaults.observed = v.is_on(); }},
      {"config", "FILE",
       "Limits as a JSON object, which may add floors, limits on memory and rules for chosen "
       "cells. Flags outrank its top level",
       [&](Given v) { rules = read_gate_rules(paths.config.emplace(v.text())); }},
      {"junit", "FILE", "Also write the result there, as JUnit XML", into(paths.junit)},
      {"out", "DIR", "Also write it there as gate.txt, gate.json, gate.md and junit.xml",
       into(paths.out)},
  };
  line.read(limit_flags(rules.defaults) + own + printed.flags());
  if (!line.has("max-drop") && !line.has("config")) {
    throw Error("say what to demand: --max-drop 0.05, or --config with a file of rules");
  }
  const StoredRun run = read_run(line.operands()[0], WithRecords::kYes);
  std::optional<StoredRun> baseline;
  if (paths.baseline) baseline = read_run(*paths.baseline, WithRecords::kYes);
  refuse_overwriting_inputs(paths, run, baseline);
  const GateResult result = judge(run, baseline ? &*baseline : nullptr, rules);

  if (paths.junit) write_output(*paths.junit, gate_junit(result));
  for (const GateFormat& format : kFormats) {
    if (paths.out) write_output(*paths.out / format.file, format.write(result));
  }
  for (const GateFormat& format : kFormats) {
    if (format.name == printed.name()) print_result(format.write(result));
  }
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
          "at most the limit, on distinct samples that compression could have changed and where "
          "`full` had something to lose. It fails when the drop is shown to be larger. Exits 0 if "
          "the gate passed, 1 if it failed and 3 if it could not decide.",
      .operands = {"RUN", 1, 1},
      .examples = {{"Does compression cost at most five points?",
                    "kvstress gate runs/a --max-drop 0.05"},
                   {"Has any cell got worse since the baseline?",
                    "kvstress gate runs/a --baseline runs/b --max-drop 0 --observed"}},
      .handler = gate,
      .withdraw = withdraw_verdicts,
  };
}

}  // namespace kvstress
