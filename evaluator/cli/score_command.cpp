#include "common/error.h"
#include "evaluator/cli/commands.h"
#include "evaluator/tools/score.h"
#include "reports/formats.h"

namespace kvstress {
namespace {

int score(const Arguments& arguments) {
  const std::string out = arguments.required("out");
  std::vector<PredictionSet> sets;
  for (const std::string& text : arguments.all("predictions")) {
    sets.push_back(parse_prediction_set(text));
  }
  if (sets.empty()) throw Error("--predictions NAME=FILE is required");
  print_result(terminal_table(score_predictions(arguments.operands()[0], sets, out, print_notice)));
  return kExitDone;
}

}  // namespace

Command score_command() {
  return {
      .name = "score",
      .summary = "Turn another program's predictions for `probes` into a run",
      .details =
          "A prediction has id and prediction, in JSON Lines, JSON or CSV. Each file must "
          "answer every probe exactly once.",
      .operands = {"PROBES", 1, 1},
      .flags = {{"predictions", "NAME=FILE..",
                 "The name full is the reference. To be plotted, a name may declare "
                 "NAME:budget=B:regime=R:bytes=SIZE",
                 Repeat::kRest},
                {"out", "RUN", "The run's folder. Scored predictions that are there are extended"}},
      .examples =
          {{"A policy against the same program's uncompressed answers",
            "kvstress score probes.jsonl --predictions full=a.jsonl mine:budget=20%=b.jsonl "
            "--out runs/mine"}},
      .handler = score,
  };
}

}  // namespace kvstress
