// The commands that make no run: those that look at one prompt, and those that come before a run.
#include <fmt/core.h>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/engine/selftest/selftest.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/tools/catalogue.h"
#include "evaluator/tools/fetch.h"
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
      {"policy", "P", "As name:key=value (default: full)",
       [&](Given v) { request.policy = take_label(v.text()).name; }},
      {"budget", "B", "With a unit: 20%, 5x or 256t. Every policy but full needs one",
       [&](Given v) { request.budget.emplace(v.text()); }},
      {"regime", "R", "streaming (the default), decoding, before-question or after-question",
       [&](Given v) { request.regime = parse_regime(v.text()); }},
      {"max-new-tokens", "N",
       "The cap on the reply (default: the input's max_new_tokens, or else 32)",
       [&](Given v) { request.max_new_tokens = v.whole(1, kMaxLength); }},
      {"ignore-stop", "", "Go on past the end of text", into(request.ignore_stop)},
      {"scores", "", "Also print what a single cut scored, by layer, head and position",
       into(request.list_scores)},
  };
  line.read(run_settings(config, {"model"}) + own +
            run_settings(
                config, {"kv", "beyond-window", "temperature", "top-k", "top-p", "min-p", "seed"}) +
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

constexpr size_t kIndent = 22;

std::string item_text(const CatalogueItem& item, bool in_full) {
  std::string text = labelled_paragraph("  " + item.name, item.summary, kIndent);
  if (!in_full) return text;
  for (const auto& [name, values] : item.facts) {
    if (!values.empty()) text += labelled_paragraph("", name + ": " + join(values, ", "), kIndent);
  }
  for (const OptionInfo& option : item.options) {
    const std::string fallback =
        option.fallback.empty() ? "" : " (default: " + option.fallback + ")";
    text += labelled_paragraph("    " + option.key + "=", option.help + fallback, kIndent);
  }
  return text;
}

int list(CommandLine& line) {
  bool as_json = false;
  line.read({{"json", "", "Print JSON in place of the list, with every key", into(as_json)}});
  const bool is_narrowed = !line.operands().empty();
  const std::vector<CatalogueSection> sections =
      is_narrowed ? catalogue_of(line.operands()[0]) : catalogue();
  if (as_json) {
    print_result(catalogue_to_json(sections) + '\n');
    return kExitDone;
  }
  std::string text;
  for (const CatalogueSection& section : sections) {
    text += fmt::format("{}{}:\n", text.empty() ? "" : "\n", section.name);
    for (const CatalogueItem& item : section.items) text += item_text(item, is_narrowed);
  }
  if (!is_narrowed)
    text += "\n`kvstress list NAME` shows the keys of a task, a policy or a section.\n";
  print_result(text);
  return kExitDone;
}

int fetch(CommandLine& line) {
  RunConfig config;
  bool without_weights = false;
  Settings flags =
      run_settings(config, {"model", "tasks", "lengths", "filler", "data-dir", "fewshot", "chat"}) +
      config_flag(config);
  flags.push_back(
      {"no-weights", "", "Only what `probes` and `tokenize` need", into(without_weights)});
  reword(flags, "tasks", "Tasks or suites whose data is wanted (default: none)");
  line.read(flags);
  if (!line.has("tasks") && !line.has("config")) config.grids.clear();
  const FetchedInputs fetched = fetch_inputs(std::move(config), !without_weights);
  print_notice("Ready: " + fetched.model);
  for (const std::string& source : fetched.data_sources) print_notice("Ready: " + source);
  print_result(fetched.folder.string() + '\n');
  return kExitDone;
}

int selftest(CommandLine& line) {
  RunConfig config;
  line.read(run_settings(config, {"engine", "device", "precision", "threads", "simd"}));
  const Execution execution = choose_engine(config.execution, {}, print_notice);
  const std::unique_ptr<Backend> backend = make_untested_backend(execution, print_notice);
  print_result(fmt::format("{} ({}) against the plain-loop reference\n\n{:<74}{:>8}{:>9}\n",
                           backend->device(), backend->simd(), "check", "error", "allowed"));
  int failures = 0;
  const auto results =
      run_selftest(*backend, {.rounds_products = rounds_products(*backend, execution),
                              .caps_and_sinks = backend->device() == "cpu" ||
                                                execution.engine == EngineKind::kTransformers});
  for (const SelftestResult& result : results) {
    print_result(fmt::format("{:<74}{:>8.1e}{:>9.0e}  {}\n", result.name, result.error,
                             result.tolerance, result.passed() ? "ok" : "FAILED"));
    failures += result.passed() ? 0 : 1;
  }
  print_result(fmt::format("\n{} of {} checks failed\n", failures, results.size()));
  return failures == 0 ? kExitDone : kExitError;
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

Command list_command() {
  return {
      .name = "list",
      .summary = "Show the tasks, suites, policies, regimes and SIMD targets",
      .operands = {"[NAME]", 0, 1},
      .examples = {{"The keys that a policy takes", "kvstress list scissorhands"},
                   {"All tasks with their keys", "kvstress list tasks"}},
      .handler = list,
  };
}

Command fetch_command() {
  return {
      .name = "fetch",
      .summary = "Download a model and data now, for a machine that has no network later",
      .details = "It prints the model's folder.",
      .examples =
          {{"A model, a suite's data with the splits that shots come from, and C4 as filler",
            "kvstress fetch --model openai-community/gpt2 --tasks zero-shot --fewshot 5 "
            "--filler c4"},
           {"All that a config needs", "kvstress fetch --config sweep.json"}},
      .handler = fetch,
  };
}

Command selftest_command() {
  return {
      .name = "selftest",
      .summary = "Hold a device's kernels against the plain-loop reference",
      .details = "Exits 2 on a mismatch. A quick form runs before every job on a GPU.",
      .examples = {{"Before trusting a new GPU or driver", "kvstress selftest --device cuda"}},
      .handler = selftest,
  };
}

}  // namespace kvstress
