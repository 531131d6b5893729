// An explanation to its document, and back.
#include <array>

#include "records/json_values.h"
#include "reports/findings/explanation/explanation.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

// In the order of ExplainedCause.
constexpr std::array kCauseNames = {"no-failure",
                                    "fails-uncompressed",
                                    "needle-kept",
                                    "restored",
                                    "restored-by-control-too",
                                    "improved",
                                    "no-room",
                                    "not-restored"};

Json reply_to_json(const ExplainedReply& reply) {
  Json json;
  json["reply"] = reply.reply;
  json["score"] = reply.score;
  add_needle_survival(json, reply.survival);
  json["entries_per_head"] = reply.entries_per_head;
  json["peak_bytes"] = reply.peak_bytes;
  return json;
}

ExplainedReply parse_reply(const JsonField& json) {
  return {json["reply"].text(), json["score"].share(), parse_needle_survival(json),
          json["entries_per_head"].number(), json["peak_bytes"].count()};
}

Json token_to_json(const NeedleToken& token) {
  Json json;
  json["position"] = token.position;
  json["text"] = token.text;
  json["answer"] = token.is_answer;
  json["survival"] = token.survival;
  return json;
}

NeedleToken parse_token(const JsonField& json) {
  return {json["position"].small_count(), json["text"].text(), json["answer"].boolean(),
          json["survival"].share()};
}

Json head_to_json(const HeadHistory& head) {
  Json json;
  json["survival"] = head.survival;
  Json& drop = json["median_drop"];
  if (head.median_drop) {
    drop["token"] = head.median_drop->token;
    drop["rank"] = head.median_drop->rank;
    drop["entries"] = head.median_drop->entries;
    drop["kept"] = head.median_drop->kept;
    drop["lost_tie"] = head.median_drop->lost_tie;
  }
  json["dropped_at"] = list_to_json(head.dropped_at, or_null<int>);
  json["ranks"] = list_to_json(head.ranks, or_null<int>);
  return json;
}

AnswerDrop parse_drop(const JsonField& json) {
  return {json["token"].small_count(), json["rank"].small_count(), json["entries"].small_count(),
          json["kept"].small_count(), json["lost_tie"].boolean()};
}

HeadHistory parse_head(const JsonField& json) {
  const auto count = [](const JsonField& item) { return item.if_present(&JsonField::small_count); };
  HeadHistory head{json["survival"].share(), json["median_drop"].if_present(parse_drop),
                   json["dropped_at"].list(count), json["ranks"].list(count)};
  if (head.dropped_at.empty()) json["dropped_at"].refuse("should have an item for each token");
  return head;
}

Json copy_head_to_json(const CopyHead& head) {
  Json json;
  json["layer"] = head.layer;
  json["query_head"] = head.query_head;
  json["kv_head"] = head.kv_head;
  json["score"] = head.score;
  return json;
}

template <typename Read>
auto parse_by_layer(const JsonField& json, Read read) {
  auto layers = json.list([&](const JsonField& layer) { return layer.list(read); });
  if (layers.empty() || layers[0].empty()) json.refuse("should list each layer's heads");
  for (const auto& layer : layers) {
    if (layer.size() != layers[0].size()) json.refuse("should have as many heads in every layer");
  }
  return layers;
}

AnswerAttention parse_reading(const JsonField& json, size_t layers, size_t kv_heads) {
  AnswerAttention reading{json["copied_tokens"].small_count(),
                          parse_by_layer(json["scores"], &JsonField::share)};
  if (reading.scores.size() != layers) json["scores"].refuse("should have a row for each layer");
  const auto index = [](const JsonField& field, size_t count) {
    if (field.count() >= static_cast<int64_t>(count)) field.refuse("is beyond the model's last");
    return field.small_count();
  };
  reading.heads = json["heads"].list([&](const JsonField& head) {
    return CopyHead{index(head["layer"], layers),
                    index(head["query_head"], reading.scores[0].size()),
                    index(head["kv_head"], kv_heads), head["score"].share()};
  });
  return reading;
}

