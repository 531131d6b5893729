#include "evaluator/cli/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <fstream>
#include <new>

#include "common/error.h"
#include "common/progress.h"
#include "evaluator/cli/command.h"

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

}  // namespace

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

}  // namespace kvstress
