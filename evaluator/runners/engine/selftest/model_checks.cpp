// A small random Llama: a prompt and then single tokens, uncompressed and streaming.
#include <fmt/core.h>

#include <utility>

#include "engine/forward/engine.h"
#include "evaluator/runners/engine/selftest/checks.h"

namespace kvstress {
namespace {

constexpr int kPromptTokens = 21;
constexpr int kSteps = 3;

std::vector<float> logprobs(Backend& backend, Rng& rng, NumberType type) {
  const ModelConfig config{.model_type = "llama",
                           .vocab_size = 101,
                           .hidden_size = 48,
                           .embedding_size = 48,
                           .query_heads = 4,
                           .kv_heads = 2,
                           .head_dim = 16,
                           .mlp_size = 72,
                           .max_positions = 64,
                           .norm_epsilon = 1e-5F,
                           .gated_mlp = true,
                           .rotary = RotaryConfig{{1, 0.3F, 0.1F, 0.03F}},
                           .layers = std::vector<LayerConfig>(2, {.score_scale = 0.125F})};
  Engine engine(config, random_model_weights(config, type, 0), backend);
  // Its scores are positions, so rounding cannot change what it keeps.
  const Policy policy("streamingllm");
  Sequence whole = engine.start();
  Sequence bounded = engine.start(policy.cache_spec());
  bounded.stream(policy, policy.layer_evictions(kPromptTokens - 2, kPromptTokens, 2));

  std::vector<int> ids(kPromptTokens + kSteps + 1);
  for (int& id : ids) id = rng.between(0, config.vocab_size - 1);
  std::vector<float> all;
  for (int first = 0, count = kPromptTokens; first + 1 < std::ssize(ids);
       first += std::exchange(count, 1)) {
    const std::span<const int> text = std::span(ids).subspan(first, count + 1);
    const Feed feeds[] = {{&whole, text.first(count), 1, text.last(1)},
                          {&bounded, text.first(count), 1, text.last(1)}};
    for (const std::vector<Prediction>& last : engine.feed(feeds))
      append_values(all, {last[0].logprob, last[0].target_logprob});
  }
  return all;
}

}  // namespace

std::vector<KernelCheck> model_checks(const SelftestOptions& options) {
  std::vector<KernelCheck> checks;
  for (const NumberType type : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    const bool is_rounded = options.rounds_products && type != NumberType::kF32;
    checks.push_back({fmt::format("a small model in {}", name_of(type)),
                      !is_rounded                ? kF32Tolerance
                      : type == NumberType::kF16 ? 1e-2
                                                 : 6e-2,
                      [=](Backend& backend, Rng& rng) { return logprobs(backend, rng, type); }});
  }
  return checks;
}

}  // namespace kvstress
