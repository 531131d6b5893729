// Which engine runs a model: our own, or one that borrows the model from transformers.
#pragma once

#include "evaluator/plan/manifest.h"
#include "evaluator/plan/model_source.h"
#include "kernels/backend.h"

namespace kvstress {

// What takes PyTorch and transformers. The Python package supplies it, and the plain program lacks
// it.
class Transformers {
 public:
  virtual ~Transformers() = default;

  // "transformers 5.2.0, torch 2.9.1"
  virtual std::string versions() const = 0;
  virtual std::optional<Device::Kind> best_gpu() const = 0;
  virtual std::unique_ptr<Backend> make_backend(const Execution& execution) const = 0;

  // From the config alone.
  virtual ModelConfig describe(const std::filesystem::path& folder,
                               const Execution& execution) const = 0;
  virtual std::unique_ptr<Model> load(const std::filesystem::path& folder,
                                      const Execution& execution, Backend& backend) const = 0;
  // A model's folder for the file, with the config and the tokenizer that it holds.
  virtual std::filesystem::path unpack_gguf(const std::filesystem::path& file) const = 0;
};

// The extension module calls this when it is imported, if both libraries are installed.
void set_transformers(const Transformers& transformers);
// Without them it throws "`subject` needs ...", with the command that installs them.
const Transformers& require_transformers(std::string_view subject);

// The --simd that takes PyTorch's back end on the CPU.
constexpr std::string_view kTorchSimd = "torch";

bool has_press(const RunConfig& config);

// Settles the engine, and for transformers the device too. Our own is taken if it can load all the
// models, has the device, and no policy is a press; but not on a GPU that PyTorch can use, and a
// run in `out` keeps its engine. `notice` hears why it was not taken.
Execution choose_engine(Execution execution, std::span<const std::string> models,
                        const Notice& notice, bool runs_press = false);
Execution choose_engine(const RunConfig& config, const Notice& notice);

// Origin::engine. These and the next take an Execution whose engine is settled.
std::string engine_name(const Execution& execution);
// The other way: fills in what `execution` leaves open.
void take_engine_of(const Origin& origin, Execution& execution);

// Both refuse by name what the engine cannot do. The config comes first, as it is a small download.
ModelConfig load_config(ModelSource& source, const Execution& execution);
ModelWeights open_weights(ModelSource& source, const ModelConfig& config,
                          const Execution& execution);

// For sizes alone, by whichever engine can read it. `config` is a file, or a folder with one.
ModelConfig read_sizes(const std::filesystem::path& config);

}  // namespace kvstress
