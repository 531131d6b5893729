#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/memory/sizing.h"

namespace kvstress {
namespace {

constexpr int kLargestBatch = 1 << 20;

int memory(const Arguments& arguments) {
  const FindingOutput output(arguments);
  SizingRequest request{.config = read_run_flags(arguments)};
  if (arguments.has("batch")) request.batches = arguments.integers("batch", 1, kLargestBatch);
  if (arguments.has("kv")) request.kv = arguments.list("kv");
  if (request.batches.empty()) throw Error("--batch is empty");
  if (request.kv.empty()) throw Error("--kv is empty");
  request.fit_bytes = arguments.bytes("fit").value_or(request.fit_bytes);
  const Sizing sizing = size_memory(request);
  const Json document = sizing_to_json(sizing);
  // Other figures of the same model get a file of their own.
  const std::string name = "memory-" + sha256(dump_json(document)).substr(0, 8);
  output.show(document, name, arguments.text("out"));
  return kExitDone;
}

}  // namespace

Command memory_command() {
  const std::vector<Flag> own = {
      {"batch", "N,..", "Sequences that decode together (default: 1)", Repeat::kMany},
      {"kv", "TYPE,..",
       "The cache's number types, as a policy's kv= takes them: f16, int4:kv-group=32 (default: "
       "f32, as in `run`)",
       Repeat::kMany},
      {"fit", "SIZE",
       "The memory that the largest batch must fit, with the weights (default: 80G)"},
      {"out", "DIR", "Also store the figures and their plot there, such as in a run's folder"},
  };
  std::vector<Flag> flags = run_flags({"model", "lengths", "policies", "budgets", "regimes"}) +
                            own + run_flags({"config"}) + finding_flags();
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
