#include "common/files.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/trace.h"

namespace kvstress {
namespace {

int trace(const Arguments& arguments) {
  const RunConfig config = read_run_flags(arguments);
  TraceRequest request{.model = config.model,
                       .kv = config.kv,
                       .max_new_tokens = arguments.integer("max-new-tokens", 1, kMaxLength),
                       .ignore_stop = arguments.has("ignore-stop"),
                       .list_scores = arguments.has("scores"),
                       .beyond_window = config.beyond_window,
                       .execution = config.execution};
  if (const auto policy = arguments.text("policy")) request.policy = *policy;
  if (const auto budget = arguments.text("budget")) request.budget.emplace(*budget);
  if (const auto regime = arguments.text("regime")) request.regime = parse_regime(*regime);
  const std::string file = arguments.required("input");
  const std::string name = file == "-" ? "standard input" : file;
  print_result(trace_prompt(request, read_text_file(file), name, print_notice) + '\n');
  return kExitDone;
}

}  // namespace

Command trace_command() {
  const std::vector<Flag> own = {
      {"input", "FILE",
       "JSON with context and question, or with context_ids and question_ids, which need no "
       "tokenizer. - is standard input"},
      {"policy", "P", "As name:key=value (default: full)"},
      {"budget", "B", "With a unit: 20%, 5x or 256t. Every policy but full needs one"},
      {"regime", "R", "streaming (the default), before-question or after-question"},
      {"max-new-tokens", "N",
       "The cap on the reply (default: the input's max_new_tokens, or else 32)"},
      {"ignore-stop", "", "Go on past the end of text"},
      {"scores", "", "Also print what a single cut scored, by layer, head and position"},
  };
  return {
      .name = "trace",
      .summary = "Run one prompt, and print its tokens, log-probabilities and what the cache kept",
      .details = "The prompt is used as given, with no chat template. The output is JSON.",
      .flags = run_flags({"model"}) + own + run_flags({"kv", "beyond-window"}) + machine_flags(),
      .examples = {{"Which positions does each head keep?",
                    "kvstress trace --input prompt.json --policy h2o --budget 20% --max-new-tokens "
                    "16"}},
      .handler = trace,
  };
}

}  // namespace kvstress
