#include "evaluator/tools/memory.h"

#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "engine/cache/encoding.h"
#include "engine/forward/engine.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "engine/policies/selector.h"
#include "engine/sweep/byte_budget.h"
#include "evaluator/plan/engines.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/tools/serving_trial.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualGroups = 8;  // Llama 2 70B's, and most models' since.
constexpr size_t kMostRows = 10'000;
constexpr double kMostBytes = 0x1p62;
// It keeps entries by their positions, so it stands for any policy without state.
constexpr std::string_view kStatelessPolicy = "streamingllm";

struct NamedConfig {
  std::string name;
  ModelConfig config;
};

NamedConfig read_config(const std::string& spec) {
  std::error_code ignored;
  if (is_file(spec) && !spec.ends_with(".gguf")) {
    const fs::path file = pinned_path(fs::absolute(spec));
    const fs::path named = file.filename() == "config.json" ? file.parent_path() : file;
    return {named.filename().string(), read_sizes(spec)};
  }
  ModelSource source(spec);
  ModelConfig config = read_sizes(source.with_config());
  const auto is_there = [&](std::string_view name) {
    return fs::exists(fs::path(spec) / name, ignored);
  };
  if (source.is_local() && std::ranges::any_of(kCheckpointNames, is_there))
    config.stated_type = weights_type(source, config);
  return {source.name(), config};
}

// The model itself is one of them. A prime number of heads has no grouped form.
std::vector<ModelConfig> attention_variants(const ModelConfig& model) {
  // What other heads would do to its weights is not known.
  if (model.borrowed) return {model};
  const int heads = model.query_heads;
  int groups = std::clamp(heads / 2, 1, kUsualGroups);
  while (heads % groups != 0) --groups;
  if (model.kv_heads > 1 && model.kv_heads < heads) groups = model.kv_heads;
  std::vector<ModelConfig> variants;
  for (const int kv_heads : {heads, groups, 1}) {
    if (!variants.empty() && variants.back().kv_heads == kv_heads) continue;
    variants.emplace_back(model).kv_heads = kv_heads;
  }
  return variants;
}

const char* attention_name(const ModelConfig& model) {
  return model.kv_heads == model.query_heads ? "mha" : model.kv_heads == 1 ? "mqa" : "gqa";
}

KvFormat kv_format_of(const std::string& kv) {
  Options options("--kv, as in", "full:kv=" + kv);
  const KvFormat format = read_kv_options(options, {}).format;
  options.refuse_unknown_keys();
  return format;
}

struct CacheKind {
  SizedCache names;
  Compression compression;
};

// The policy in each of the number types, unless it names its own.
void add_kinds(const std::string& spec, const SizingRequest& request, bool is_named,
               const ModelConfig& model, std::vector<CacheKind>& kinds,
               std::vector<std::string>& warnings) {
  const Grid& grid = request.config.grids[0];
  const PolicyDefaults defaults = defaults_of(request.config, model.stated_type);
  const Policy plain(spec, defaults);
  const bool has_own_kv = names_kv_type(Options("policy", spec));
  for (const std::string& kv :
       has_own_kv || request.kv.empty() ? std::vector{plain.kv()} : request.kv) {
    if (plain.evicts() && !has_own_kv && kv_format_of(kv).is_kivi()) {
      add_new(warnings, fmt::format("{} combines with no budget, so only `full` has it.", kv));
      continue;
    }
    const auto policy =
        std::make_shared<Policy>(has_own_kv ? spec : fmt::format("{}:kv={}", spec, kv), defaults);
    SizedCache names{.policy = is_named ? std::optional(spec) : std::nullopt, .kv = kv};
    for (const Compression& cell : compressions_of(policy, grid)) {
      if (const auto reason = why_not(cell, model)) {
        add_new(warnings, fmt::format("{} does not apply in {}: {}.", spec,
                                      cell.budget ? to_string(cell.regime) : kv, *reason));
        continue;
      }
      if (policy->kind() == MethodKind::kSelects)
        add_new(warnings,
                fmt::format("{} holds every entry: its budget limits what is read.", spec));
      if (policy->kind() == MethodKind::kEncodes)
        add_new(warnings, fmt::format("{} is sized at the most that its budget allows.", spec));
      if (cell.budget) {
        names.budget = cell.budget->text();
        names.regime = cell.regime;
      }
      kinds.push_back({names, cell});
    }
  }
}

