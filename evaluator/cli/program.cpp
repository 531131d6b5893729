// Finds the command, runs it, and turns exceptions into a message and exit code 2.
#include "evaluator/cli/program.h"

#include <algorithm>
#include <cstdio>
#include <new>

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/help.h"
#include "evaluator/cli/message_text.h"
#include "evaluator/cli/process.h"
#include "evaluator/plan/build.h"

namespace kvstress {
namespace {

bool is_help_flag(const std::string& word) { return word == "--help" || word == "-h"; }

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  throw Error("unknown command \"{}\"{}\nThe commands are: {}", name, suggest(name, names),
              join(names, ", "));
}

}  // namespace

int run_words(const std::vector<std::string>& words) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) {
    std::fputs(program_help(commands).c_str(), stderr);
    return kExitError;
  }
  if (words[0] == "--version") {
    print_result(fmt::format("kvstress {} (build {})\n", program_version(), build_id()));
    return kExitDone;
  }
  if (is_help_flag(words[0]) || words[0] == "help") {
    print_result(words.size() == 1 ? program_help(commands)
                                   : command_help(find_command(commands, words[1])));
    return kExitDone;
  }
  const Command& command = find_command(commands, words[0]);
  if (std::any_of(words.begin(), words.end(), is_help_flag)) {
    print_result(command_help(command));
    return kExitDone;
  }
  command.withdraw(words);
  try {
    return command.handler(parse_arguments(command, {words.begin() + 1, words.end()}));
  } catch (...) {
    command.withdraw(words);
    throw;
  }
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
