#include <fmt/core.h>

#include "common/json.h"
#include "evaluator/cli/batch_flag.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/memory/sizing.h"

namespace kvstress {
namespace {

std::vector<Flag> memory_flags() {
  return {
      batch_flag(),
      {"kv", "TYPE,..",
       "The cache's number types, as a policy's kv= takes them: f16, int4:kv-group=32 (default: "
       "that of the weights, as in `run`)",
       Repeat::kMany},
      {"fit", "SIZE",
       "The memory that the largest batch must fit, with the weights (default: 80G)"},
  };
}

SizingRequest read_memory_request(const Arguments& arguments) {
  SizingRequest request;
  const auto apply = [&](std::string_view name, const TypedSetting& typed) {
    if (name == "batch") request.batches = read_batches(typed);
    if (name == "kv") request.kv = typed.texts();
    if (name == "fit") request.fit_bytes = typed.bytes();
  };
  request.config = read_run_flags(arguments, {names_of(memory_flags()), apply});
  // One plain type is the run's, in which KIVI and kv-from=answer read the prompt.
  if (request.kv.size() == 1 && holds(run_kv_names(), request.kv[0]))
    request.config.kv = request.kv[0];
  if (request.kv == std::vector<std::string>{"auto"}) request.kv.clear();
  return request;
}

int memory(const Arguments& arguments) {
  const FindingOutput output(arguments);
  const SizingRequest request = read_memory_request(arguments);
  const Json document = sizing_to_json(size_memory(request));
  output.show(document, name_by_content(document), request.config.execution.out);
  return kExitDone;
}

}  // namespace

Command memory_command() {
  std::vector<Flag> flags = run_flags({"model", "lengths", "policies", "budgets", "regimes"}) +
                            memory_flags() + run_flags({"config"}) +
                            std::vector{finding_out_flag()} + finding_flags();
  reword(
      flags, "model",
      fmt::format("A config.json, its folder, or a Hugging Face id (default: {})", kDefaultModel));
  reword(flags, "lengths", "Tokens of a sequence, prompt and reply together (default: 2048)");
  reword(flags, "policies", "Policies whose own state is to be counted (default: none)");
  reword(flags, "budgets", "Such as 20%, 5x or 256t (default: none, or 50%,20% with --policies)");
  return {
      .name = "memory",
      .summary = "Work out the bytes of the weights and the cache from a model's config",
      .details =
          "Also gives the largest batch that fits a memory, and the same model's figures with "
          "multi-head, grouped and multi-query attention. It needs no weights or tokenizer. "
          "--json gives exact bytes.",
      .flags = flags,
      .examples =
          {{"The Scissorhands paper's cache of OPT-175B, on eight 80 GiB GPUs",
            "kvstress memory --model examples/memory/opt-175b --batch 128 --kv f16 --fit "
            "640G"},
           {"What is left of a 5x saving once the policy's state is counted?",
            "kvstress memory --lengths 2048,8192 --policies scissorhands,h2o --budgets 5x"}},
      .handler = memory,
  };
}

}  // namespace kvstress
