#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/fetch.h"

namespace kvstress {
namespace {

int fetch(const Arguments& arguments) {
  RunConfig config = read_run_flags(arguments);
  if (!arguments.has("tasks") && !arguments.has("config")) config.grids.clear();
  const FetchedInputs fetched = fetch_inputs(std::move(config), !arguments.has("no-weights"));
  print_notice("Ready: " + fetched.model);
  for (const std::string& source : fetched.data_sources) print_notice("Ready: " + source);
  print_result(fetched.folder.string() + '\n');
  return kExitDone;
}

}  // namespace

Command fetch_command() {
  std::vector<Flag> flags =
      run_flags({"model", "tasks", "lengths", "filler", "data-dir", "fewshot", "chat", "config"}) +
      std::vector<Flag>{{"no-weights", "", "Only what `probes` and `tokenize` need"}};
  reword(flags, "tasks", "Tasks or suites whose data is wanted (default: none)");
  return {
      .name = "fetch",
      .summary = "Download a model and data now, for a machine that has no network later",
      .details = "It prints the model's folder.",
      .flags = flags,
      .examples =
          {{"A model, a suite's data with the splits that shots come from, and C4 as filler",
            "kvstress fetch --model openai-community/gpt2 --tasks zero-shot --fewshot 5 "
            "--filler c4"},
           {"All that a config needs", "kvstress fetch --config sweep.json"}},
      .handler = fetch,
  };
}

}  // namespace kvstress
