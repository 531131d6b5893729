// The commands whose result is a finding: one JSON document, printed in any format and stored.
#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/run_display.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/tools/analyze/analysis.h"
#include "evaluator/tools/bench.h"
#include "evaluator/tools/explain/explain.h"
#include "evaluator/tools/hunt/hunt.h"
#include "evaluator/tools/memory.h"
#include "evaluator/tools/search/search.h"
#include "records/folder_lock.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

constexpr const char* kSequenceLengthsHelp =
    "Tokens of a sequence, prompt and reply together (default: 2048)";

Setting out_flag(
    Execution& execution, std::string placeholder = "DIR",
    std::string help = "Also store the JSON and its picture under DIR/findings; DIR may be a run") {
  const auto read = [&execution](Given v) {
    execution.out = v.text();
    // Before the work, so that a wrong flag costs none.
    if (v.source == SettingValue::Source::kFlag) require_writable(*execution.out, kFindingsFolder);
  };
  return {"out", std::move(placeholder), std::move(help), read};
}

Setting batch_flag(std::vector<int>& batches) {
  constexpr int kLargestBatch = 1 << 20;
  const auto read = [&batches](Given v) {
    batches = v.wholes(1, kLargestBatch);
    refuse_split_length(v.what, batches);
  };
  return {"batch", "N,..", "Sequences that decode together (default: 1)", read};
}

// The kind and a digest of the document, so that other figures never replace a stored finding.
std::string name_by_content(const Json& document) {
  constexpr size_t kDigits = 8;
  return document["kind"].get<std::string>() + "-" + sha256(dump_json(document)).substr(0, kDigits);
}

