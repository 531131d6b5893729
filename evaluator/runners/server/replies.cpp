#include <algorithm>
#include <array>
#include <cmath>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "evaluator/runners/server/protocol.h"
#include "tasks/reply.h"

namespace kvstress {
namespace {

// The specification has the first two. The others are other servers' words for "stop".
constexpr std::array<std::string_view, 6> kOrdinaryEnds = {
    "stop", "length", "eos", "eos_token", "stop_sequence", "end_turn"};

// Null if `object` is no object or lacks it.
const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  return object.is_object() && object.contains(name) ? object.at(name) : kNull;
}

// Null if it is not JSON. The parser's own message quotes a piece of the text, and so maybe a key.
Json parse_or_null(std::string_view body) {
  try {
    return parse_json(replace_lone_surrogates(replace_invalid_utf8(body)), "the reply");
  } catch (const Error&) {
    return {};
  }
}

bool is_count(const Json& value) {
  return value.is_number_integer() && value.get<int64_t>() >= 0 &&
         value.get<int64_t>() <= INT32_MAX;
}

// Servers that do not count leave the field out, or send null or 0.
std::optional<int> token_count(const Json& reply, const char* name) {
  const Json& count = member(member(reply, "usage"), name);
  if (count.is_null()) return std::nullopt;
  if (!is_count(count)) throw Error("malformed reply: usage.{} is not a count", name);
  return count.get<int>() > 0 ? std::optional(count.get<int>()) : std::nullopt;
}

std::string text_of(const Json& choice, const ServerQuery& query, ServerApi api) {
  if (api != ServerApi::kChat) {
    const Json& text = member(choice, "text");
    if (!text.is_string()) throw Error("malformed reply: choices[0].text is missing or no text");
    return text.get<std::string>();
  }
  const Json& message = member(choice, "message");
  const Json& content = member(message, "content");
  // A server with a reasoning parser has split the thoughts off, under either name.
  const Json& named = member(message, "reasoning_content");
  const Json& thoughts = named.is_string() ? named : member(message, "reasoning");
  if (!content.is_string() && !(content.is_null() && thoughts.is_string())) {
    throw Error("malformed reply: choices[0].message.content is missing or no text");
  }
  std::string text = content.is_string() ? content.get<std::string>() : "";
  // The template may have trimmed it.
  for (const std::string_view prefill : {std::string_view(query.prefill), trim(query.prefill)}) {
    if (!text.starts_with(prefill)) continue;
    text.erase(0, prefill.size());
    break;
  }
  const bool has_thought =
      thoughts.is_string() &&
      (!thoughts.get_ref<const std::string&>().empty() || query.form.starts_in_thoughts);
  return has_thought ? join_thoughts(thoughts.get<std::string>(), text) : text;
}

std::vector<int> ids_of(const Json& choice) {
  const Json& ids = member(choice, "token_ids");
  if (ids.is_null()) return {};
  if (!ids.is_array() || !std::ranges::all_of(ids, is_count)) {
    throw Error("malformed reply: choices[0].token_ids is not a list of ids");
  }
  return ids.get<std::vector<int>>();
}

// vLLM and SGLang list numbers on /completions. llama.cpp has the chat route's objects on both.
std::optional<double> logprob_of(const Json& choice) {
  const Json& given = member(choice, "logprobs");
  const bool has_numbers = member(given, "token_logprobs").is_array();
  const Json& tokens = member(given, has_numbers ? "token_logprobs" : "content");
  if (!tokens.is_array() || tokens.empty()) return std::nullopt;
  double sum = 0;
  for (const Json& token : tokens) {
    const Json& logprob = has_numbers ? token : member(token, "logprob");
    if (!logprob.is_number()) return std::nullopt;
    sum += logprob.get<double>();
  }
  return std::isfinite(sum) ? std::optional(sum) : std::nullopt;
}

void check_prompt_count(std::optional<int> counted, const ServerQuery& query,
                        const Endpoint& endpoint, ServerReply& reply) {
  if (!counted) {
    reply.warnings.emplace_back("the server gave no token count, so a cut prompt would go unseen");
    return;
  }
  const int excess = *counted - query.prompt_tokens;
  if (excess == 0) return;
  if (std::abs(excess) <= endpoint.slack_tokens) {
    reply.warnings.push_back(
        fmt::format("the server counted {} prompt tokens than were sent, within the slack of {}",
                    excess < 0 ? "fewer" : "more", endpoint.slack_tokens));
    return;
  }
  const char* cause = excess < 0    ? "It cut the prompt: give it a longer context"
                      : excess == 1 ? "It added a token, probably a second BOS"
                                    : "It added to the prompt";
  const char* other = endpoint.api == ServerApi::kIds ? ""
                      : endpoint.api == ServerApi::kText
                          ? "; or its tokenizer is not that of --model"
                          : "; or its chat template is not that of --model, or it does not "
                            "continue an assistant's message";
  throw Error(
      "the prompt has {} tokens, but the server read {}. {}{}.\nIf the difference is harmless, the "
      "endpoint's key slack=N allows N tokens",
      query.prompt_tokens, *counted, cause, other);
}

// Returns whether the reply ran into the cap.
bool check_reply_count(std::optional<int> counted, const Json& reason, const ServerQuery& query) {
  if (counted > query.max_new_tokens) {
    throw Error("the server wrote {} tokens, where at most {} were asked for", *counted,
                query.max_new_tokens);
  }
  if (reason.is_null()) return counted == query.max_new_tokens;
  if (reason != "length") return false;
  if (counted && *counted < query.max_new_tokens) {
    throw Error(
        "the server cut the reply after {} of {} tokens: give it a longer context, or lift its own "
        "limit on replies",
        *counted, query.max_new_tokens);
  }
  return true;
}

// For a reply with neither text nor tokens. That is an answer only if the model chose to end.
void check_silence(const Json& reply, const Json& reason) {
  if (reason.is_null()) {
    throw Error("the server did not complete the reply: it has no text and no finish_reason");
  }
  if (reason == "length" && member(member(reply, "usage"), "completion_tokens") == 0) {
    throw Error("the server cut the reply before its first token: give it a longer context");
  }
}

// A model may recite its prompt, but only in as many tokens as it wrote.
void refuse_echo(std::string_view text, std::optional<int> written, const ServerQuery& query) {
  const std::optional<Echo> echo = find_echo(text, query.sample, query.form);
  if (!echo) return;
  if (echo->exceeds(std::min(written.value_or(INT32_MAX), query.max_new_tokens)) ||
      (!written && echo->sign == Echo::Sign::kCertain)) {
    throw Error(
        "the reply repeats the prompt, and would be scored for what the prompt says. The server "
        "must send only the new tokens: turn off its `echo` or `return_full_text`");
  }
}

}  // namespace

