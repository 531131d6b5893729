// A model's config.json and generation_config.json.
#include <cmath>

#include "common/files.h"
#include "engine/model/weights.h"
#include "tests/fuzz/harness.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

void check(const ModelConfig& config) {
  expect(!config.layers.empty() && config.head_dim > 0 && config.max_positions > 0 &&
             config.mlp_size > 0 && config.norm_epsilon > 0,
         "sizes are above zero");
  expect(config.query_heads % config.kv_heads == 0, "KV heads divide the query heads");
  for (const int id : config.stop_ids) {
    expect(id >= 0 && id < config.vocab_size, "a stop id is in the vocabulary");
  }
  expect(estimate_weight_bytes(config) > 0, "the weights' size fits 64 bits");
  if (!config.rotary) return;
  expect(2 * std::ssize(config.rotary->frequencies) <= config.head_dim, "rotation stays in a head");
  expect(std::isfinite(config.rotary->attention_factor), "the attention factor is finite");
  for (const float frequency : config.rotary->frequencies) {
    expect(std::isfinite(frequency), "frequencies are finite");
  }
}

bool run(const Files& files) {
  const std::filesystem::path folder = write_folder(files);
  accepts([&] { expect(load_max_positions(folder).value_or(1) > 0, "positions are above zero"); });
  return accepts([&] { check(load_model_config(folder)); });
}

std::vector<Files> seeds() {
  std::vector<Files> all;
  for (const auto& model : std::filesystem::directory_iterator(test::fixture("models"))) {
    if (!model.is_directory()) continue;
    all.push_back({{"config.json", read_file(model.path() / "config.json")}});
  }
  std::sort(all.begin(), all.end());
  all.front()["generation_config.json"] = R"({"eos_token_id": [1, 2]})";
  all.push_back(all.front());
  all.back()["generation_config.json"] = R"({"limits": [NaN, -Infinity, Infinity], "a": "NaN"})";
  return all;
}

}  // namespace

extern const Harness model_config_harness = {run, seeds};

}  // namespace kvstress::fuzz