std::vector<CacheKind> cache_kinds(const SizingRequest& request, const ModelConfig& model,
                                   std::vector<std::string>& warnings) {
  const RunConfig& config = request.config;
  std::vector<std::string> specs = {"full"};
  if (is_chosen(config, "policies")) add_all_new(specs, expand_policies(config.grids[0].policies));
  std::vector<CacheKind> kinds;
  for (const std::string& spec : specs) add_kinds(spec, request, true, model, kinds, warnings);
  if (!is_chosen(config, "policies") &&
      (is_chosen(config, "budgets") || is_chosen(config, "regimes"))) {
    add_kinds(std::string(kStatelessPolicy), request, false, model, kinds, warnings);
  }
  return kinds;
}

// The most that a layer takes on its way to `entries`. KIVI's keys wait in f16 until a residual is
// full, so its cache was larger just before the last one filled than it may be now.
int64_t most_allocated(const AttentionShape& shape, const CacheSpec& cache_spec, int entries,
                       int length) {
  const auto taken = [&](int held) {
    const CacheBytes bytes = cache_bytes(shape, cache_spec, held, length);
    return std::max(bytes.allocated, bytes.held);
  };
  const int residual = cache_spec.kv.residual_entries;
  if (!cache_spec.kv.is_kivi() || entries < residual) return taken(entries);
  return std::max(taken(entries), taken(entries - entries % residual - 1));
}

// Of a method that keeps every entry, from what it would take if it did nothing.
void add_edits(const ModelConfig& model, const Compression& cell, int length,
               SequenceBytes& bytes) {
  const Policy& policy = *cell.policy;
  Eviction budget = policy.eviction(length);
  if (policy.encoder() != nullptr) {
    const std::optional<double> share = encoded_share(model, cell, {length, 0, length - 1});
    if (!share) throw Error("no form of {} fits in {}", policy.spec(), cell.budget->text());
    budget.share = *share;
  }
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    if (!policy.edits_layer(shape, length)) continue;
    if (const Selector* selector = policy.selector()) {
      const int64_t summaries =
          selector->summary_bytes(shape, shape.format(policy.kv_format()), length);
      bytes.policy += summaries;
      bytes.peak_policy += summaries;
    } else if (budget.share < 1) {
      const int64_t saved = cache_bytes(shape, {.kv = policy.kv_format()}, length, length).held -
                            most_encoded_bytes(shape, policy, budget, length, length);
      bytes.held -= saved;
      bytes.allocated -= saved;
      if (cell.regime == Regime::kStreaming) bytes.peak -= saved;
    }
  }
}

SequenceBytes sequence_bytes(const ModelConfig& model, const Compression& cell, int length) {
  const Policy& policy = *cell.policy;
  const int layers = static_cast<int>(model.layers.size());
  const bool streams = cell.budget && !cuts_once(cell.regime);
  std::vector<int> entries(layers, length);
  std::vector<int> ballots(layers);
  if (cell.budget && !policy.keeps_all_entries()) {
    // A length does not say where its reply begins, so bytes bound the most that a reply holds.
    const Compression bounded{cell.policy, cell.budget, streams ? Regime::kStreaming : cell.regime};
    const std::vector<Eviction> evictions = policy.layer_evictions(
        budget_entries(model, bounded, {length}).value_or(1), length, layers);
    for (int layer = 0; layer < layers; ++layer) {
      if (!evictions[layer].binds(attention_shape(model, layer, nullptr))) continue;
      // In streaming a token is appended before one is evicted.
      entries[layer] = std::min(length - int{streams}, evictions[layer].budget) + int{streams};
    }
    for (const VoteSchedule& votes : streams ? schedule_stream(model, policy, evictions, length)
                                             : schedule_cut(model, policy, length)) {
      ballots[votes.layer] = votes.most_ballots();
    }
  }
  const CacheSpec reading = policy.cache_spec();
  CacheSpec decoding = streams ? reading : reading.after_cut();
  decoding.kv = policy.kv_format();

  SequenceBytes bytes;
  bytes.held = bytes.allocated = bytes.peak = model.state_bytes();
  for (int layer = 0; layer < layers; ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    const int held = most_held(shape, decoding, entries[layer]);
    const int prompt =
        most_held(shape, reading, cell.budget && cell.regime == Regime::kStreaming ? held : length);
    const CacheBytes read = cache_bytes(shape, reading, prompt, length, ballots[layer]);
    const CacheBytes decoded =
        cache_bytes(shape, decoding, held, length, streams ? ballots[layer] : 0);
    bytes.entries = std::max(bytes.entries, held);
    bytes.held += decoded.held;
    bytes.allocated += most_allocated(shape, decoding, held, length);
    bytes.policy += decoded.policy;
    bytes.peak += std::max(read.allocated, decoded.allocated);
    bytes.peak_policy += read.policy;
  }
  if (policy.keeps_all_entries()) add_edits(model, cell, length, bytes);
  return bytes;
}

