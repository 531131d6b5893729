// The table of commands.
#include "evaluator/cli/commands.h"

namespace kvstress {

std::vector<Command> all_commands() {
  // clang-format off
  return {
      run_command(),
      report_command(),
      gate_command(),
      explain_command(),
      merge_command(),
      probes_command(),
      score_command(),
      trace_command(),
      tokenize_command(),
      analyze_command(),
      search_command(),
      memory_command(),
      bench_command(),
      selftest_command(),
      fetch_command(),
      list_command(),
  };
  // clang-format on
}

}  // namespace kvstress
