#pragma once

namespace kvstress {

constexpr const char* kOutOfMemory =
    "kvstress: out of memory; allow the process more, or lower --memory-limit or --threads\n";

// Sets up the signals and standard streams of the program. A host of the library keeps its own.
void prepare_process();

}  // namespace kvstress