// Prints the finding, and stores it under `name` if there is a folder.
void show_finding(Json document, const FormatFlags& format, std::string_view name,
                  const std::optional<std::filesystem::path>& folder, const Labels& labels = {}) {
  labels.apply(document);
  const ShownFinding finding(StoredFinding{std::string(name), dump_json(document, 2) + "\n"});
  // The work is done, so neither a closed pipe nor a full disk may lose both copies of it.
  std::optional<std::filesystem::path> file;
  std::exception_ptr failure;
  try {
    if (folder) file = store_finding(*folder, name, finding);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  print_result(write_findings({&finding, 1}, format.name()));
  if (failure) std::rethrow_exception(failure);
  if (file) {
    print_notice(fmt::format("Stored in {}, with its picture beside it", file->string()));
  } else if (is_output_closed()) {
    throw Error(
        "standard output was closed before the whole result was written; send it to a file");
  }
}

int explain(CommandLine& line) {
  RunConfig machine;
  ExplainRequest request;
  RecordChoice& choice = request.choice;
  FormatFlags format(finding_format_names());
  const Settings own = {
      {"task", "T", "One of the run's tasks, with or without its keys", into(choice.task)},
      {"length", "N", "One of the run's lengths",
       [&](Given v) { choice.length = v.length(1, kMaxLength); }},
      {"policy", "P", "One of the run's policies, with or without its keys", into(choice.policy)},
      {"budget", "B", "One of the run's budgets: 20%, 5x or 256t",
       [&](Given v) { choice.budget.emplace(v.text()); }},
      {"regime", "R", "streaming, decoding, before-question or after-question",
       [&](Given v) { choice.regime = parse_regime(v.text()); }},
      {"sample", "I", "Counted from 0", [&](Given v) { choice.sample = v.whole(0, kMaxSamples); }},
      {"turn", "N", "Of a conversation, counted from 1 (default: the first that the cell loses)",
       [&](Given v) { request.turn = v.whole(1, INT32_MAX); }},
      {"model", "M", "Where the run's model is now, if it has moved", into(request.model)},
      {"filler", "FILE", "Where the run's filler is now, if it has moved", into(request.filler)},
      {"data-dir", "DIR", "Where the run's data is now, if it has moved", into(request.data_dir)},
      {"allow-mixed", "",
       "Go on if the replay differs from the stored record, as on another build or device, and "
       "mark the result",
       into(machine.execution.allow_mixed)},
      out_flag(machine.execution, "DIR",
               "Store the JSON and its picture under DIR/findings (default: the run's folder)"),
  };
  Settings flags = own + format.flags() + run_settings(machine, SettingGroup::kMachine);
  reword(flags, "device",
         "Where to compute; cuda:N picks a GPU (default: the CPU if the run used it, else auto)");
  reword(flags, "simd",
         "Vector instructions; see `kvstress list simd` (default: the run's, if this processor has "
         "them)");
  line.read(flags);
  request.run = line.operands()[0];
  request.execution = machine.execution;
  const ExplainResult result = explain_sample(request, print_notice);
  show_finding(finding_to_json(result.explanation), format, result.name(),
               request.execution.out.value_or(result.folder));
  return kExitDone;
}

int search(CommandLine& line) {
  using enum SettingGroup;
  SearchRequest request;
  RunConfig& config = request.config;
  FormatFlags format(finding_format_names());
  const std::vector<std::string> axes = {"budget", "length"};
  Settings own = limit_flags(request.limits);
  own.push_back({"over", "budget|length", "What to search (default: budget)",
                 [&](Given v) { request.over = v.choice<SearchAxis>(axes); }});
  const Setting out =
      out_flag(config.execution, "RUN",
               "The search's folder. One that is there is resumed (default: under runs/)");
  Settings flags = own + run_settings(config, kSamples) + engine_config_flag(config, own) +
                   run_settings(config, kCells) + run_settings(config, kSampling) +
                   run_settings(config, kMachine) + run_settings(config, {"allow-mixed"}) +
                   Settings{out} + format.flags();
  reword(flags, "samples",
         "Samples of each task and length: half to screen, and half to confirm (default: enough "
         "for --max-drop, such as 576 for 0.05)");
  reword(flags, "budgets",
         "The budgets to try (default: 16, from 1.25x to 32x). With --over length, a search is "
         "made for each (default: 50%,20%)");
  reword(flags, "lengths",
         "A search is made at each (default: 2048). With --over length, the lengths to try "
         "(default: 512, 768, 1024 and so on, up to the model's window or 32768)");
  line.read(flags);
  const Labels labels = labels_by_name(config);
  RunDisplay display;
  const SearchResult result = run_search(std::move(request), display.observer());
  display.clear();
  show_finding(finding_to_json(finding_of(result)), format, result.name(), result.folder, labels);
  return result.is_decided() ? kExitDone : kExitUndecided;
}

int hunt(CommandLine& line) {
  using enum SettingGroup;
  HuntRequest request;
  RunConfig& config = request.config;
  FormatFlags format(finding_format_names());
  const std::vector<std::string> strategies = {"guided", "random"};
  const Settings own = {{"search", "guided|random",
                         "How the next family is chosen; random is the control (default: guided)",
                         [&](Given v) { request.strategy = v.choice<HuntStrategy>(strategies); }}};
  Settings flags =
      run_settings(config, {"model", "lengths", "samples", "seed", "filler", "chat", "thinking",
                            "max-thought-tokens", "beyond-window"}) +
      run_settings(config, kCells) + own + run_settings(config, kSampling) +
      run_settings(config, kMachine) + run_settings(config, kServers) +
      Settings{out_flag(config.execution, "DIR",
                        "The hunt's folder. One that is there is resumed (default: under runs/)")} +
      format.flags();
  reword(flags, "samples",
         fmt::format("The most for each cell, to search, shrink and confirm (default: {})",
                     kDefaultHuntSamples));
  reword(flags, "lengths",
         "The one length to search at, before shrinking (default: 512, or 2048 for a budget that "
         "is no share)");
  line.read(flags);
  const Labels labels = labels_by_name(config);
  RunDisplay display;
  const HuntResult result = run_hunt(std::move(request), display.observer());
  display.clear();
  show_finding(finding_to_json(result.finding), format, "hunt", result.folder, labels);
  return result.finding.confirms_any() ? kExitGateFailed : kExitDone;
}

void read_analyze_flags(CommandLine& line, AnalysisRequest& request, FormatFlags& format) {
  RunConfig& run = request.run;
  Settings model = run_settings(run, {"model"});
  model[0].read = [&](Given v) { request.models = {v.text()}; };
  const Settings passages = {
      {"models", "M,..", "Several models or checkpoints, in place of --model",
       into(request.models)},
      {"revisions", "R,..", "Branches, tags or commits of each model, such as step1000,step8000",
       into(request.revisions)},
      {"weights", "W,..", "trained (the default), random as before any training, or both",
       [&](Given v) { request.weights = v.choices<WeightsKind>(kWeightsNames); }},
      {"analyses", "A,..",
       "Any of persistence, mlp, maps and error (default: the first two, and those whose flags are "
       "given)",
       [&](Given v) { request.analyses = v.choices<AnalysisKind>(kAnalysisNames); }},
      {"text", "FILE",
       "Text, or records with a text field, gzipped or not; or c4, which downloads; or built-in "
       "(the default)",
       into(run.filler)},
      {"data-dir", "DIR", "A folder that holds c4/, so that it is not downloaded",
       into(run.data_dir)},
      {"lengths", "N,..", "Tokens of a passage (default: 1024, or the model's positions if fewer)",
       [&](Given v) { request.lengths = v.lengths(kLeastPassageTokens, kMaxLength); }},
      {"samples", "N",
       "Passages, over which intervals are taken (default: 8, or as many as the text holds)",
       [&](Given v) { run.grids[0].samples = v.whole(1, kMaxSamples); }},
  };
  const Settings maps = {
      {"positions", "N,..",
       "Maps: the queries, from 0; -1 is the last (default: at 1/2, 3/4 and the end of the first "
       "passage)",
       [&](Given v) { request.positions = v.lengths(-kMaxLength, kMaxLength); }},
      {"layers", "N,..", "Maps: the layers, from 0 (default: all)",
       [&](Given v) { request.layers = v.wholes(-kMaxLength, kMaxLength); }},
      {"heads", "N,..", "Maps: query heads, from 0; or all; or mean (the default)",
       [&](Given v) { request.heads = v.list(read_head); }},
  };
  Settings errors = run_settings(run, {"policies", "budgets", "regimes"});
  reword(errors, "regimes",
         "streaming (the default), or before-question, which cuts once, half way");
  errors.push_back({"bin", "N",
                    "Error: positions averaged into one point (default: a 16th of the length)",
                    [&](Given v) { request.bin = v.whole(1, kMaxLength); }});
  const Setting ids = {"ids", "", "Put each passage's token ids in the JSON",
                       into(request.with_ids)};
  const Setting name = {"name", "NAME",
                        "Of the stored files (default: from a digest of the settings)",
                        into(request.name)};
  const Settings work = model + passages + maps + errors + Settings{ids};
  const Settings rest =
      Settings{out_flag(run.execution), name} + run_settings(run, {"kv", "seed", "beyond-window"});
  const Settings machine = run_settings(run, SettingGroup::kMachine);
  const Settings in_file = work + rest + machine + run_settings(run, {"policy-defaults"});
  const Setting config = {
      "config", "FILE",
      "Settings as a JSON object, or a stored analysis to repeat. Flags outrank it",
      [&](Given v) { read_analysis_config(v.text(), in_file, request); }};
  line.read(work + Settings{config} + rest + format.flags() + machine);
  if (line.has("model") && line.has("models")) throw Error("give --model or --models, not both");
}

int analyze(CommandLine& line) {
  AnalysisRequest request;
  FormatFlags format(finding_format_names());
  read_analyze_flags(line, request, format);
  ProgressLine progress;
  AnalysisListener listener{print_notice};
  if (is_the_program()) {
    listener.notice = [&](std::string_view text) { progress.message(shown_message(text)); };
    listener.progress = [&](std::string_view label, double fraction, std::string_view detail) {
      progress.update(label, fraction, detail);
    };
  }
  const Json finding = run_analysis(request, listener);
  progress.clear();
  show_finding(finding, format, analysis_name(request, finding), request.run.execution.out,
               labels_by_name(request.run));
  return kExitDone;
}

int memory(CommandLine& line) {
  SizingRequest request;
  RunConfig& config = request.config;
  FormatFlags format(finding_format_names());
  const Settings own = {
      batch_flag(request.batches),
      {"kv", "TYPE,..",
       "The cache's number types, as a policy's kv= takes them: f16, int4:kv-group=32 (default: "
       "that of the weights, as in `run`)",
       into(request.kv)},
      {"fit", "SIZE", "The memory that the largest batch must fit, with the weights (default: 80G)",
       [&](Given v) { request.fit_bytes = v.bytes(); }},
  };
  Settings flags = run_settings(config, {"model", "lengths", "policies", "budgets", "regimes"}) +
                   own + config_flag(config, own) + Settings{out_flag(config.execution)} +
                   format.flags();
  reword(
      flags, "model",
      fmt::format("A config.json, its folder, or a Hugging Face id (default: {})", kDefaultModel));
  reword(flags, "lengths", kSequenceLengthsHelp);
  reword(flags, "policies", "Policies whose own state is to be counted (default: none)");
  reword(flags, "budgets", "Such as 20%, 5x or 256t (default: none, or 50%,20% with --policies)");
  line.read(flags);
  // One plain type is the run's, in which KIVI and kv-from=answer read the prompt.
  if (request.kv.size() == 1 && holds(run_kv_names(), request.kv[0])) config.kv = request.kv[0];
  if (request.kv == std::vector<std::string>{"auto"}) request.kv.clear();
  const Json finding = finding_to_json(size_memory(request));
  show_finding(finding, format, name_by_content(finding), config.execution.out,
               labels_by_name(config));
  return kExitDone;
}

int bench(CommandLine& line) {
  constexpr int kMostRepeats = 1000;
  BenchRequest request;
  RunConfig& config = request.config;
  FormatFlags format(finding_format_names());
  const Settings own = {
      batch_flag(request.batches),
      {"fit", "SIZE", "Also time the largest batch whose weights and caches fit this, such as 2G",
       [&](Given v) { request.fit_bytes = v.bytes(); }},
      {"max-new-tokens", "N", "The part of the length that is generated (default: 32)",
       [&](Given v) { request.new_tokens = v.whole(2, kMaxLength); }},
      {"repeats", "N",
       "Give the median of this many timings; from 6, with its interval (default: 1)",
       [&](Given v) { request.repeats = v.whole(1, kMostRepeats); }},
      {"sweep", "", "Time all the cells together for one sample, as `run` does them",
       into(request.as_sweep)},
      {"random-weights", "", "Need only the model's config", into(request.random_weights)},
  };
  Settings flags = run_settings(config, {"model"}) + run_settings(config, SettingGroup::kCells) +
                   run_settings(config, {"lengths", "beyond-window"}) + own +
                   engine_config_flag(config, own) + Settings{out_flag(config.execution)} +
                   format.flags() + run_settings(config, SettingGroup::kMachine);
  reword(flags, "lengths", kSequenceLengthsHelp);
  line.read(flags);
  const Json finding = finding_to_json(run_bench(request, print_notice));
  show_finding(finding, format, name_by_content(finding), config.execution.out,
               labels_by_name(config));
  return kExitDone;
}

}  // namespace

