// The whole command line, for main() and for the Python package.
#pragma once

#include <string>
#include <vector>

namespace kvstress {

constexpr const char* kOutOfMemory =
    "kvstress: out of memory; allow the process more, or lower --memory-limit or --threads\n";

// Whether that has been done.
bool is_the_program();

// How to start it again: `build/kvstress`, if it was started so.
std::string program_as_typed();

// From here on a signal only asks for a stop, so that a run can bring its report up to date. A
// second Ctrl-C ends the process at once, which the journal also survives.
void defer_stop_signals();
void throw_if_told_to_stop();
// While it is on, those signals and Ctrl-Z erase the progress first, since the shell's prompt may
// come before the program's next chance to.
void erase_progress_on_signals(bool is_on);

struct RunConfig;

// `words` follow the program's name. Returns the exit code, and prints any error.
int run_program(const std::vector<std::string>& words);
// The same, but errors are thrown.
int run_words(const std::vector<std::string>& words);

// What `run` would do with the flags in `words`.
RunConfig read_run_flags(const std::vector<std::string>& words);

}  // namespace kvstress
