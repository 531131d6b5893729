#include "engine/model/config.h"

#include <bit>

#include "common/files.h"
#include "common/json.h"
#include "engine/model/weights.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

using test::contains;
using test::error_of;
using test::fixture;
using test::TempDir;

// A fixture's config with some keys set, and those in `removed` left out.
ModelConfig load_changed(const std::string& model, std::string_view changes,
                         const std::vector<std::string>& removed = {}) {
  Json settings = read_json_file(fixture("models") / model / "config.json");
  settings.update(parse_json(changes, "changes"));
  for (const std::string& key : removed) settings.erase(key);
  const TempDir folder;
  folder.write("config.json", dump_json(settings));
  return load_model_config(folder.path());
}

std::optional<int> positions_of(std::string_view config) {
  const TempDir folder;
  folder.write("config.json", config);
  return load_max_positions(folder.path());
}

TEST_CASE("rotary frequencies have the bits of those in transformers") {
  // PyTorch's pow is not always correctly rounded: it misses by one bit once in this file.
  int inexact = 0;
  for (const Json& golden : read_json_file(fixture("models/frequencies.json"))) {
    INFO(golden["config"].dump());
    const TempDir folder;
    const RotaryConfig rotary =
        load_model_config(folder.write("other-name.json", golden["config"].dump())).rotary.value();
    const auto expected = golden["frequency_bits"].get<std::vector<int32_t>>();
    REQUIRE(rotary.frequencies.size() == expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      INFO("pair ", i);
      const int distance = std::abs(std::bit_cast<int32_t>(rotary.frequencies[i]) - expected[i]);
      CHECK(distance <= 1);
      inexact += distance;
    }
    CHECK(rotary.attention_factor == golden["attention_factor"].get<float>());
  }
  CHECK(inexact <= 1);
}

