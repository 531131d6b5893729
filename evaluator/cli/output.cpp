#include <cstdio>

#include "common/error.h"
#include "common/files.h"
#include "evaluator/cli/command.h"

namespace kvstress {

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output: {}", last_system_error());
  }
}

void print_notice(std::string_view text) {
  std::fprintf(stderr, "%.*s\n", static_cast<int>(text.size()), text.data());
}

}  // namespace kvstress