ServerReply read_server_reply(std::string_view body, const ServerQuery& query,
                              const Endpoint& endpoint, const ApiKey& key) {
  const auto quoted = [&](std::string_view text) { return server_text(key.hide_in_message(text)); };
  const Json json = parse_or_null(body);
  if (!json.is_object()) {
    throw Error("malformed reply: it is not a JSON object: \"{}\"", quoted(trim(body)));
  }
  if (!member(json, "error").is_null() || member(json, "object") == "error") {
    throw Error("the server reports an error: {}", quoted(error_message_in(body)));
  }
  const Json& choices = member(json, "choices");
  if (!choices.is_array() || choices.size() != 1) {
    throw Error("malformed reply: it does not have one item in \"choices\": {}", quoted(body));
  }
  // Gateways put the failure of the server behind them here.
  if (!member(choices[0], "error").is_null()) {
    throw Error("the server reports an error: {}", quoted(error_message_in(dump_json(choices[0]))));
  }
  const Json& reason = member(choices[0], "finish_reason");
  const auto is_reason = [&](std::string_view word) { return reason == std::string(word); };
  if (!reason.is_null() && std::ranges::none_of(kOrdinaryEnds, is_reason)) {
    throw Error("the server did not complete the reply: its finish_reason is {}",
                quoted(dump_json(reason)));
  }
  const std::string text = text_of(choices[0], query, endpoint.api);
  ServerReply reply{.said = parse_reply(text, query.form),
                    .ids = ids_of(choices[0]),
                    .logprob = logprob_of(choices[0]),
                    .warnings = query.warnings};
  if (const Json& model = member(json, "model"); model.is_string()) {
    reply.model = key.hide_in_output(model.get<std::string>());
  }
  const std::optional<int> written = token_count(json, "completion_tokens");
  // Token ids or log-probabilities show that a model wrote the words.
  if (reply.ids.empty() && !reply.logprob && is_error_message(text, query.sample)) {
    throw Error("the server sent an error message in place of a reply: {}", quoted(trim(text)));
  }
  check_prompt_count(token_count(json, "prompt_tokens"), query, endpoint, reply);
  refuse_echo(text, written, query);
  reply.hit_cap = check_reply_count(written, reason, query);
  if (text.empty() && !written) check_silence(json, reason);
  if (trim(text).empty()) reply.warnings.emplace_back("the reply is empty");
  return reply;
}

std::string error_message_in(std::string_view body) {
  const Json json = parse_or_null(body);
  const Json& error = member(json, "error");
  for (const Json* words :
       {&member(error, "message"), &error, &member(json, "message"), &member(json, "detail")}) {
    if (words->is_string()) return words->get<std::string>();
  }
  // Written again, so that no escape disguises a key.
  return json.is_null() ? std::string(body) : dump_json(json);
}

std::vector<std::string> models_in(std::string_view body) {
  const Json json = parse_or_null(body);
  std::vector<std::string> names;
  for (const Json& model : member(json, "data")) {
    if (member(model, "id").is_string()) names.push_back(model.at("id").get<std::string>());
  }
  return names;
}

}  // namespace kvstress