TEST_CASE("a config that is wrong or not implemented is refused by name") {
  struct Refusal {
    const char* model;
    const char* changes;
    const char* message;
  };
  const std::vector<Refusal> refusals = {
      {"llama", R"({"model_type": "gemma2"})", "model_type 'gemma2' is not supported"},
      {"llama", R"({"model_type": "mamba"})", "gpt_neox, llama, mistral"},
      {"llama", R"({"model_type": null})", "model_type is missing"},
      {"llama", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {"llama", R"({"auto_map": {}, "architectures": ["Own"]})", "names Own"},
      {"llama", R"({"hidden_act": "relu2"})", "hidden_act 'relu2' is not implemented"},
      {"llama", R"({"is_causal": false})", "is_causal = false is not implemented"},
      {"llama", R"({"rope_interleaved": true})", "rope_interleaved = true"},
      {"llama", R"({"sliding_window": 8})", "sliding_window is not implemented"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is not implemented"},
      {"llama", R"({"head_dim": 7})", "head_dim leaves 7 components"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads (3) must divide"},
      {"llama", R"({"num_hidden_layers": 1e9})", "num_hidden_layers must be a whole number"},
      {"llama", R"({"hidden_size": 32.5})", "hidden_size must be a whole number"},
      {"llama", R"({"vocab_size": 0})", "vocab_size must be a whole number from 1"},
      {"llama", R"({"rms_norm_eps": -1})", "rms_norm_eps must be above 0"},
      {"llama", R"({"mlp_bias": "perhaps"})", "mlp_bias must be true or false"},
      {"llama", R"({"eos_token_id": [2, "x"]})", "eos_token_id must be a whole number"},
      {"llama", R"({"rope_scaling": {"type": "linear", "factor": 2}})", "hides the rope_theta"},
      {"llama", R"({"rope_parameters": {"full_attention": {}}})", "rope_parameters.full_attention"},
      {"llama2", R"({"rope_scaling": {"type": "dynamic"}})", "rope_scaling.type 'dynamic' is not"},
      {"llama2", R"({"rope_scaling": {"rope_type": "longrope"}})", "linear, llama3, yarn"},
      {"llama2", R"({"rope_scaling": {"type": "linear"}})", "rope_scaling.factor is missing"},
      {"llama2", R"({"rope_scaling": {"factor": 4}})", "rope_scaling.factor is not implemented"},
      {"llama2", R"({"rope_scaling": {"type": "yarn", "beta": 1}})", "rope_scaling.beta is not"},
      {"llama2", R"({"rope_scaling": "yarn"})", "rope_scaling must be an object"},
      {"llama2", R"({"rope_theta": 0})", "rope_theta must be above 1"},
      {"llama2", R"({"rope_theta": null})", "rope_theta is null"},
      {"qwen2", R"({"dual_chunk_attention_config": {}})", "dual_chunk_attention_config"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "has 1 entries for 2 layers"},
      {"qwen3", R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention"},
      {"qwen3-window", R"({"use_sliding_window": false})", "no sliding window is in use"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"gpt2", R"({"n_head": 4})", "n_head (4) must divide n_embd (21)"},
      {"neox", R"({"rotary_pct": 0.2})", "rotary_pct leaves 3 components"},
      {"falcon-7b", R"({"alibi": true})", "alibi = true is not implemented"},
      {"falcon-7b", R"({"num_ln_in_parallel_attn": 2})", "num_ln_in_parallel_attn"},
      {"falcon-40b", R"({"parallel_attn": false})", "parallel_attn"},
  };
  for (const Refusal& refusal : refusals) {
    const std::string message = error_of([&] { load_changed(refusal.model, refusal.changes); });
    INFO(message);
    CHECK(contains(message, "config.json: "));
    CHECK(contains(message, refusal.message));
  }
}

TEST_CASE("a folder without a usable config says what it holds") {
  const TempDir folder;
  const auto message = [&] { return error_of([&] { load_model_config(folder.path()); }); };
  CHECK(contains(message(), "has no config.json"));
  folder.write("adapter_config.json", "{}");
  CHECK(contains(message(), "adapter"));
  folder.write("config.json", "[]");
  CHECK(contains(message(), "expected a JSON object"));
  folder.write("config.json", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
  CHECK(contains(message(), "Git LFS pointer"));
}

TEST_CASE("a missing key and a null differ where they do in transformers") {
  CHECK(load_changed("mistral", "{}", {"sliding_window"}).layers[1].window == 4096);
  CHECK_FALSE(load_changed("mistral", R"({"sliding_window": null})").layers[1].window);
  CHECK(load_changed("mistral", R"({"num_key_value_heads": null})").kv_heads == 6);
  CHECK(load_changed("qwen3", "{}", {"head_dim"}).head_dim == 128);
  CHECK(load_changed("falcon-7b", "{}", {"max_position_embeddings"}).max_positions == 2048);
}

TEST_CASE("numbers and flags may be typed as strings") {
  const ModelConfig config = load_changed(
      "llama2", R"({"model_type": "Llama", "hidden_size": "48", "intermediate_size": 64.0,
                    "rms_norm_eps": "1e-5", "tie_word_embeddings": "True"})");
  CHECK(config.model_type == "llama");
  CHECK(config.hidden_size == 48);
  CHECK(config.mlp_size == 64);
  CHECK(config.norm_epsilon == 1e-5F);
  CHECK(config.has.tied_head);
}

TEST_CASE("stop ids come from generation_config.json first, and lie in the vocabulary") {
  const TempDir folder;
  folder.write("config.json", read_file(fixture("models/llama/config.json")));
  CHECK(load_model_config(folder.path()).stop_ids == std::vector{2});
  folder.write("generation_config.json", R"({"temperature": 0.7})");
  CHECK(load_model_config(folder.path()).stop_ids == std::vector{2});
  folder.write("generation_config.json", R"({"eos_token_id": [7, 50256, 5]})");
  CHECK(load_model_config(folder.path()).stop_ids == std::vector{7, 5});
}

TEST_CASE("positions are found whatever the architecture") {
  CHECK(positions_of(R"({"model_type": "gemma2", "max_position_embeddings": 8192})") == 8192);
  CHECK(positions_of(R"({"model_type": "mpt", "max_seq_len": 2048})") == 2048);
  CHECK(positions_of(R"({"text_config": {"max_position_embeddings": 99}})") == 99);
  CHECK(positions_of(R"({"model_type": "falcon"})") == 2048);
  CHECK_FALSE(positions_of(R"({"model_type": "mamba"})"));
  CHECK_FALSE(load_max_positions(TempDir().path()));
}

TEST_CASE("YaRN multiplies positions only if they are still the original ones") {
  CHECK(load_changed("qwen2-yarn", R"({"max_position_embeddings": 64})").max_positions == 256);
  CHECK(load_changed("qwen2-yarn", R"({"max_position_embeddings": 200})").max_positions == 200);
  CHECK(positions_of(R"({"max_position_embeddings": 64,
                         "rope_scaling": {"type": "yarn", "factor": 4}})") == 256);
}

TEST_CASE("real configs give the published sizes") {
  struct Published {
    const char* name;
    int kv_heads;
    int head_dim;
    double parameters;
  };
  const std::vector<Published> models = {
      {"SmolLM2-135M-Instruct", 3, 64, 134.5e6},
      {"TinyLlama-1.1B-Chat-v1.0", 4, 64, 1.100e9},
      {"Llama-2-7b-hf", 32, 128, 6.738e9},
      {"Llama-3.2-1B-Instruct", 8, 64, 1.236e9},
      {"Mistral-7B-Instruct-v0.2", 8, 128, 7.242e9},
      {"Qwen2.5-0.5B-Instruct", 2, 64, 494.0e6},
      {"Qwen3-0.6B", 8, 128, 596.0e6},
      {"gpt2", 12, 64, 124.4e6},
      {"opt-125m", 12, 64, 125.2e6},
      {"falcon-40b", 8, 64, 41.30e9},
  };
  const auto files = test::real_data("model-files");
  if (!files) return;
  for (const Published& model : models) {
    INFO(std::string(model.name));
    const ModelConfig config = load_model_config(*files / model.name);
    CHECK(config.kv_heads == model.kv_heads);
    CHECK(config.head_dim == model.head_dim);
    CHECK(load_max_positions(*files / model.name) == config.max_positions);
    CHECK(estimate_weight_bytes(config) / bytes_of(config.stated_type) ==
          doctest::Approx(model.parameters).epsilon(0.002));
  }
}

TEST_CASE("dimensions are limited, so that sizes in bytes do not overflow") {
  const auto error = [](const char* changes) {
    return error_of([&] { load_changed("llama", changes); });
  };
  CHECK(contains(error(R"({"hidden_size": 131073})"), "hidden size is 131073, above the limit"));
  CHECK(contains(error(R"({"intermediate_size": 524289})"), "limit of 524288"));
  CHECK(contains(error(R"({"num_attention_heads": 4096, "head_dim": 4096})"), "all heads"));
  CHECK(contains(error(R"({"rope_parameters": {"rope_type": "linear", "factor": 1e-45}})"),
                 "not finite"));
  const ModelConfig largest = load_changed("llama", R"({"hidden_size": 131072, "head_dim": 4096,
      "num_attention_heads": 32, "num_key_value_heads": 32, "intermediate_size": 524288,
      "num_hidden_layers": 4096, "vocab_size": 1})");
  const int64_t width = 131072;
  const int64_t layer = 2 * (4 * width * width + 3 * width * 524288) + 4 * 2 * width;
  CHECK(estimate_weight_bytes(largest) == 4096 * layer + 2 * 2 * width + 4 * width);
}

}  // namespace
}  // namespace kvstress