BatchBytes batch_bytes(const SequenceBytes& one, int batch, int64_t weights, int64_t fit_bytes) {
  const ServingMemory memory{weights, one.peak + one.peak_policy, one.allocated + one.policy};
  if (static_cast<double>(std::max(memory.peak_cache_bytes, memory.decoding_cache_bytes)) * batch >
      kMostBytes) {
    throw Error("a batch of {} would take more than 4 EiB; lower --batch or --lengths", batch);
  }
  return {one, batch * one.allocated, batch * one.policy, memory.peak_bytes(batch),
          memory.largest_batch(fit_bytes)};
}

void check_sized_length(const ModelConfig& model, int length, std::vector<std::string>& warnings) {
  constexpr double kMostBytesOfANumber = 16;
  if (kMostBytesOfANumber * length * model.query_heads * model.head_dim *
          static_cast<double>(model.layers.size()) >
      kMostBytes) {
    throw Error("a sequence of {} tokens is too large to size; lower --lengths", length);
  }
  if (length > model.max_positions) {
    add_new(warnings,
            fmt::format("Lengths above {} are beyond the model's positions.", model.max_positions));
  }
}

}  // namespace

Sizing size_memory(const SizingRequest& request) {
  require_one_grid(request.config, "memory");
  for (const std::string& kv : request.kv) kv_format_of(kv);
  const auto [name, model] = read_config(request.config.model);
  Sizing sizing{.model = name,
                .layers = static_cast<int>(model.layers.size()),
                .query_heads = model.query_heads,
                .head_dim = model.head_dim,
                .weight_type = std::string(name_of(model.stated_type)),
                .fit_bytes = request.fit_bytes};
  const std::vector<CacheKind> kinds = cache_kinds(request, model, sizing.warnings);
  const std::vector<int>& lengths = request.config.grids[0].lengths;
  if (const size_t rows = kinds.size() * lengths.size() * request.batches.size();
      rows > kMostRows) {
    throw Error("these flags make {} rows, and the most is {}", rows, kMostRows);
  }
  const std::vector<ModelConfig> variants = attention_variants(model);
  for (const ModelConfig& variant : variants) {
    sizing.variants.push_back(
        {attention_name(variant), variant.kv_heads, estimate_weight_bytes(variant)});
    if (variant.kv_heads == model.kv_heads) sizing.own = sizing.variants.back();
  }
  for (const int length : lengths) {
    check_sized_length(model, length, sizing.warnings);
    for (const int batch : request.batches) {
      for (const auto& [names, compression] : kinds) {
        SizedCache& cache = sizing.caches.emplace_back(names);
        cache.length = length;
        cache.batch = batch;
        for (size_t i = 0; i < variants.size(); ++i) {
          cache.by_variant.push_back(batch_bytes(sequence_bytes(variants[i], compression, length),
                                                 batch, sizing.variants[i].weight_bytes,
                                                 request.fit_bytes));
          if (variants[i].kv_heads == model.kv_heads) cache.own = cache.by_variant.back();
        }
      }
    }
  }
  return sizing;
}

}  // namespace kvstress
