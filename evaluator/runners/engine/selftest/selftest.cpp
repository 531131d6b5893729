// The checks of products, norms, activations, rotation and logits, on sizes that suit no tile, and
// of a small random Llama: a prompt and then single tokens, uncompressed and streaming.
#include "evaluator/runners/engine/selftest/selftest.h"

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <utility>

#include "common/error.h"
#include "engine/forward/engine.h"
#include "evaluator/runners/engine/selftest/rolling_checks.h"
#include "kernels/formats/floats.h"

namespace kvstress {
namespace {

MatrixSource exact_matrix(int rows, int columns, NumberType type, const Rng& rng) {
  const FloatType format = float_type_of(type);
  return {rows, columns, type, [=](int first, int count, std::byte* out) {
            for (int index = first * columns; index < (first + count) * columns;
                 ++index, out += bytes_of(type)) {
              const uint32_t bits =
                  narrow_float(format, static_cast<float>(rng.derive(index).between(-16, 16)) / 16);
              std::memcpy(out, &bits, bytes_of(type));
            }
          }};
}

std::vector<float> products(Backend& backend, Rng& rng, NumberType type, int rows, int inputs,
                            int outputs) {
  Linear weights{backend.pack(exact_matrix(outputs, inputs, type, rng))};
  const Buffer x = exact_rows(backend, rows, inputs, rng);
  const Buffer out = backend.allocate(rows, outputs);
  std::vector<int> ids(rows);
  for (int& id : ids) id = rng.between(0, outputs - 1);
  backend.embed(*weights.matrix, ids, x, Store::kAdd);
  backend.linear_part(x.columns(0, inputs / 2), *weights.matrix, inputs / 3, out);
  backend.linear(x, weights, out, Store::kAdd);
  weights.bias = exact_rows(backend, 1, outputs, rng);
  backend.linear(x, weights, out, Store::kAdd);
  std::vector<float> all = backend.download(out);
  backend.embed(*weights.matrix, ids, x, Store::kOverwrite);
  backend.gather(x, std::vector{rows - 1}, x);
  backend.linear(x, weights, out, Store::kOverwrite);
  append_values(all, backend.download(out));
  return all;
}

std::vector<float> norms(Backend& backend, Rng& rng) {
  std::vector<float> all;
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    for (const int size : {6, 301}) {
      Norm norm{kind, 0.01F, exact_rows(backend, 1, size, rng)};
      if (kind == NormKind::kLayer) norm.bias = exact_rows(backend, 1, size, rng);
      const Buffer x = exact_rows(backend, 3, 2 * size, rng);
      backend.normalize(x, norm, x);
      append_values(all, backend.download(x));
    }
  }
  return all;
}

std::vector<float> activations(Backend& backend, Rng& rng) {
  std::vector<float> all;
  for (const Activation activation :
       {Activation::kSilu, Activation::kRelu, Activation::kGeluErf, Activation::kGeluTanh}) {
    const Buffer x = exact_rows(backend, 2, 262, rng);
    backend.activate(x, activation, /*gated=*/true);
    backend.activate(x, activation, /*gated=*/false);
    append_values(all, backend.download(x));
  }
  return all;
}

std::vector<float> rotation(Backend& backend, Rng& rng) {
  RotaryTable table({1, 0.3F, 0.02F});
  table.reserve(700);
  const Buffer heads = exact_rows(backend, 3, 47 * 9, rng);
  backend.rotate(heads, 9, table, std::vector{0, 1, 699}, 1.25F);
  return backend.download(heads);
}

// So few distinct values make ties for the top token certain.
std::vector<float> predictions(Backend& backend, Rng& rng) {
  std::vector<float> all;
  for (const int vocabulary : {5, 1031}) {
    const Buffer logits = exact_rows(backend, 2, vocabulary, rng);
    const Buffer reference = exact_rows(backend, 2, vocabulary, rng);
    const std::vector<int> targets = {1, vocabulary - 1};
    const std::vector<int> barred = {backend.predict(logits, targets, {}, {})[0].token};
    for (const Prediction& one : backend.predict(logits, targets, barred, reference)) {
      append_values(all, {static_cast<float>(one.token), one.logprob, one.target_logprob,
                          one.divergence, one.finite ? 1.0F : 0.0F});
    }
    backend.upload(std::vector{std::numeric_limits<float>::quiet_NaN()},
                   logits.first(1).columns(3, 1));
    all.push_back(backend.predict(logits, targets, {}, {})[0].finite ? 1 : 0);
  }
  return all;
}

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

std::vector<KernelCheck> row_checks(const SelftestOptions& options) {
  std::vector<KernelCheck> checks = {
      {"norms", kF32Tolerance, norms},
      {"activations", 1e-5, activations},
      {"rotation", 1e-5, rotation},
      {"top token and log-probabilities", kF32Tolerance, predictions}};
  std::vector<std::array<int, 3>> shapes = {{7, 131, 76}};
  if (!options.quick) shapes.insert(shapes.end(), {{1, 3, 1}, {1, 256, 192}, {67, 64, 129}});
  for (const NumberType type : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    for (const std::array<int, 3>& shape : shapes) {
      checks.push_back(
          {fmt::format("{} products, {} x {} x {}", name_of(type), shape[0], shape[1], shape[2]),
           kF32Tolerance, [=](Backend& backend, Rng& rng) {
             return products(backend, rng, type, shape[0], shape[1], shape[2]);
           }});
    }
  }
  return checks;
}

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

}  // namespace

Buffer exact_rows(Backend& backend, int rows, int width, Rng& rng) {
  std::vector<float> values(static_cast<size_t>(rows) * width);
  for (float& value : values) value = static_cast<float>(rng.between(-32, 32)) / 16;
  Buffer buffer = backend.allocate(rows, width);
  backend.upload(values, buffer);
  return buffer;
}

void append_values(std::vector<float>& all, const std::vector<float>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

std::vector<SelftestResult> run_selftest(Backend& backend, const SelftestOptions& options) {
  const std::unique_ptr<Backend> reference = make_reference_backend();
  std::vector<SelftestResult> results;
  for (const auto& checks :
       {row_checks(options), algebra_checks(options), cache_checks(backend, options),
        rolling_checks(backend, options), model_checks(options)}) {
    for (const KernelCheck& check : checks) {
      Rng for_reference = Rng(0).derive(check.name);
      Rng for_tested = for_reference;
      const std::vector<float> expected = check.compute(*reference, for_reference);
      results.push_back({check.name, largest_error(check.compute(backend, for_tested), expected),
                         check.tolerance});
    }
  }
  return results;
}

void require_sound(Backend& backend, bool rounds_products, bool caps_and_sinks) {
  for (const SelftestResult& result :
       run_selftest(backend, {rounds_products, /*quick=*/true, caps_and_sinks})) {
    if (result.passed()) continue;
    throw Error(
        "{} ({}) fails its self-test, so its numbers cannot be trusted: in \"{}\" it is {:.2g} "
        "from the reference, and {:.2g} is allowed. Use --device cpu --precision f32, and report "
        "the output of "
        "`kvstress selftest`",
        backend.device(), backend.simd(), result.name, result.error, result.tolerance);
  }
}

}  // namespace kvstress
