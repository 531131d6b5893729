#include "evaluator/tools/trace.h"

#include <cmath>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "datasets/records.h"
#include "engine/forward/cut_scores.h"
#include "engine/forward/engine.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/engine_runner.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/statistics/tally.h"

namespace kvstress {
namespace {

Compression compression_of(const TraceRequest& request, const Notice& notice) {
  Compression cell{std::make_shared<Policy>(request.policy, defaults_of(request.config)),
                   request.budget, request.regime};
  if (request.list_scores && (!cell.policy->evicts() || !cuts_once(cell.regime))) {
    throw Error(
        "--scores needs a policy that evicts, and --regime before-question or after-question");
  }
  notice_idle_keys(*cell.policy, {cell.regime}, notice);
  if (!cell.policy->evicts()) {
    if (cell.budget) notice("--budget has no effect without a --policy that evicts");
    if (cell.regime != Regime::kStreaming) {
      notice("--regime has no effect without a --policy that evicts");
    }
    cell.budget.reset();
    return cell;
  }
  if (!cell.budget) throw Error("the policy {} needs a --budget, such as 20%", request.policy);
  if (request.list_scores && cell.policy->keeps_all_entries())
    throw Error("--scores lists those of an eviction, and {} makes none", request.policy);
  if (const auto reason = cell.policy->why_not(cell.regime)) {
    throw Error("{} does not apply in {}: {}", request.policy, to_string(cell.regime), *reason);
  }
  return cell;
}

std::vector<int> read_ids(const Record& input, std::string_view name, int vocab_size) {
  std::vector<int> ids;
  for (const Record& item : input.items(name)) {
    const int64_t id = item.integer();
    if (id < 0 || id >= vocab_size) {
      item.refuse(fmt::format("{} is not one of the model's ids, 0 to {}", id, vocab_size - 1));
    }
    ids.push_back(static_cast<int>(id));
  }
  return ids;
}

int new_token_cap(const TraceRequest& request, const Record& input) {
  if (request.max_new_tokens) return *request.max_new_tokens;
  if (!input.has("max_new_tokens")) return kDefaultTraceTokens;
  const int64_t cap = input.integer("max_new_tokens");
  if (cap < 1 || cap > kMaxLength) {
    input.at("max_new_tokens").refuse(fmt::format("must be from 1 to {}", kMaxLength));
  }
  return static_cast<int>(cap);
}

// Ids need no tokenizer, so then one that is absent or unsupported costs only the output's text.
std::optional<PromptFormat> open_format(ModelSource& source, bool is_needed, const Notice& notice) {
  const std::filesystem::path folder = source.with_tokenizer();
  if (!is_needed && !Tokenizer::exists_in(folder)) return std::nullopt;
  try {
    return PromptFormat(Tokenizer(folder));
  } catch (const Error& error) {
    if (is_needed) throw;
    notice(fmt::format("The output is not decoded: {}", error.what()));
    return std::nullopt;
  }
}

// Ids may come from a chat, whose opening and closing some policies must tell from the text.
PromptFormat chat_form_of(const PromptFormat& format, ModelSource& source) {
  return {format.tokenizer(), source.with_tokenizer()};
}

SampleMetadata metadata_of(const Record& input, const PromptFormat& format,
                           MetadataRequest metadata_request, std::span<const int> context) {
  Sample sample;
  if (metadata_request.answers && input.has("answer"))
    sample.text.answers = input.one_or_more_texts("answer");
  FillerSource built_in;
  return MetadataBuilder(format, built_in, metadata_request, 0).metadata_of(0, sample, context);
}

// Returns a warning, if the prompt goes beyond the window and may.
std::optional<std::string> check_length(const Prompt& prompt, const ModelConfig& model,
                                        const std::string& model_name, bool beyond_window) {
  const int64_t tokens = prompt.script.turns()[0].start();
  if (tokens == 0) throw Error("{} is empty", prompt.name);
  const std::string subject = fmt::format("{}, with {} tokens and {} new ones,", prompt.name,
                                          tokens, prompt.script.max_new_tokens());
  return check_window(subject, prompt.script.longest(), model, model_name, beyond_window);
}

// What `run` would say of a cell that had only this sample.
std::vector<CellWarning> cell_warnings(const Compression& cell, const Outcome& outcome) {
  SampleRecord record{.cell = key_of(cell)};
  add_outcome(record, outcome);
  Tally tally;
  tally.add(record, {.metrics = {{}}});
  return tally.warnings(record.cell);
}

Json scores_to_json(Engine& engine, const Compression& cell, const Prompt& prompt, int budget) {
  const Turn turn = prompt.script.turns()[0];
  std::vector<int> tokens = turn.prompt();
  tokens.resize(turn.cut_at(cell.regime).value());
  const auto question = static_cast<int>(tokens.size() - prompt.script.context().size());
  Json scores = cut_scores(engine, *cell.policy, budget, tokens, prompt.metadata, question);
  for (Json& layer : scores) {
    for (Json& head : layer) {
      for (Json& score : head) {
        if (std::isinf(score.get<double>())) score = nullptr;
      }
    }
  }
  return scores;
}

Json trace_to_json(const Prompt& prompt, const Outcome& outcome,
                   const std::optional<PromptFormat>& format) {
  Json trace;
  trace["context_ids"] = prompt.script.context();
  trace["question_ids"] = prompt.script.questions()[0];
  trace["output_ids"] = outcome.output_ids;
  trace["output"] =
      format ? Json(decode_reply(format->tokenizer(), outcome.output_ids, prompt.stop_ids))
             : Json();
  trace["logprobs"] = outcome.logprobs;
  trace["budget_entries"] = outcome.budget_entries ? Json(*outcome.budget_entries) : Json();
  trace["evicted"] = outcome.evicted;
  trace["evicted_by_ties"] = outcome.evicted_by_ties;
  if (outcome.skipped) trace["skipped"] = *outcome.skipped;
  if (outcome.encoded) trace["encoded"] = *outcome.encoded;
  Json& cache = trace["cache"];
  cache["peak_bytes"] = outcome.peak_bytes;
  cache["mean_bytes"] = outcome.mean_bytes;
  cache["policy_bytes"] = outcome.policy_bytes;
  cache["read_bytes"] = outcome.read_bytes;
  trace["kept"] = outcome.kept;
  if (const auto& known = prompt.metadata.tokenizer; known && !known->calibration.empty())
    trace["calibration_ids"] = known->calibration;
  return trace;
}

}  // namespace

std::string trace_prompt(const TraceRequest& request, std::string_view input_text,
                         std::string_view input_name, const Notice& notice) {
  check_sampling(request.config.sampling);
  Compression cell = compression_of(request, notice);
  const Record input(parse_json(input_text, input_name), {std::string(input_name), 1});
  const bool has_ids = input.json().is_object() && input.has("context_ids");
  if (!has_ids && !(input.json().is_object() && input.has("context"))) {
    throw Error(
        "{} must be a JSON object with `context` and `question`, or with `context_ids` "
        "and `question_ids`",
        input_name);
  }
  if (cell.policy->is_press()) throw Error("a press runs only in `run` and `search`");
  const Execution execution =
      choose_engine(request.config.execution, {&request.config.model, 1}, notice);
  std::unique_ptr<Backend> backend = make_backend(execution, notice);
  require_cache_type(*backend, *cell.policy);
  if (const auto reason = cell.policy->why_not(*backend))
    throw Error("{} does not apply on this device: {}", request.policy, *reason);
  ModelSource source(request.config.model);
  const ModelConfig model = load_config(source, execution);
  if (const auto reason = cell.policy->why_not(model)) {
    throw Error("{} does not apply to this model: {}", request.policy, *reason);
  }

  Prompt prompt{
      .name = "the prompt in " + std::string(input_name), .stop_ids = model.stop_ids, .cells = {0}};
  prompt.sampling = request.config.sampling;
  prompt.sampling.seed = request.config.seed;
  if (prompt.sampling.is_on() && input.has("sample"))
    prompt.sample = static_cast<int>(input.integer("sample"));
  const int cap = new_token_cap(request, input);
  const std::optional<PromptFormat> format = open_format(source, !has_ids, notice);
  PromptIds ids;
  if (has_ids) {
    ids.context = read_ids(input, "context_ids", model.vocab_size);
    ids.question = read_ids(input, "question_ids", model.vocab_size);
  } else {
    ids = format->encode(
        {.context = input.text("context"),
         .question = input.text("question"),
         .answer_prefix = input.has("answer_prefix") ? input.text("answer_prefix") : ""});
  }
  prompt.script = Script::generation(ids.context, ids.question, cap);
  if (format) {
    add_all_new(prompt.stop_ids, format->stop_ids());
    const MetadataRequest metadata_request = cell.policy->metadata_request();
    prompt.metadata = metadata_of(
        input, has_ids && metadata_request.tokenizer ? chat_form_of(*format, source) : *format,
        metadata_request, ids.context);
  }
  if (cell.policy->metadata_request().answers && prompt.metadata.answers.empty()) {
    throw Error("{} has nothing to mark: give {} an `answer` that its context holds",
                request.policy, input_name);
  }
  if (request.ignore_stop) prompt.stop_ids.clear();
  std::vector<std::string> warnings;
  const auto warn = [&](const std::optional<std::string>& warning) {
    if (warning) notice("Warning: " + warnings.emplace_back(*warning));
  };
  warn(check_length(prompt, model, source.name(), request.config.beyond_window));

  const ModelWeights weights = open_weights(source, model, execution);
  notice_idle_precision(*backend, weights, notice);
  cell.policy = std::make_shared<Policy>(request.policy,
                                         defaults_of(request.config, weights_type(source, model)));
  const int tokens = prompt.script.longest();
  const MemoryPlan memory = plan_memory(execution, *backend, model, weight_bytes(weights), tokens);
  memory.require(estimate_sweep(model, {&cell, 1}, prompt).least_cache_bytes, prompt.name);
  Engine engine(model, weights, std::move(backend));
  Sweep sweep(engine, {cell}, {.cache_limit_bytes = memory.cache_limit_bytes(), .list_kept = true});
  const Outcome outcome = sweep.run_one(prompt).at(0);
  Json trace = trace_to_json(prompt, outcome, format);
  trace["cache"]["number_type"] = cell.policy->kv();
  warn(incomplete_cache_warning(source));
  for (const CellWarning& warning : cell_warnings(cell, outcome)) {
    if (warning.code != WarningCode::kHitCap || !request.ignore_stop) warn(warning.text);
  }
  trace["warnings"] = warnings;
  if (model.borrowed) trace["engine"] = engine_name(execution);
  if (request.list_scores) {
    trace["scores"] = scores_to_json(engine, cell, prompt, outcome.budget_entries.value());
  }
  return dump_json(trace);
}

}  // namespace kvstress
