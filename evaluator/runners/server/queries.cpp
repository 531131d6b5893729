#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/runners/server/protocol.h"
#include "tasks/prompts/conversation.h"
#include "tokenizer/traced_text.h"

namespace kvstress {
namespace {

// OpenAI's limit. Stop strings only save the server work: the reply is cut here anyway.
constexpr size_t kMaxStopStrings = 4;

// All that the model has read when it begins the turn's reply.
std::vector<int> prompt_of(const Turn& turn) {
  if (!turn.follows_reply()) return turn.prompt();
  throw Error(
      "a server cannot be made to write its own gap and go on from those very tokens; use "
      "mode=forced");
}

void put_sampling(Json& body, const Endpoint& endpoint, const QuerySettings& settings) {
  const Sampling& sampling = settings.sampling;
  body["temperature"] = sampling.temperature;
  body["top_p"] = sampling.top_p;
  body["seed"] = settings.seed;
  if (!endpoint.extras && (sampling.top_k > 0 || sampling.min_p > 0))
    throw Error("--top-k and --min-p are not in OpenAI's specification, so they need extras=on");
  if (!endpoint.extras) return;
  body["top_k"] = sampling.top_k > 0 ? sampling.top_k : -1;
  body["min_p"] = sampling.min_p;
  body["samplers"] = {"temperature", "top_k", "top_p",
                      "min_p"};  // llama.cpp's own ends with the first.
}

// The way to decode, spelt out: a server takes what is left unsaid from its own flags or from the
// model's generation_config.json, and a penalty there changes even a reply at temperature 0.
Json decoding_request(const ServerQuery& query, const Endpoint& endpoint,
                      const QuerySettings& settings) {
  Json body;
  body["model"] = settings.model;
  body["temperature"] = 0;
  body["top_p"] = 1;
  body["frequency_penalty"] = 0;
  body["presence_penalty"] = 0;
  body["stream"] = false;
  if (settings.sampling.is_on()) put_sampling(body, endpoint, settings);
  // A server would also stop inside the thoughts.
  const bool thinks = settings.thinking || query.thinking || query.form.starts_in_thoughts;
  for (const std::string& stop : query.form.stop_strings) {
    if (!thinks && body["stop"].size() < kMaxStopStrings) body["stop"].push_back(stop);
  }
  if (!endpoint.extras) return body;
  // vLLM and SGLang:
  body["repetition_penalty"] = 1.0;
  body["stop_token_ids"] = settings.format.stop_ids();
  body["return_token_ids"] = true;
  if (!settings.cache_salt.empty()) {
    body["cache_salt"] = settings.cache_salt;
    body["return_tokens_as_token_ids"] = true;  // Only vLLM.
  }
  // llama.cpp. With its prompt cache, a reply would depend on the requests before it.
  body["repeat_penalty"] = 1.0;
  body["cache_prompt"] = false;
  std::vector<std::string> marks = special_thought_marks(settings.format.tokenizer());
  // On the chat route, the server's own parser keeps what it needs of a tool call.
  if (!query.sample.conversation.empty() && endpoint.api != ServerApi::kChat) {
    add_all_new(marks, special_call_marks(settings.format.tokenizer()));
  }
  if (!marks.empty()) {
    body["skip_special_tokens"] = false;  // vLLM and SGLang
    body["preserved_tokens"] = marks;     // llama.cpp
  }
  return body;
}

// Returns whether the server will read these very ids.
bool put_as_prompt(ServerQuery& query, const std::vector<int>& ids, ServerApi api,
                   const Tokenizer& tokenizer) {
  if (api == ServerApi::kIds) {
    query.body["prompt"] = query.prompt = ids;
    return true;
  }
  // The server's tokenizer adds the BOS again.
  const std::vector<int>& prefix = tokenizer.prefix_ids();
  const auto start = std::mismatch(ids.begin(), ids.end(), prefix.begin(), prefix.end()).first;
  const std::string text =
      tokenizer.decode(std::span(start, ids.end()), SpecialTokens::kKeep, TextPosition::kStart);
  query.body["prompt"] = text;
  query.prompt = tokenizer.encode_with_prefix(TracedText(text));
  return query.prompt == ids;
}

// This and the next return the prompt that the server's template will be given.
PromptText put_conversation(ServerQuery& query, const Tokenizer& tokenizer) {
  query.body.update(parse_json(query.sample.conversation, "the conversation"));
  // Servers order, space and complete this JSON in ways of their own.
  const auto allow_for = [&](const Json& json) {
    if (!json.empty())
      query.tool_slack += static_cast<int>(tokenizer.encode(dump_json(json)).size() / 2);
  };
  allow_for(member(query.body, "tools"));
  for (const Json& message : query.body["messages"]) allow_for(member(message, "tool_calls"));
  return prompt_of_conversation(query.sample.conversation);
}

PromptText put_one_message(ServerQuery& query, const Sample& sample, const PromptFormat& format) {
  SampleText text = sample.text;
  if (query.thinking) text.answer_prefix.clear();
  const Script& script = sample.scripts[0];
  if (sample.scripts.size() > 1 || script.history()) {
    throw Error("api=chat cannot carry a probe of several turns; use api=ids or api=text");
  }
  const PromptIds ids = format.encode(
      {.context = text.context, .question = text.question, .answer_prefix = text.answer_prefix});
  if (ids.context != script.context() || ids.question != script.questions()[0]) {
    throw Error(
        "api=chat carries one whole user message, but this prompt has a system message or solved "
        "examples, was cut, or uses no chat template (see --chat on); use api=ids or api=text");
  }
  query.body["messages"].push_back({{"role", "user"}, {"content", text.context + text.question}});
  return {.context = text.context + text.question};
}

void put_answer_prefix(ServerQuery& query, PromptText& prompt, const Endpoint& endpoint,
                       const PromptFormat& format) {
  if (!query.thinking) query.prefill = query.sample.answer_prefix;
  if (query.prefill.empty()) return;
  if (endpoint.extras) {
    Json& body = query.body;
    prompt.answer_prefix = query.prefill;
    body["messages"].push_back({{"role", "assistant"}, {"content", query.prefill}});
    body["continue_final_message"] = true;
    body["add_generation_prompt"] = false;
  } else {
    // By OpenAI's specification, an assistant's message is a finished turn.
    query.max_new_tokens += static_cast<int>(format.tokenizer().encode(query.prefill).size());
    query.form.starts_in_thoughts = ends_in_thoughts(format.render(prompt), "");
    query.warnings.emplace_back("the answer prefix was left out, as extras=off cannot continue it");
  }
}

void put_as_messages(ServerQuery& query, const Sample& sample, const Endpoint& endpoint,
                     const QuerySettings& settings) {
  if (!settings.format.is_chat()) {
    throw Error("api=chat needs the model's chat template, and there is none or --chat is off");
  }
  query.warnings.emplace_back("the server made the prompt with its own chat template");
  const PromptFormat& format = settings.format;
  const bool is_alone = sample.text.conversation.empty();
  PromptText prompt = is_alone ? put_one_message(query, sample, format)
                               : put_conversation(query, format.tokenizer());
  put_answer_prefix(query, prompt, endpoint, format);
  const PromptIds seen = is_alone ? format.encode(prompt) : format.encode_whole(prompt);
  query.prompt = seen.context;
  query.prompt.insert(query.prompt.end(), seen.question.begin(), seen.question.end());
  // With a Mistral tokenizer, vLLM refuses any such keyword.
  if (endpoint.extras && settings.format.reads_thinking()) {
    query.body["chat_template_kwargs"]["enable_thinking"] = settings.thinking;
  }
}

}  // namespace

std::vector<ServerQuery> queries_of(const Sample& sample, const Endpoint& endpoint,
                                    const QuerySettings& settings, std::string_view place) {
  std::vector<ServerQuery> queries;
  try {
    for (const Script& script : sample.scripts) {
      for (const Turn& turn : script.turns()) {
        const std::vector<int> ids = prompt_of(turn);
        ServerQuery& query = queries.emplace_back();
        query.max_new_tokens = turn.step->max_tokens;
        query.sample = sample.text;
        query.form = reply_form(sample, settings.format.tokenizer());
        query.thinking = turn.step->thinking;
        if (query.thinking && !sample.text.answer_prefix.empty())
          query.warnings.emplace_back(
              "the answer prefix was left out, as it would follow the thoughts");
        query.body = decoding_request(query, endpoint, settings);
        if (endpoint.api == ServerApi::kChat) {
          put_as_messages(query, sample, endpoint, settings);
        } else if (!put_as_prompt(query, ids, endpoint.api, settings.format.tokenizer())) {
          query.warnings.emplace_back(
              "as text, the prompt splits into other tokens than a local run's");
        }
      }
    }
  } catch (const Error& error) {
    throw Error("endpoint {}, {}: {}", endpoint.name, place, error.what());
  }
  return queries;
}

ServerQuery query_after(std::span<const int> prompt, const Endpoint& endpoint,
                        const QuerySettings& settings) {
  ServerQuery query{.prompt = {prompt.begin(), prompt.end()}, .max_new_tokens = 1};
  query.body = decoding_request(query, endpoint, settings);
  query.body["prompt"] = query.prompt;
  return query;
}

std::optional<ServerQuery> continued(ServerQuery query, std::span<const int> start,
                                     size_t max_new_tokens, const Endpoint& endpoint,
                                     const Tokenizer& tokenizer) {
  std::vector<int> ids = query.prompt;
  ids.insert(ids.end(), start.begin(), start.end());
  if (!put_as_prompt(query, ids, endpoint.api, tokenizer)) return std::nullopt;
  query.max_new_tokens = static_cast<int>(max_new_tokens);
  query.body.erase("stop");
  // llama.cpp then reads only the new token, as it would in decoding.
  if (endpoint.extras) query.body["cache_prompt"] = true;
  return query;
}

std::string request_body(const ServerQuery& query, int listed, bool with_stop_strings) {
  Json body = query.body;
  body["max_tokens"] = query.max_new_tokens;
  if (listed > 0 && body.contains("messages")) {
    body["logprobs"] = true;
    body["top_logprobs"] = listed;
  } else if (listed > 0) {
    body["logprobs"] = listed;
  }
  if (!with_stop_strings) body.erase("stop");
  return dump_json(body);
}

std::string place_at(const Endpoint& endpoint, std::string_view place) {
  return fmt::format("endpoint {} ({}), {}", endpoint.name, route_url(endpoint), place);
}

std::string route_url(const Endpoint& endpoint) {
  return endpoint.url + (endpoint.api == ServerApi::kChat ? "/chat/completions" : "/completions");
}

}  // namespace kvstress
