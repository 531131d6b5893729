// How a command declares itself and reads its flags. A new command is a function that returns a
// Command, and one line in the table in program.cpp.
#pragma once

#include "evaluator/gate/rules.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/settings/setting.h"

namespace kvstress {

constexpr int kExitDone = 0;
constexpr int kExitGateFailed = 1;
constexpr int kExitError = 2;
constexpr int kExitUndecided = 3;

struct Operands {
  std::string usage;  // Such as "RUN..".
  int min = 0;
  int max = 0;
};

struct Example {
  std::string purpose;
  std::string command_line;  // Starts with "kvstress".
};

class CommandLine;

struct Command {
  std::string name;
  std::string summary;  // One short line, for the list of commands.
  std::string details;  // For the command's own help, which wraps it. May be empty.
  Operands operands;
  std::vector<Example> examples;
  // Returns the exit code. An Error that it throws is printed, and the program exits 2.
  std::function<int(CommandLine&)> handler;
  // Voids results that an earlier call has left, if anything acts on them. It gets the words
  // before they are checked, and again if the command stops with an error.
  std::function<void(const std::vector<std::string>&)> withdraw = [](const auto& /*words*/) {};
};

Command run_command();
Command report_command();
Command gate_command();
Command explain_command();
Command merge_command();
Command probes_command();
Command score_command();
Command trace_command();
Command tokenize_command();
Command analyze_command();
Command search_command();
Command hunt_command();
Command memory_command();
Command bench_command();
Command selftest_command();
Command fetch_command();
Command list_command();

// What CommandLine::read throws in place of reading, when the command's help is asked for.
struct CommandHelp {
  std::string text;
};

// The words that follow a command's name. The command must outlive it.
class CommandLine {
 public:
  CommandLine(const Command& command, std::vector<std::string> words, bool asks_for_help = false)
      : command_(command), words_(std::move(words)), asks_for_help_(asks_for_help) {}

  // A handler's first step. Each flag that was given goes to its reader: `--config` first, so that
  // the others outrank it, and then in this order.
  void read(const Settings& flags);

  const std::vector<std::string>& operands() const { return operands_; }
  bool has(std::string_view flag) const { return holds(given_, flag); }
  void require(std::string_view flag) const;

 private:
  const Command& command_;
  std::vector<std::string> words_;
  bool asks_for_help_;
  std::vector<std::string> operands_;
  std::vector<std::string> given_;
};

// Flags that several commands have, besides the settings of a run. What they read into must
// outlive them.

// --config. Its file may hold any setting of a run, and the command's `own`.
Settings config_flag(RunConfig& config, const Settings& own = {});
// The same, for a command that cannot ask servers.
Settings engine_config_flag(RunConfig& config, const Settings& own);

// The form in which a result is printed.
class FormatFlags {
 public:
  // `formats` holds "table", which is the default, and "json".
  explicit FormatFlags(std::vector<std::string> formats) : formats_(std::move(formats)) {}

  // --format and --json.
  Settings flags();
  std::string name() const { return chosen_.value_or("table"); }

 private:
  std::vector<std::string> formats_;
  std::optional<std::string> chosen_;
};

// What `gate` and `search` judge a cell by: --max-drop, --metric and --min-reference.
Settings limit_flags(Limits& limits);

}  // namespace kvstress