Command explain_command() {
  return {
      .name = "explain",
      .summary = "Replay a failed sample, show where its needle went, and test if that was why",
      .details =
          "What the flags leave open is chosen: the first sample that full gets right and a cell "
          "does not. The sample then runs again at the same budget with its needle protected.",
      .operands = {"RUN", 1, 1},
      .examples = {{"The run's first lost sample", "kvstress explain runs/sweep"},
                   {"One sample of one cell, as a picture",
                    "kvstress explain runs/sweep --policy h2o --budget 5x --sample 3 --format svg "
                    "> why.svg"}},
      .handler = explain,
  };
}

Command search_command() {
  return {
      .name = "search",
      .summary = "Find the smallest safe budget, or the longest context that a budget survives",
      .details =
          "\"Safe up to 2.5x\" says that 2.5x and every milder budget that was tried stay within "
          "--max-drop of `full`, and that 2.5x also passed the gate on fresh samples. Such a claim "
          "is false at most 5% of the time. Exits 0 if every search has an answer, and 3 if any is "
          "undecided.",
      .examples = {{"How far can two policies go before they lose ten points?",
                    "kvstress search --max-drop 0.1 --policies snapkv,h2o --lengths 1024"},
                   {"How long a context do 512 entries a head survive?",
                    "kvstress search --max-drop 0.1 --over length --budgets 512t"}},
      .handler = search,
  };
}

