#include "common/json.h"
#include "common/setting.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/explain/explain.h"

namespace kvstress {
namespace {

ExplainRequest read_explain_request(const Arguments& arguments) {
  const RunConfig config = read_run_flags(arguments);
  ExplainRequest request{
      .run = arguments.operands()[0],
      .choice = RecordChoice{.task = arguments.text("task"),
                             .policy = arguments.text("policy"),
                             .sample = arguments.integer("sample", 0, kMaxSamples)},
      .turn = arguments.integer("turn", 1),
      .data_dir = config.data_dir,
      .execution = config.execution};
  if (const auto length = arguments.text("length")) {
    request.choice.length = parse_length_setting("--length", *length, 1, kMaxLength);
  }
  if (const auto budget = arguments.text("budget")) request.choice.budget.emplace(*budget);
  if (const auto regime = arguments.text("regime")) request.choice.regime = parse_regime(*regime);
  if (arguments.has("model")) request.model = config.model;
  if (arguments.has("filler")) request.filler = config.filler;
  return request;
}

int explain(const Arguments& arguments) {
  const FindingOutput output(arguments);
  const ExplainRequest request = read_explain_request(arguments);
  const ExplainResult result = explain_sample(request, print_notice);
  output.show(explanation_to_json(result.explanation), result.name(),
              request.execution.out.value_or(result.folder));
  return kExitDone;
}

}  // namespace

Command explain_command() {
  const std::vector<Flag> own = {
      {"task", "T", "One of the run's tasks, with or without its keys"},
      {"length", "N", "One of the run's lengths"},
      {"policy", "P", "One of the run's policies, with or without its keys"},
      {"budget", "B", "One of the run's budgets: 20%, 5x or 256t"},
      {"regime", "R", "streaming, before-question or after-question"},
      {"sample", "I", "Counted from 0"},
      {"turn", "N", "Of a conversation, counted from 1 (default: the first that the cell loses)"},
      {"model", "M", "Where the run's model is now, if it has moved"},
      {"filler", "FILE", "Where the run's filler is now, if it has moved"},
      {"data-dir", "DIR", "Where the run's data is now, if it has moved"},
      {"allow-mixed", "",
       "Go on if the replay differs from the stored record, as on another build or device, and "
       "mark the result"},
      {"out", "DIR",
       "Store the JSON and its picture under DIR/findings (default: the run's folder)"},
  };
  std::vector<Flag> flags = own + finding_flags() + machine_flags();
  reword(flags, "device",
         "Where to compute; cuda:N picks a GPU (default: the CPU if the run used it, else auto)");
  reword(flags, "simd",
         "Vector instructions; see `kvstress list simd` (default: the run's, if this processor has "
         "them)");
  return {
      .name = "explain",
      .summary = "Replay a failed sample, show where its needle went, and test if that was why",
      .details =
          "What the flags leave open is chosen: the first sample that full gets right and a cell "
          "does not. The sample then runs again at the same budget with its needle protected.",
      .operands = {"RUN", 1, 1},
      .flags = flags,
      .examples = {{"The run's first lost sample", "kvstress explain runs/sweep"},
                   {"One sample of one cell, as a picture",
                    "kvstress explain runs/sweep --policy h2o --budget 5x --sample 3 --format svg "
                    "> why.svg"}},
      .handler = explain,
  };
}

}  // namespace kvstress
