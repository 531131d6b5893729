// Each is defined in the file of its name.
#pragma once

#include "evaluator/cli/command.h"

namespace kvstress {

Command run_command();
Command report_command();
Command gate_command();
Command explain_command();
Command merge_command();
Command probes_command();
Command score_command();
Command trace_command();
Command tokenize_command();
Command analyze_command();
Command search_command();
Command memory_command();
Command bench_command();
Command selftest_command();
Command fetch_command();
Command list_command();

}  // namespace kvstress
