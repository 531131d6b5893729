// The whole command line, for main() and for the Python package.
#pragma once

#include <string>
#include <vector>

namespace kvstress {

struct RunConfig;

// `words` follow the program's name. Returns the exit code, and prints any error.
int run_program(const std::vector<std::string>& words);
// The same, but errors are thrown.
int run_words(const std::vector<std::string>& words);

// What `run` would do with the flags in `words`.
RunConfig read_run_flags(const std::vector<std::string>& words);

}  // namespace kvstress
