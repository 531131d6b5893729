#pragma once

namespace kvstress {

// Sets up the signals and standard streams of the program. A host of the library keeps its own.
void prepare_process();

}  // namespace kvstress
