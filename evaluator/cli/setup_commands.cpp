// The commands that come before a run: what this build offers, downloads, and a test of the device.
#include <fmt/core.h>

#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/engine/selftest/selftest.h"
#include "evaluator/tools/catalogue.h"
#include "evaluator/tools/fetch.h"

namespace kvstress {
namespace {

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
  line.read(run_settings(config, {"device", "precision", "threads", "simd"}));
  const Execution& execution = config.execution;
  const std::unique_ptr<Backend> backend = make_untested_backend(execution, print_notice);
  print_result(fmt::format("{} ({}) against the plain-loop reference\n\n{:<74}{:>8}{:>9}\n",
                           backend->device(), backend->simd(), "check", "error", "allowed"));
  int failures = 0;
  const auto results =
      run_selftest(*backend, {.rounds_products = rounds_products(*backend, execution)});
  for (const SelftestResult& result : results) {
    print_result(fmt::format("{:<74}{:>8.1e}{:>9.0e}  {}\n", result.name, result.error,
                             result.tolerance, result.passed() ? "ok" : "FAILED"));
    failures += result.passed() ? 0 : 1;
  }
  print_result(fmt::format("\n{} of {} checks failed\n", failures, results.size()));
  return failures == 0 ? kExitDone : kExitError;
}

}  // namespace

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
