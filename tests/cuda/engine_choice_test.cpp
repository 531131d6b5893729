// `--engine auto` on a machine whose GPU both engines could use.
#include "engine/forward/engine.h"
#include "evaluator/plan/engines.h"
#include "records/run_files.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

struct InstalledTransformers final : Transformers {
  std::optional<Device::Kind> gpu = Device::kCuda;

  std::string versions() const override { return "transformers 5, torch 2"; }
  std::optional<Device::Kind> best_gpu() const override { return gpu; }
  // The choice loads nothing.
  std::unique_ptr<Backend> make_backend(const Execution& /*execution*/) const override {
    throw std::logic_error("make_backend");
  }
  ModelConfig describe(const std::filesystem::path& /*folder*/,
                       const Execution& /*execution*/) const override {
    throw std::logic_error("describe");
  }
  std::unique_ptr<Model> load(const std::filesystem::path& /*folder*/,
                              const Execution& /*execution*/, Backend& /*backend*/) const override {
    throw std::logic_error("load");
  }
  std::filesystem::path unpack_gguf(const std::filesystem::path& /*file*/) const override {
    throw std::logic_error("unpack_gguf");
  }
};

TEST_CASE("auto prefers transformers on a GPU where it is installed, but a run keeps its engine") {
  std::string said;
  const auto chosen = [&](const Execution& execution) {
    const std::vector<std::string> models = {fixture("models/llama").string()};
    return choose_engine(execution, models, [&](std::string_view text) { said = text; });
  };
  const auto is_native = [&](const Execution& execution) {
    return chosen(execution).engine == EngineKind::kNative;
  };
  CHECK(is_native({}));

  static InstalledTransformers transformers;
  set_transformers(transformers);
  CHECK(chosen({}).engine == EngineKind::kTransformers);
  CHECK(chosen({}).device.kind == Device::kCuda);
  CHECK(contains(said, "--engine native"));
  CHECK_FALSE(is_native({.device = {Device::kCuda, 0}}));
  CHECK(is_native({.engine = EngineKind::kNative}));
  CHECK(is_native({.device = {Device::kCpu}}));
  CHECK(is_native({.simd = "avx2"}));

  const TempDir run;
  const auto store = [&](const std::string& engine, std::string_view records) {
    const Manifest manifest{.origins = {{.build = "1", .device = "cuda", .engine = engine}}};
    run.write(kReportFile, report_to_json(to_report(manifest)));
    run.write(kSamplesFile, records);
  };
  store("", "");
  CHECK_FALSE(is_native({.out = run.path()}));
  store("", "{}\n");
  CHECK(is_native({.out = run.path()}));

  transformers.gpu.reset();  // A PyTorch that was built for the CPU.
  CHECK(is_native({}));
  CHECK(is_native({.device = {Device::kCuda}}));
  store(transformers.versions(), "{}\n");
  CHECK_FALSE(is_native({.out = run.path()}));
  CHECK(is_native({.engine = EngineKind::kNative, .out = run.path()}));
}

}  // namespace
}  // namespace kvstress::test
