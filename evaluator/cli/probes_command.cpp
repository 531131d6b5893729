#include "evaluator/cli/closed_output.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/probes.h"

namespace kvstress {
namespace {

int probes(const Arguments& arguments) {
  struct ReaderHasEnough {};
  try {
    write_probes(read_run_flags(arguments), {.with_ids = arguments.has("ids")}, print_notice,
                 [](std::string_view line) {
                   print_result(std::string(line) + '\n');
                   if (is_output_closed()) throw ReaderHasEnough();
                 });
  } catch (const ReaderHasEnough&) {
    // As with `| head`: the rest would be made for nobody.
  }
  return kExitDone;
}

}  // namespace

Command probes_command() {
  return {
      .name = "probes",
      .summary = "Print a run's samples as JSON Lines, for another program to answer",
      .details =
          "It needs only the model's tokenizer, chat template and window. A line has id, "
          "task, context, question, answer_prefix, answer and max_new_tokens.",
      .flags = sample_flags() +
               std::vector<Flag>{
                   {"ids", "", "Add the token ids that `run` feeds, chat wrapper included"}},
      .examples = {{"100 samples at each of two lengths",
                    "kvstress probes --tasks uuid --lengths 1024,2048 --samples 100 > "
                    "probes.jsonl"}},
      .handler = probes,
  };
}

}  // namespace kvstress
