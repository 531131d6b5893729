#include "common/error.h"
#include "common/json.h"
#include "common/progress.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/message_text.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/analyze/analysis.h"

namespace kvstress {
namespace {

AnalysisRequest read_analyze_request(const Arguments& arguments) {
  if (arguments.has("model") && arguments.has("models")) {
    throw Error("give --model or --models, not both");
  }
  AnalysisRequest request = arguments.has("config")
                                ? read_analysis_config(arguments.required("config"))
                                : AnalysisRequest();
  for (const std::string& name : analysis_setting_names()) {
    if (arguments.declares(name) && arguments.has(name))
      apply_analysis_setting(request, name, arguments.all(name), "--" + name);
  }
  return request;
}

int analyze(const Arguments& arguments) {
  const FindingOutput output(arguments);
  const AnalysisRequest request = read_analyze_request(arguments);
  ProgressLine line;
  AnalysisListener listener{print_notice};
  if (is_the_program()) {
    listener.notice = [&](std::string_view text) { line.message(shown_message(text)); };
    listener.progress = [&](std::string_view label, double fraction, std::string_view detail) {
      line.update(label, fraction, detail);
    };
  }
  const Json finding = run_analysis(request, listener);
  line.clear();
  output.show(finding, analysis_name(request, finding), request.run.execution.out);
  return kExitDone;
}

}  // namespace

Command analyze_command() {
  const std::vector<Flag> what = {
      {"models", "M,..", "Several models or checkpoints, in place of --model", Repeat::kMany},
      {"revisions", "R,..", "Branches, tags or commits of each model, such as step1000,step8000",
       Repeat::kMany},
      {"weights", "W,..", "trained (the default), random as before any training, or both",
       Repeat::kMany},
      {"analyses", "A,..",
       "Any of persistence, mlp, maps and error (default: the first two, and those whose flags are "
       "given)",
       Repeat::kMany},
      {"text", "FILE",
       "Text, or records with a text field, gzipped or not; or c4, which downloads; or built-in "
       "(the default)"},
      {"data-dir", "DIR", "A folder that holds c4/, so that it is not downloaded"},
      {"lengths", "N,..", "Tokens of a passage (default: 1024, or the model's positions if fewer)",
       Repeat::kMany},
      {"samples", "N",
       "Passages, over which intervals are taken (default: 8, or as many as the text holds)"},
      {"positions", "N,..",
       "Maps: the queries, from 0; -1 is the last (default: at 1/2, 3/4 and the end of the first "
       "passage)",
       Repeat::kMany},
      {"layers", "N,..", "Maps: the layers, from 0 (default: all)", Repeat::kMany},
      {"heads", "N,..", "Maps: query heads, from 0; or all; or mean (the default)", Repeat::kMany},
  };
  const std::vector<Flag> how = {
      {"regimes", "R,..", "streaming (the default), or before-question, which cuts once, half way",
       Repeat::kMany},
      {"bin", "N", "Error: positions averaged into one point (default: a 16th of the length)"},
      {"ids", "", "Put each passage's token ids in the JSON"},
      {"config", "FILE",
       "Settings as a JSON object, or a stored analysis to repeat. Flags outrank it"},
      finding_out_flag(),
      {"name", "NAME", "Of the stored files (default: from a digest of the settings)"},
  };
  return {
      .name = "analyze",
      .summary = "Measure, by layer, whether importance persists and what eviction changes",
      .details =
          "`persistence` asks whether a text's second half attends to the tokens that its first "
          "half did, beyond chance. `mlp` is the cosine between the MLP block's input and output. "
          "`maps` shows attention at chosen positions. `error` is how far a policy moves attention "
          "outputs and predictions, by position.",
      .flags = run_flags({"model"}) + what + run_flags({"policies", "budgets"}) + how +
               run_flags({"kv", "seed", "beyond-window"}) + finding_flags() + machine_flags(),
      .examples =
          {{"Does importance persist, in trained and in random weights?",
            "kvstress analyze --text book.txt --weights trained,random"},
           {"Do three positions attend to the same tokens?",
            "kvstress analyze --analyses maps --layers 5 --heads 3 --positions 178,228,278"},
           {"Where does a policy begin to hurt?",
            "kvstress analyze --analyses error --policies scissorhands,h2o --budgets 5x"}},
      .handler = analyze,
  };
}

}  // namespace kvstress
