#include "evaluator/cli/program.h"

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>

#include "common/error.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/help.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/plan/manifest.h"

namespace kvstress {
namespace {

bool is_help_flag(const std::string& word) { return word == "--help" || word == "-h"; }

std::vector<CommandGroup> command_groups() {
  return {
      {"Start here", {run_command(), report_command(), gate_command(), list_command()}},
      {"Find out why a policy fails",
       {explain_command(), hunt_command(), analyze_command(), trace_command()}},
      {"Choose a budget", {search_command(), memory_command(), bench_command()}},
      {"Work with other programs and machines",
       {probes_command(), score_command(), tokenize_command(), merge_command(), fetch_command(),
        selftest_command()}},
  };
}

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  for (const CommandGroup& group : command_groups())
    commands.insert(commands.end(), group.commands.begin(), group.commands.end());
  return commands;
}

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  if (const Command* command = find_named(commands, name)) return *command;
  const std::vector<std::string> names = names_in(commands);
  throw Error("unknown command \"{}\"{}\nThe commands are: {}", name, suggest(name, names),
              join(names, ", "));
}

int call_command(const Command& command, const std::vector<std::string>& words) {
  const bool asks_for_help = std::ranges::any_of(words, is_help_flag);
  CommandLine line(command, words, asks_for_help);
  if (!asks_for_help) command.withdraw(words);
  try {
    return command.handler(line);
  } catch (const CommandHelp& help) {
    print_result(help.text);
    return kExitDone;
  } catch (...) {
    command.withdraw(words);
    throw;
  }
}

}  // namespace

int run_words(const std::vector<std::string>& words) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) {
    std::fputs(program_help(command_groups()).c_str(), stderr);
    return kExitError;
  }
  if (words[0] == "--version") {
    print_result(fmt::format("kvstress {} (build {})\n", program_version(), build_id()));
    return kExitDone;
  }
  if (!is_help_flag(words[0]) && words[0] != "help")
    return call_command(find_command(commands, words[0]), {words.begin() + 1, words.end()});
  if (words.size() > 1) return call_command(find_command(commands, words[1]), {"--help"});
  print_result(program_help(command_groups()));
  return kExitDone;
}

int run_program(const std::vector<std::string>& words) {
  prepare_process();
  try {
    return run_words(words);
  } catch (const std::bad_alloc&) {
    std::fputs(kOutOfMemory, stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", shown_message(fmt::format("kvstress: {}", error.what())).c_str());
  }
  return kExitError;
}

}  // namespace kvstress