ExplainedCause parse_cause(const JsonField& field) {
  for (size_t index = 0; index < kCauseNames.size(); ++index) {
    if (field.text() == kCauseNames[index]) return static_cast<ExplainedCause>(index);
  }
  field.refuse("is no verdict that this version knows");
}

}  // namespace

Json explanation_to_json(const Explanation& explanation) {
  Json json;
  json["kind"] = "explanation";
  json["schema_version"] = kFindingSchemaVersion;
  json["model_name"] = explanation.model_name;
  json.update(key_to_json(explanation.cell));
  json["sample"] = explanation.sample;
  json["turn"] = explanation.turn;
  json["turns"] = explanation.turns;
  json["metric"] = explanation.metric;
  json["verdict"] = kCauseNames.at(static_cast<size_t>(explanation.cause));
  json["replay"]["identical"] = explanation.replay_differences.empty();
  json["replay"]["differences"] = explanation.replay_differences;
  json["warnings"] = explanation.warnings;
  json["expected"] = explanation.answers;
  json["budget_entries"] = or_null(explanation.budget_entries);
  json["reply_start"] = explanation.reply_start;
  json["reply_end"] = explanation.reply_end;
  json["full"] = reply_to_json(explanation.full);
  json["cell"] = reply_to_json(explanation.compressed);
  json["protected"] =
      explanation.needle_protected ? reply_to_json(*explanation.needle_protected) : Json();
  json["control"] = explanation.control ? reply_to_json(*explanation.control) : Json();
  Json& reading = json["copying"];
  reading["copied_tokens"] = explanation.reading.copied_tokens;
  reading["survival"] = or_null(explanation.survival_in_copy_heads());
  reading["heads"] = list_to_json(explanation.reading.heads, copy_head_to_json);
  reading["scores"] = explanation.reading.scores;
  json["needle"] = list_to_json(explanation.needle, token_to_json);
  for (const std::vector<HeadHistory>& layer : explanation.heads)
    json["heads"].push_back(list_to_json(layer, head_to_json));
  return json;
}

Explanation parse_explanation(const JsonField& document) {
  Explanation explanation;
  explanation.model_name = document["model_name"].text();
  explanation.cell = parse_cell_key(document);
  explanation.sample = document["sample"].small_count();
  explanation.turn = document["turn"].small_count();
  explanation.turns = document["turns"].small_count();
  explanation.metric = document["metric"].text();
  explanation.cause = parse_cause(document["verdict"]);
  explanation.replay_differences = document["replay"]["differences"].list(&JsonField::text);
  explanation.warnings = document["warnings"].list(&JsonField::text);
  explanation.answers = document["expected"].list(&JsonField::text);
  explanation.budget_entries = document["budget_entries"].if_present(&JsonField::small_count);
  explanation.reply_start = document["reply_start"].small_count();
  explanation.reply_end = document["reply_end"].small_count();
  if (explanation.reply_start == 0 || explanation.reply_end < explanation.reply_start)
    document["reply_end"].refuse("should be at least reply_start, which is above 0");
  explanation.full = parse_reply(document["full"]);
  explanation.compressed = parse_reply(document["cell"]);
  explanation.needle_protected = document["protected"].if_present(parse_reply);
  explanation.control = document["control"].if_present(parse_reply);
  if (explanation.cause > ExplainedCause::kNeedleKept && !explanation.needle_protected)
    document["protected"].refuse("is missing, though the verdict rests on it");
  explanation.needle = document["needle"].list(parse_token);
  if (explanation.needle.empty()) document["needle"].refuse("should list the needle's tokens");
  explanation.heads = parse_by_layer(document["heads"], parse_head);
  explanation.reading =
      parse_reading(document["copying"], explanation.heads.size(), explanation.heads[0].size());
  return explanation;
}

}  // namespace kvstress
