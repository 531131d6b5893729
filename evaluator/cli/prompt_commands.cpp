// The commands that look at one prompt.
#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/tools/trace.h"

namespace kvstress {
namespace {

int trace(CommandLine& line) {
  TraceRequest request;
  RunConfig& config = request.config;
  std::string file;
  const Settings own = {
      {"input", "FILE",
       "JSON with context and question, or with context_ids and question_ids, which need no "
       "tokenizer. - is standard input",
       into(file)},
      {"policy", "P", "As name:key=value (default: full)", into(request.policy)},
      {"budget", "B", "With a unit: 20%, 5x or 256t. Every policy but full needs one",
       [&](Given v) { request.budget.emplace(v.text()); }},
      {"regime", "R", "streaming (the default), before-question or after-question",
       [&](Given v) { request.regime = parse_regime(v.text()); }},
      {"max-new-tokens", "N",
       "The cap on the reply (default: the input's max_new_tokens, or else 32)",
       [&](Given v) { request.max_new_tokens = v.whole(1, kMaxLength); }},
      {"ignore-stop", "", "Go on past the end of text", into(request.ignore_stop)},
      {"scores", "", "Also print what a single cut scored, by layer, head and position",
       into(request.list_scores)},
  };
  line.read(run_settings(config, {"model"}) + own + run_settings(config, {"kv", "beyond-window"}) +
            run_settings(config, SettingGroup::kMachine));
  line.require("input");
  const std::string name = file == "-" ? "standard input" : file;
  print_result(trace_prompt(request, read_text_file(file), name, print_notice) + '\n');
  return kExitDone;
}

int tokenize(CommandLine& line) {
  RunConfig config;
  line.read(run_settings(config, {"model"}));
  const Tokenizer tokenizer(ModelSource(config.model).with_tokenizer());
  // As data: line ends and a BOM have ids of their own.
  const std::string text = read_file("-");
  if (const std::optional<size_t> bad = find_invalid_utf8(text)) {
    throw Error("standard input is not UTF-8 text at byte {}", *bad);
  }
  std::string list;
  for (const int id : tokenizer.encode(text)) {
    list += (list.empty() ? "" : ",") + std::to_string(id);
  }
  print_result("[" + list + "]\n");
  return kExitDone;
}

}  // namespace

Command trace_command() {
  return {
      .name = "trace",
      .summary = "Run one prompt, and print its tokens, log-probabilities and what the cache kept",
      .details = "The prompt is used as given, with no chat template. The output is JSON.",
      .examples = {{"Which positions does each head keep?",
                    "kvstress trace --input prompt.json --policy h2o --budget 20% --max-new-tokens "
                    "16"}},
      .handler = trace,
  };
}

Command tokenize_command() {
  return {
      .name = "tokenize",
      .summary = "Turn standard input into a JSON array of token ids",
      .details = "The text is data: nothing in it becomes a special token, and no BOS is added.",
      .examples = {{"The ids of a phrase",
                    "printf 'Hello, world' | kvstress tokenize --model openai-community/gpt2"}},
      .handler = tokenize,
  };
}

}  // namespace kvstress
