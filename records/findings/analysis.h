// What `analyze` finds, as docs/schemas/analysis.schema.json describes it.
#pragma once

#include "records/run_files.h"

namespace kvstress {

// A figure's mean over the passages, with Student's interval. One passage gives none.
struct PassageMean {
  double value = 0;
  std::optional<double> low;
  std::optional<double> high;
  int n = 0;

  Interval interval() const { return {value, low.value_or(value), high.value_or(value)}; }

  void fields(auto& json) {
    json("value", value);
    json("low", low);
    json("high", high);
    json("n", n);
  }
};
// None if no passage has the figure.
using Mean = std::optional<PassageMean>;

template <typename Figures>
struct ByLayer {
  Figures all_layers;
  std::vector<Figures> layers;

  void fields(auto& json) {
    json("all_layers", all_layers);
    json("layers", layers);
  }
};

struct PersistenceFigures {
  Mean ratio;
  Mean pivotal_share;
  Mean chance;
  Mean above_chance;
  int heads = 0;  // Over all passages.
  int heads_left_out = 0;

  void fields(auto& json) {
    json("ratio", ratio);
    json("pivotal_share", pivotal_share);
    json("chance", chance);
    json("above_chance", above_chance);
    json("heads", heads);
    json("heads_left_out", heads_left_out);
  }
};

// Attention counts if it is above 1/t, with t half the length, or above 1/i for the i-th query.
enum class PivotThreshold { kHalfLength, kPosition };
constexpr auto enum_names(PivotThreshold /*unused*/) { return std::array{"1/t", "1/i"}; }
inline constexpr std::array kPivotThresholds = {PivotThreshold::kHalfLength,
                                                PivotThreshold::kPosition};

enum class HeadKind { kQuery, kKv };
constexpr auto enum_names(HeadKind /*unused*/) { return std::array{"query", "kv"}; }

struct Persistence {
  PivotThreshold threshold = PivotThreshold::kHalfLength;
  HeadKind heads = HeadKind::kQuery;
  ByLayer<PersistenceFigures> figures;

  void fields(auto& json) {
    json("threshold", threshold);
    json("heads", heads);
    figures.fields(json);
  }
};

// Means over the tokens. x is the residual stream after attention, and F(x) the layer's output.
template <typename Number>
struct MlpFigures {
  Number cosine{};         // Of x and F(x).
  Number input_length{};   // |x|
  Number mlp_length{};     // Of what the MLP adds to x.
  Number output_length{};  // |F(x)|

  void fields(auto& json) {
    json("cosine", cosine);
    json("input_length", input_length);
    json("mlp_length", mlp_length);
    json("output_length", output_length);
  }
};

// One row of an attention map.
template <typename Weight>
struct AttentionRow {
  int layer = 0;
  std::optional<int> head;  // A query head, or else the mean of all.
  int position = 0;
  std::vector<Weight> attention;  // To positions 0 to `position`.

  void fields(auto& json) {
    json("layer", layer);
    json("head", head);
    json("position", position);
    json("attention", attention, kNotEmpty);
  }
};

// Of the first passage.
struct AttentionMaps {
  std::vector<AttentionRow<double>> rows;
  std::vector<std::string> tokens;

  void fields(auto& json) {
    json("rows", rows, kMayLack);
    json("tokens", tokens, kMayLack);
  }
};

// Over the positions `first` to `last`.
struct StretchErrors {
  int first = 0;
  int last = 0;
  Mean kl_divergence;
  Mean top_token_agreement;
  Mean error;
  Mean own_error;

  void fields(auto& json) {
    json("first", first);
    json("last", last);
    json("kl_divergence", kl_divergence);
    json("top_token_agreement", top_token_agreement);
    json("error", error);
    json("own_error", own_error);
  }
};

struct LayerErrors {
  Mean error;
  Mean own_error;
  std::vector<double> error_by_position;  // For each of CellErrors::positions.
  std::vector<double> own_error_by_position;

  void fields(auto& json) {
    json("error", error);
    json("own_error", own_error);
    json("error_by_position", error_by_position, kMayLack);
    json("own_error_by_position", own_error_by_position, kMayLack);
  }
};

// How far one cell takes attention outputs and predictions from `full`'s.
struct CellErrors {
  CellKey key;  // With no task or length.
  std::optional<int> budget_entries;
  std::vector<std::string> warnings;
  StretchErrors overall;
  std::vector<StretchErrors> positions;
  std::vector<LayerErrors> layers;

  void fields(auto& json) {
    json("policy", key.policy);
    key.labels.fields(json);
    json("budget", key.budget);
    json("regime", key.regime);
    json.require(!key.budget || key.regime, "regime", "is missing");
    json("budget_entries", budget_entries);
    json("warnings", warnings, kMayLack);
    json("overall", overall);
    json("positions", positions);
    json("layers", layers);
  }
};

// Of one model at one length.
struct AnalysisResult {
  std::string label;
  std::string kv = kKvOfFormat1;
  std::string model_json;  // What tells the model from any other.
  std::string model_name;  // Read from that.
  int length = 0;
  int n = 0;
  std::string passages_sha256;
  std::vector<std::vector<int>> passage_ids;
  std::vector<Persistence> persistence;
  std::optional<ByLayer<MlpFigures<Mean>>> mlp;
  std::optional<AttentionMaps> maps;
  std::vector<CellErrors> errors;

  // All results have the analyses that the first has.
  void fields(auto& json, const AnalysisResult& first) {
    json("label", label);
    json("kv", kv, kMayLack);
    json("model", model_json, kObjectText);
    if (json.is_read()) json["model"]("name", model_name);
    json("length", length);
    json("n", n);
    json("passages_sha256", passages_sha256);
    json("passage_ids", passage_ids, kIfSet);
    json("persistence", persistence, kIfSet);
    json.require(!persistence.empty() || first.persistence.empty(), "persistence", "is missing");
    json("mlp", mlp, kIfSet);
    json.require(mlp || !first.mlp, "mlp", "is missing");
    json("maps", maps, kIfSet);
    json.require(maps || !first.maps, "maps", "is missing");
    json("errors", errors, kIfSet);
    json.require(!errors.empty() || first.errors.empty(), "errors", "is missing");
  }
};

struct Analysis {
  static constexpr const char* kKind = "analysis";

  std::string config_json;  // As `analyze --config` reads it.
  int64_t seed = 0;         // Read from that.
  std::string version;
  std::string build;
  std::string device;
  std::string simd;
  std::string text_name;
  std::string text_sha256;
  std::vector<std::string> warnings;
  std::vector<AnalysisResult> results;

  void fields(auto& json) {
    json("config", config_json, kObjectText);
    if (json.is_read()) json["config"]("seed", seed);
    json["environment"]("version", version);
    json["environment"]("build", build);
    json["environment"]("device", device);
    json["environment"]("simd", simd);
    json["text"]("name", text_name);
    json["text"]("sha256", text_sha256);
    json("warnings", warnings, kMayLack);
    json["results"].each(results,
                         [&](const auto& item, auto& one) { one.fields(item, results[0]); });
    json.require(!results.empty(), "results", "is empty");
  }
};

}  // namespace kvstress