Command hunt_command() {
  return {
      .name = "hunt",
      .summary = "Find the prompts that break a policy, and shrink them",
      .details =
          "It searches the task `needle` for families of probes that `full` passes and a cell "
          "fails, takes away what the failure does not need, and measures each again on fresh "
          "samples. "
          "Those that hold go to DIR/weaknesses.json, a config for `run`. Exits 1 if there is one, "
          "and otherwise 0, which does not show that the cell is safe.",
      .examples = {{"What breaks KeyDiff at half of the cache?",
                    "kvstress hunt --policies keydiff --budgets 50% --out runs/hunt"},
                   {"And a quantised cache?", "kvstress hunt --policies full:kv=q4_0"}},
      .handler = hunt,
  };
}

Command analyze_command() {
  return {
      .name = "analyze",
      .summary = "Measure, by layer, whether importance persists and what eviction changes",
      .details =
          "`persistence` asks whether a text's second half attends to the tokens that its first "
          "half did, beyond chance. `mlp` is the cosine between the MLP block's input and output. "
          "`maps` shows attention at chosen positions. `error` is how far a policy moves attention "
          "outputs and predictions, by position.",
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

Command memory_command() {
  return {
      .name = "memory",
      .summary = "Work out the bytes of the weights and the cache from a model's config",
      .details =
          "Also gives the largest batch that fits a memory, and the same model's figures with "
          "multi-head, grouped and multi-query attention. It needs no weights or tokenizer. "
          "--json gives exact bytes.",
      .examples =
          {{"The Scissorhands paper's cache of OPT-175B, on eight 80 GiB GPUs",
            "kvstress memory --model examples/memory/opt-175b --batch 128 --kv f16 --fit "
            "640G"},
           {"What is left of a 5x saving once the policy's state is counted?",
            "kvstress memory --lengths 2048,8192 --policies scissorhands,h2o --budgets 5x"}},
      .handler = memory,
  };
}

Command bench_command() {
  return {
      .name = "bench",
      .summary = "Measure whether compression makes serving faster",
      .details =
          "Gives the time to the first token, decode latency, throughput, policy overhead and peak "
          "memory of each cell. Prompts are random tokens, and replies never stop early.",
      .examples =
          {{"What does a 5x smaller cache buy in 2 GiB of memory?",
            "kvstress bench --policies scissorhands,h2o --budgets 5x --batch 1,8 --fit 2G"}},
      .handler = bench,
  };
}

}  // namespace kvstress
