// What belongs to the whole process: its signals, its standard streams and its name.
#pragma once

#include <string>

namespace kvstress {

constexpr const char* kOutOfMemory =
    "kvstress: out of memory; allow the process more, or lower --memory-limit or --threads\n";

// Sets up the signals and standard streams of the program. A host of the library keeps its own.
void prepare_process();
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

}  // namespace kvstress
