#include "evaluator/cli/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <exception>
#include <fstream>
#include <new>

#include "common/error.h"
#include "common/progress.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/help.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/plan/manifest.h"

namespace kvstress {
namespace {

// Signals belong to the whole process, and their handlers can reach nothing but globals.
std::atomic<bool> owns_process = false;
std::atomic<int> stop_signal = 0;
std::atomic<bool> shows_progress = false;

void erase_progress() {
  // In the background, the screen is another's.
  if (!shows_progress || tcgetpgrp(STDERR_FILENO) != getpgrp()) return;
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, kEraseProgress.data(), kEraseProgress.size());
}

// Stops as the signal would have, and takes it over again once the program goes on.
void erase_and_suspend(int number) {
  erase_progress();
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, number);
  std::signal(number, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
  std::raise(number);
  std::signal(number, erase_and_suspend);
}

// Otherwise the next file opened, such as a run's journal, would take the stream's number and
// receive its text. They are opened for reading, so a result that goes nowhere is still an error.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// Every file is written so that it survives a kill, so there is nothing to tidy.
[[noreturn]] void end_with(std::string_view message) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(kExitError);
}

void stop_at_once(int /*signal*/) {
  end_with("kvstress: told to stop. What was stored or downloaded is kept for the same command\n");
}

// Memory can also run out where nothing can catch that: freeing a JSON value allocates.
void end_clearly_if_out_of_memory() {
  static const std::terminate_handler kUsual = std::set_terminate([] {
    try {
      if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
    } catch (const std::bad_alloc&) {
      end_with(kOutOfMemory);
    } catch (...) {
      kUsual();
    }
    kUsual();
  });
}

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

// Sets up the signals and standard streams of the program. A host of the library keeps its own.
void prepare_process() {
  owns_process = true;
  fill_closed_streams();
  end_clearly_if_out_of_memory();
  // A limit on file size then fails the write, as a full disk does, and the cause is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  // Hours of work should not end because whatever read the progress has gone.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGTERM, stop_at_once);
  // Under nohup, a hang-up stays ignored.
  if (std::signal(SIGHUP, stop_at_once) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

}  // namespace

bool is_the_program() { return owns_process; }

std::string program_as_typed() {
  std::string first_word;
  std::getline(std::ifstream("/proc/self/cmdline"), first_word, '\0');
  // Under Python, that word is the interpreter.
  return first_word.ends_with("/kvstress") ? first_word : "kvstress";
}

void defer_stop_signals() {
  struct sigaction action = {};
  action.sa_handler = [](int number) {
    stop_signal = number;
    erase_progress();
  };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    action.sa_flags = SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0);
    struct sigaction before = {};
    sigaction(number, nullptr, &before);
    if (number != SIGHUP || before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
  if (std::signal(SIGTSTP, erase_and_suspend) == SIG_IGN) std::signal(SIGTSTP, SIG_IGN);
}

void erase_progress_on_signals(bool is_on) { shows_progress = is_on; }

void throw_if_told_to_stop() {
  if (stop_signal != 0) throw Error("{}", stop_signal == SIGINT ? "interrupted" : "told to stop");
}

// Finds the command, runs it, and turns exceptions into a message and exit code 2.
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
