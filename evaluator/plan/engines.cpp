#include "evaluator/plan/engines.h"

#include "common/error.h"
#include "common/files.h"
#include "common/options.h"
#include "engine/forward/engine.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHowToInstall =
    "`pip install \".[transformers]\"` in the source folder installs kvstress[transformers], whose "
    "`kvstress` takes the same arguments";

const Transformers* installed_transformers = nullptr;

// Why our own engine cannot load the model, if so. A missing config is no engine's fault.
std::optional<std::string> why_not_own(const fs::path& config) {
  if (has_file(config / kGgufName)) return "the model is a GGUF file";
  if (!is_file(config) && !has_file(config / "config.json")) return std::nullopt;
  try {
    load_model_config(config);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::optional<std::string> why_not_own(const Execution& execution) {
  const Device& device = execution.device;
  if (device.kind == Device::kMps) return "only PyTorch reaches --device mps";
  if (device.kind == Device::kCpu || !execution.simd.empty()) return std::nullopt;
  if (device.kind == Device::kAuto && !installed_transformers->best_gpu()) return std::nullopt;
  try {
    make_cuda_backend({.device = device.index.value_or(0)});
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

// Where either would do. The CUDA back end has passed scripts/gpu-check on no GPU yet, and
// PyTorch's kernels are proven.
std::optional<std::string> why_prefer_transformers(const Execution& execution) {
  if (execution.out && has_records(*execution.out)) {
    if (read_manifest(*execution.out).value().origins.back().engine.empty()) return std::nullopt;
    return fmt::format("the run in {} did", execution.out->string());
  }
  const Device::Kind device = execution.device.kind;
  const bool takes_gpu =
      device == Device::kCuda || (device == Device::kAuto && execution.simd.empty());
  if (!takes_gpu || installed_transformers->best_gpu() != Device::kCuda) return std::nullopt;
  return "our own CUDA kernels have not been checked on a GPU; --engine native takes them";
}

ModelConfig load_own_config(const fs::path& config) {
  try {
    return load_model_config(config);
  } catch (const Error& error) {
    if (!why_not_own(config)) throw;
    throw Error("{}\nIf transformers can load this model, {}", error.what(),
                installed_transformers != nullptr
                    ? "--engine transformers runs it"
                    : fmt::format("kvstress can run it: {}", kHowToInstall));
  }
}

}  // namespace

void set_transformers(const Transformers& transformers) { installed_transformers = &transformers; }

const Transformers& require_transformers(std::string_view subject) {
  if (installed_transformers != nullptr) return *installed_transformers;
  throw Error("{} needs PyTorch and transformers: {}", subject, kHowToInstall);
}

bool has_press(const RunConfig& config) {
  return std::ranges::any_of(config.grids, [](const Grid& grid) {
    return std::ranges::any_of(grid.policies, [](const std::string& spec) {
      return Options("policy", spec).name() == kPressPolicy;
    });
  });
}

Execution choose_engine(Execution execution, std::span<const std::string> models,
                        const Notice& notice, bool runs_press) {
  if (execution.engine == EngineKind::kNative && runs_press)
    throw Error("a press cannot run with --engine native");
  if (execution.engine == EngineKind::kAuto) {
    std::optional<std::string> reason;
    if (installed_transformers != nullptr) {
      reason =
          runs_press ? "a policy is one of kvpress's presses" : why_prefer_transformers(execution);
      if (!reason) reason = why_not_own(execution);
      for (const std::string& model : models) {
        if (!reason) reason = why_not_own(ModelSource(model).with_config());
      }
    }
    if (reason) notice("Using transformers, as " + *reason);
    execution.engine = reason ? EngineKind::kTransformers : EngineKind::kNative;
  }
  if (execution.engine == EngineKind::kNative) return execution;
  const Transformers& transformers = require_transformers("--engine transformers");
  if (Device::Kind& device = execution.device.kind; device == Device::kAuto)
    device = execution.simd.empty() ? transformers.best_gpu().value_or(Device::kCpu) : Device::kCpu;
  return execution;
}

Execution choose_engine(const RunConfig& config, const Notice& notice) {
  return choose_engine(config.execution, {&config.model, 1}, notice, has_press(config));
}

std::string engine_name(const Execution& execution) {
  if (execution.engine != EngineKind::kTransformers) return "";
  return installed_transformers->versions().append(execution.is_all_f32() ? kInF32 : "");
}

void take_engine_of(const Origin& origin, Execution& execution) {
  if (execution.engine == EngineKind::kAuto)
    execution.engine = origin.engine.empty() ? EngineKind::kNative : EngineKind::kTransformers;
  if (!execution.precision) execution.precision = precision_of_origin(origin.simd, origin.engine);
}

ModelConfig load_config(ModelSource& source, const Execution& execution) {
  if (execution.engine != EngineKind::kTransformers) return load_own_config(source.with_config());
  return installed_transformers->describe(
      execution.trust_remote_code ? source.with_code() : source.with_config(), execution);
}

ModelWeights open_weights(ModelSource& source, const ModelConfig& config,
                          const Execution& execution) {
  if (!config.borrowed) return open_model_weights(source.with_weights(), config);
  if (config.borrowed->refusal) throw Error("{}", *config.borrowed->refusal);
  const fs::path folder = source.with_weights();
  const fs::path gguf = folder / kGgufName;
  const std::vector<fs::path> files = has_file(gguf) ? std::vector{gguf} : checkpoint_files(folder);
  return {.files = files,
          .load_borrowed =
              [=](Backend& backend) {
                return installed_transformers->load(folder, execution, backend);
              },
          .borrowed_bytes = config.borrowed->weight_bytes,
          .cache_scales = read_cache_scales(files, static_cast<int>(config.layers.size()))};
}

ModelConfig read_sizes(const fs::path& config) {
  if (installed_transformers == nullptr || !why_not_own(config)) return load_own_config(config);
  return installed_transformers->describe(
      config, {.device = {Device::kCpu}, .precision = Precision::kStored});
}

}  // namespace kvstress
