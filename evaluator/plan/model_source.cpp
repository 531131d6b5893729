#include "evaluator/plan/model_source.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "evaluator/plan/engines.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_download(std::string_view spec, const Error& cause) {
  throw Error("the model \"{}\" is not a folder here, and cannot be downloaded: {}", spec,
              cause.what());
}

}  // namespace

fs::path pinned_path(const fs::path& path) {
  fs::path normal = path.lexically_normal();
  std::error_code error;
  // `link/..` is not where its spelling suggests.
  if (fs::exists(path, error) && !fs::equivalent(path, normal, error)) {
    normal = path.is_absolute() ? fs::weakly_canonical(path) : path;
  }
  if (!normal.has_filename()) normal = normal.parent_path();
  const bool is_marked = normal.is_absolute() || *normal.begin() == "." || *normal.begin() == "..";
  return is_marked ? normal : "." / normal;
}

ModelSource::ModelSource(std::string_view spec) : spec_(spec), folder_(spec) {
  std::error_code error;
  if (spec_.ends_with(".gguf") && is_file(spec_)) {
    folder_ = require_transformers("a GGUF file").unpack_gguf(spec_);
    return;
  }
  const bool is_folder = fs::is_directory(spec_, error);
  // An id must still work from a current folder that cannot be read.
  if (is_folder || !is_hub_id(spec_)) refuse_if_forbidden(fs::path(spec_) / "config.json");
  if (is_folder) return;
  if (fs::exists(spec_, error)) {
    throw Error("the model {} is a file; give the folder that holds config.json", spec_);
  }
  if (spec_.starts_with('.')) {
    throw Error(
        "the model's folder {} is not found from the current folder, {}; say where it is with "
        "--model",
        spec_, fs::current_path(error).string());
  }
  if (!is_hub_id(spec_)) {
    throw Error(
        "the model \"{}\" is neither a folder nor a Hugging Face id (owner/name, with an "
        "optional @revision)",
        spec_);
  }
  repo_.emplace(RepoKind::kModel, spec_);
}

fs::path ModelSource::with_config() {
  if (!repo_) return folder_;
  try {
    repo_->file("config.json");
  } catch (const Error& error) {
    refuse_download(spec_, error);
  }
  repo_->optional_file("generation_config.json");
  return repo_->folder();
}

fs::path ModelSource::with_tokenizer() {
  if (!repo_) return folder_;
  bool has_any = false;
  try {
    has_any = fetch_tokenizer_files(
        [&](std::string_view name) { return repo_->optional_file(name).has_value(); });
  } catch (const Error& error) {
    refuse_download(spec_, error);
  }
  // A repository of a tokenizer alone has no config.json. One with nothing is most likely misspelt.
  return has_any ? repo_->folder() : with_config();
}

fs::path ModelSource::with_weights() {
  fs::path folder = with_config();
  if (!repo_) return folder;
  for (const std::string_view name : kCheckpointNames) {
    const std::optional<fs::path> file = repo_->optional_file(name);
    if (!file) continue;
    if (is_shard_index(name)) {
      for (const std::string& shard : shard_names(*file)) repo_->file(shard);
    }
    return folder;
  }
  throw Error(
      "found no safetensors or PyTorch weights of {0}. If this machine is offline, run "
      "`kvstress fetch --model {0}` where there is a network",
      spec_);
}

fs::path ModelSource::with_code() {
  fs::path folder = with_config();
  if (!repo_) return folder;
  const Json classes = read_python_json_file(folder / "config.json").value("auto_map", Json());
  std::vector<std::string> modules;
  for (const Json& name : classes) {
    if (name.is_string()) add_new(modules, split(name.get<std::string>(), '.')[0]);
  }
  for (size_t index = 0; index < modules.size(); ++index) {
    const std::optional<fs::path> file = repo_->optional_file(modules[index] + ".py");
    for (const std::string& line : split(file ? read_file(*file) : "", '\n')) {
      const std::vector<std::string> words = split(trim(line), ' ');
      if (words.size() > 2 && words[0] == "from" && words[1].size() > 1 && words[1][0] == '.')
        add_new(modules, words[1].substr(1));
    }
  }
  return folder;
}

std::string ModelSource::name() const {
  return repo_ ? repo_->id() : pinned_path(fs::absolute(spec_)).filename().string();
}

std::optional<std::string> ModelSource::commit() const {
  return repo_ ? std::optional(repo_->commit()) : std::nullopt;
}

std::string ModelSource::pinned_spec() const {
  return repo_ ? repo_->id() + "@" + repo_->commit() : pinned_path(spec_).string();
}

std::vector<std::string> ModelSource::presumed_absent() const {
  return repo_ ? repo_->presumed_absent() : std::vector<std::string>();
}

std::optional<std::string> incomplete_cache_warning(const ModelSource& source) {
  const std::vector<std::string> files = source.presumed_absent();
  if (files.empty()) return std::nullopt;
  return fmt::format(
      "The Hub could not be asked whether the model has {}, which the cache lacks. If it has, "
      "prompts or stop tokens may be wrong; `kvstress fetch` settles it.",
      join(files, ", "));
}

NumberType weights_type(ModelSource& source, const ModelConfig& config) {
  if (config.states_type) return config.stated_type;
  return open_model_weights(source.with_weights(), config).layers[0].qkv.matrix.type;
}

PromptFormat open_prompt_format(ModelSource& source, ChatMode chat, bool thinking) {
  const fs::path folder = source.with_tokenizer();
  return {Tokenizer(folder), folder, {.mode = chat, .thinking = thinking}};
}

std::string weights_digest(const ModelWeights& weights) {
  std::string digests;
  for (const fs::path& file : weights.files) digests += Digest().add_file(file).finish();
  return weights.files.size() == 1 ? digests : sha256(digests);
}

std::string config_digest(const fs::path& folder) {
  Digest digest;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (fs::exists(folder / name)) digest.add(dump_json(read_python_json_file(folder / name)));
  }
  return digest.finish();
}

std::optional<std::string> check_window(std::string_view subject, int64_t tokens,
                                        const ModelConfig& model, std::string_view model_name,
                                        bool beyond_window) {
  if (tokens <= model.max_positions) return std::nullopt;
  std::string excess =
      fmt::format("{} is beyond the {} positions of {}", subject, model.max_positions, model_name);
  if (!model.rotary) throw Error("{}, which are learned and cannot be extended", excess);
  if (!beyond_window) throw Error("{}; --beyond-window goes on regardless", excess);
  return excess;
}

}  // namespace kvstress
