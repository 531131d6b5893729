#include <algorithm>
#include <array>
#include <cmath>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "evaluator/runners/server/protocol.h"
#include "tasks/echo.h"
#include "tasks/reply.h"

namespace kvstress {
namespace {

// The specification has the first three. The others are other servers' words for "stop".
constexpr std::array<std::string_view, 7> kOrdinaryEnds = {
    "stop", "length", "tool_calls", "eos", "eos_token", "stop_sequence", "end_turn"};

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

// A line for each, without the id that the server has made up.
std::string text_of_calls(const Json& calls) {
  std::string text;
  for (const Json& call : calls) {
    const Json& name = member(member(call, "function"), "name");
    const Json& arguments = member(member(call, "function"), "arguments");
    if (!name.is_string()) throw Error("malformed reply: a tool call has no function's name");
    text += '\n' + write_tool_call({name, arguments.is_string() ? arguments.get<std::string>()
                                                                : dump_json(arguments)});
  }
  return text;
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
  const Json& calls = member(message, "tool_calls");
  const bool has_calls = calls.is_array() && !calls.empty();
  if (!content.is_string() && !(content.is_null() && (thoughts.is_string() || has_calls))) {
    throw Error("malformed reply: choices[0].message.content is missing or no text");
  }
  std::string text = content.is_string() ? content.get<std::string>() : "";
  // The template may have trimmed it.
  for (const std::string_view prefill : {std::string_view(query.prefill), trim(query.prefill)}) {
    if (!text.starts_with(prefill)) continue;
    text.erase(0, prefill.size());
    break;
  }
  if (has_calls) text += text_of_calls(calls).substr(text.empty() ? 1 : 0);
  const bool has_thought =
      thoughts.is_string() &&
      (!thoughts.get_ref<const std::string&>().empty() || query.form.starts_in_thoughts);
  return has_thought ? join_thoughts(thoughts.get<std::string>(), text) : text;
}

// SGLang's chat route has the second name.
std::vector<int> ids_of(const Json& choice) {
  for (const char* name : {"token_ids", "response_token_ids"}) {
    const Json& ids = member(choice, name);
    if (ids.is_null()) continue;
    if (!ids.is_array() || !std::ranges::all_of(ids, is_count)) {
      throw Error("malformed reply: choices[0].{} is not a list of ids", name);
    }
    return ids.get<std::vector<int>>();
  }
  return {};
}

// A server may give ids apart from the log-probabilities, or among them.
void share_ids(ServerReply& reply) {
  if (reply.tokens.empty()) reply.tokens.resize(reply.ids.size());
  if (reply.ids.size() == reply.tokens.size()) {
    for (size_t i = 0; i < reply.ids.size(); ++i) reply.tokens[i].id = reply.ids[i];
  } else if (reply.ids.empty() && reply.written == std::ssize(reply.tokens) &&
             std::ranges::all_of(reply.tokens,
                                 [](const auto& one) { return one.id.has_value(); })) {
    reply.ids = list_of(reply.tokens, [](const ServerToken& token) { return *token.id; });
  }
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

std::string cause_of_miscount(int excess, ServerApi api, bool is_ollama) {
  if (is_ollama && api != ServerApi::kChat) {
    return "Ollama puts such a prompt into its chat template once more, so use api=chat";
  }
  if (is_ollama) {
    return "Ollama drops what exceeds OLLAMA_CONTEXT_LENGTH, and its template and system message "
           "need not be those of --model";
  }
  std::string cause = excess < 0    ? "It cut the prompt: give it a longer context"
                      : excess == 1 ? "It added a token, probably a second BOS"
                                    : "It added to the prompt";
  if (api == ServerApi::kIds) return cause;
  return cause + (api == ServerApi::kText ? "; or its tokenizer is not that of --model"
                                          : "; or its chat template is not that of --model, or it "
                                            "does not continue an assistant's message");
}

void check_prompt_count(ServerReply& reply, const ServerQuery& query, const Endpoint& endpoint,
                        bool is_ollama) {
  if (!reply.read) {
    reply.warnings.emplace_back("the server gave no token count, so a cut prompt would go unseen");
    return;
  }
  const int excess = *reply.read - static_cast<int>(query.prompt.size());
  if (excess == 0) return;
  const char* direction = excess < 0 ? "fewer" : "more";
  if (std::abs(excess) <= endpoint.slack_tokens) {
    reply.warnings.push_back(
        fmt::format("the server counted {} prompt tokens than were sent, within the slack of {}",
                    direction, endpoint.slack_tokens));
  } else if (std::abs(excess) <= endpoint.slack_tokens + query.tool_slack) {
    reply.warnings.push_back(fmt::format(
        "the server counted {} prompt tokens than ours, as its wording of the tools may explain",
        direction));
  } else {
    throw Error(
        "the prompt has {} tokens, but the server read {}. {}.\nIf the difference is harmless, the "
        "endpoint's key slack=N allows N tokens",
        query.prompt.size(), *reply.read, cause_of_miscount(excess, endpoint.api, is_ollama));
  }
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

const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  return object.is_object() && object.contains(name) ? object.at(name) : kNull;
}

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
                    .tokens = tokens_in(member(choices[0], "logprobs")),
                    .read = token_count(json, "prompt_tokens"),
                    .written = token_count(json, "completion_tokens"),
                    .warnings = query.warnings};
  // No other server has ids in such a list, or these timings where the list is empty.
  const Json& content = member(member(choices[0], "logprobs"), "content");
  reply.is_from_llama_cpp = content.is_array() && !content.empty()
                                ? content[0].contains("id")
                                : member(json, "timings").contains("predicted_n");
  share_ids(reply);
  if (const Json& model = member(json, "model"); model.is_string()) {
    reply.model = key.hide_in_output(model.get<std::string>());
  }
  const std::optional<int> written = reply.written;
  // Token ids or log-probabilities show that a model wrote the words.
  if (reply.tokens.empty() && is_error_message(text, query.sample)) {
    throw Error("the server sent an error message in place of a reply: {}", quoted(trim(text)));
  }
  check_prompt_count(reply, query, endpoint, member(json, "system_fingerprint") == "fp_ollama");
  refuse_echo(text, written, query);
  reply.hit_cap = check_reply_count(written, reason, query);
  if (text.empty() && !written) check_silence(json, reason);
  reply.is_blank = trim(text).empty();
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
