// All that follows from the table of a run's settings.
#include "evaluator/settings/run_settings.h"
#include "common/json.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

RunConfig config_of(std::string_view json) { return config_from_json(parse_json(json, "c"), "c"); }

TEST_CASE("a report gives the precision of its records, if that was not the device's default") {
  const TempDir folder;
  const auto precision_in = [&](const std::string& environment) {
    folder.write("report.json",
                 R"({"config": {}, "cells": [], "environment": )" + environment + "}");
    return read_run_config(folder.path()).execution.precision;
  };
  CHECK_FALSE(precision_in(R"({"simd": "avx512"})").has_value());
  CHECK(precision_in(R"({"simd": "avx512, bf16 products by AMX"})") == Precision::kStored);
  CHECK(precision_in(R"({"simd": "NVIDIA H100, products in f32"})") == Precision::kF32);
  CHECK_FALSE(
      precision_in(R"({"simd": "NVIDIA H100, products in the weights' type"})").has_value());
  CHECK(precision_in(R"({"engine": "transformers 5.2.0, torch 2.9.1"})") == Precision::kStored);
  CHECK(precision_in(R"({"engine": "transformers 5.2.0, torch 2.9.1, f32"})") == Precision::kF32);
}

TEST_CASE("a report stores each setting that repeats the run, in a fixed order, and no other") {
  const std::string stored =
      R"({"model":"m","tasks":["piqa"],"lengths":[64],"policies":["h2o"],"budgets":["5x"],)"
      R"("regimes":["after-question"],"samples":3,"extensions":[{"tasks":["uuid"],"lengths":[9],)"
      R"("policies":["tova"],"budgets":["8t"],"regimes":["streaming"],"samples":null}],)"
      R"("endpoint":["full=http://localhost/v1"],"kv":"f16","policy_defaults":["h2o:sinks=1"],)"
      R"("seed":9223372036854775807,"filler":"c4","data_dir":"d","fewshot":2,"chat":"on",)"
      R"("thinking":true,"beyond_window":true,"shard":"1/2"})";
  CHECK(dump_json(config_to_json(config_of(stored))) == stored);
  CHECK(config_to_json(config_of(R"({"threads": 3, "device": "cpu", "out": "o", "retries": 1})")) ==
        config_to_json({}));
}

TEST_CASE("settings are typed once they are read") {
  const RunConfig config = config_of(R"({"chat": " Off", "precision": "F32", "device": "CUDA:2"})");
  CHECK(config.chat == ChatMode::kOff);
  CHECK(config.execution.precision == Precision::kF32);
  CHECK(config.execution.device.kind == Device::kCuda);
  CHECK(config.execution.device.index == 2);
  CHECK(config.given == std::vector<std::string>{"chat", "precision", "device"});
  for (const std::string device : {"auto", "cpu", "cuda", "cuda:0"}) {
    CHECK(config_of(dump_json({{"device", device}})).execution.device.text() == device);
  }
  for (const char* device : {"tpu", "cuda:", "cuda:-1", "cuda:4294967296", "cpu:0"}) {
    CHECK(contains(error_of([&] {
                     config_of(dump_json({{"device", device}}));
                   }),
                   R"(c: "device" must be one of auto, cpu, cuda, cuda:N)"));
  }
  CHECK(contains(error_of([] { config_of(R"({"chat": "yes"})"); }), "one of auto, on, off"));
}

TEST_CASE("a switch takes each of its words") {
  for (const char* word : {"", "true", "ON", "yes", "1"}) CHECK(SettingValue{"x", {word}}.is_on());
  for (const char* word : {"false", "Off", "no", "0"}) CHECK(!SettingValue{"x", {word}}.is_on());
  CHECK(contains(error_of([] { SettingValue{"x", {"2"}}.is_on(); }), "x must be one of true"));
}

TEST_CASE("the settings that change records are compared, and the others are not") {
  const RunConfig plain = config_of(R"({"kv": "f32"})");
  const RunConfig other =
      config_of(R"({"kv": "f16", "seed": 1, "chat": "on", "thinking": true, "fewshot": 0})");
  CHECK(changed_values(plain, other) ==
        std::vector<std::string>{"seed: 1, not 0", "chat: on, not auto", "thinking: on, not off",
                                 "fewshot: 0, not each task's default", "kv: f16, not f32"});
  // The type of the weights is not known yet, and the rest extend a run.
  CHECK(changed_values(plain, config_of(R"({"samples": 5, "lengths": 9, "threads": 2})")).empty());
}

TEST_CASE("a setting stands above the tables if it has a value that is not off") {
  using Shown = std::vector<ShownSetting>;
  CHECK(shown_settings({}) == Shown{{"seed", "0"}, {"chat", "auto"}, {"filler", "built-in"}});
  CHECK(shown_settings({.kv = "f16", .filler = "", .chat = ChatMode::kOff, .thinking = true}) ==
        Shown{{"seed", "0"}, {"chat", "off"}, {"thinking", "on"}, {"kv", "f16"}});
}

}  // namespace
}  // namespace kvstress::test
