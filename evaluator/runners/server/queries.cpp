#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "evaluator/runners/server/protocol.h"
#include "tokenizer/traced_text.h"

namespace kvstress {
namespace {

constexpr size_t kMessagePieceBytes = 8;
constexpr size_t kOutputPieceBytes = 16;

// OpenAI's limit. Stop strings only save the server work: the reply is cut here anyway.
constexpr size_t kMaxStopStrings = 4;

// All that the model has read when it begins the turn's reply.
std::vector<int> prompt_of(const Turn& turn) {
  if (!turn.follows_reply()) return turn.prompt();
  throw Error(
      "a server cannot be made to write its own gap and go on from those very tokens; use "
      "mode=forced");
}

// Greedy decoding, spelt out: a server takes what is left unsaid from its own flags or from the
// model's generation_config.json, and a penalty there changes even a reply at temperature 0.
Json greedy_request(const ServerQuery& query, const Endpoint& endpoint,
                    const QuerySettings& settings) {
  Json body;
  body["model"] = settings.model;
  body["max_tokens"] = query.max_new_tokens;
  body["temperature"] = 0;
  body["top_p"] = 1;
  body["frequency_penalty"] = 0;
  body["presence_penalty"] = 0;
  body["stream"] = false;
  // Only the chosen tokens' are read, but llama.cpp and Ollama take 0 alternatives to mean none.
  if (endpoint.api == ServerApi::kChat) {
    body["logprobs"] = true;
    body["top_logprobs"] = 1;
  } else {
    body["logprobs"] = 1;
  }
  // A server would also stop inside the thoughts.
  const bool thinks = settings.thinking || query.form.starts_in_thoughts;
  for (const std::string& stop : query.form.stop_strings) {
    if (!thinks && body["stop"].size() < kMaxStopStrings) body["stop"].push_back(stop);
  }
  if (!endpoint.extras) return body;
  // vLLM and SGLang:
  body["repetition_penalty"] = 1.0;
  body["stop_token_ids"] = settings.format.stop_ids();
  body["return_token_ids"] = true;
  // llama.cpp. With its prompt cache, a reply would depend on the requests before it.
  body["repeat_penalty"] = 1.0;
  body["cache_prompt"] = false;
  if (const auto marks = special_thought_marks(settings.format.tokenizer()); !marks.empty()) {
    body["skip_special_tokens"] = false;  // vLLM and SGLang
    body["preserved_tokens"] = marks;     // llama.cpp
  }
  return body;
}

void put_as_text(Json& body, ServerQuery& query, const std::vector<int>& ids,
                 const Tokenizer& tokenizer) {
  // The server's tokenizer adds the BOS again.
  const std::vector<int>& prefix = tokenizer.prefix_ids();
  const auto start = std::mismatch(ids.begin(), ids.end(), prefix.begin(), prefix.end()).first;
  const std::string text =
      tokenizer.decode(std::span(start, ids.end()), SpecialTokens::kKeep, TextPosition::kStart);
  const std::vector<int> seen = tokenizer.encode_with_prefix(TracedText(text));
  body["prompt"] = text;
  query.prompt_tokens = static_cast<int>(seen.size());
  if (seen != ids) {
    query.warnings.emplace_back("as text, the prompt splits into other tokens than a local run's");
  }
}

void put_as_messages(Json& body, ServerQuery& query, const Sample& sample, const Endpoint& endpoint,
                     const QuerySettings& settings) {
  const SampleText& text = sample.text;
  const Script& script = sample.scripts[0];
  if (!settings.format.is_chat()) {
    throw Error("api=chat needs the model's chat template, and there is none or --chat is off");
  }
  if (sample.scripts.size() > 1 || script.history()) {
    throw Error("api=chat cannot carry a probe of several turns; use api=ids or api=text");
  }
  const PromptIds ids = settings.format.encode(
      {.context = text.context, .question = text.question, .answer_prefix = text.answer_prefix});
  if (ids.context != script.context() || ids.question != script.questions()[0]) {
    throw Error(
        "api=chat carries one whole user message, but this prompt has a system message or solved "
        "examples, was cut, or uses no chat template (see --chat on); use api=ids or api=text");
  }
  const auto add = [&](const char* role, const std::string& content) {
    Json& message = body["messages"].emplace_back();
    message["role"] = role;
    message["content"] = content;
  };
  add("user", text.context + text.question);
  const PromptIds seen = settings.format.encode(
      {.context = text.context + text.question, .answer_prefix = text.answer_prefix});
  query.prompt_tokens = static_cast<int>(seen.context.size() + seen.question.size());
  query.prefill = text.answer_prefix;
  query.warnings.emplace_back("the server made the prompt with its own chat template");
  if (!query.prefill.empty()) add("assistant", query.prefill);
  if (!endpoint.extras) return;
  body["chat_template_kwargs"]["enable_thinking"] = settings.thinking;
  if (query.prefill.empty()) return;
  body["continue_final_message"] = true;
  body["add_generation_prompt"] = false;
}

}  // namespace

ApiKey::ApiKey(const Endpoint& endpoint)
    : variable_(endpoint.key_variable.empty() ? "KVSTRESS_API_KEY" : endpoint.key_variable) {
  if (!endpoint.is_typed) return;
  const char* value = std::getenv(variable_.c_str());
  if (value == nullptr && !endpoint.key_variable.empty()) {
    // The name is not repeated: it may be the key itself.
    throw Error("endpoint {}: the environment variable that its key-env names is not set",
                endpoint.name);
  }
  if (value != nullptr) key_ = trim(value);
  if (std::ranges::any_of(key_, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw Error("{} must hold one key, in ASCII and with no spaces or line breaks in it",
                variable_);
  }
}

std::string ApiKey::hide_in_message(std::string_view text) const {
  return hide(text, kMessagePieceBytes);
}

std::string ApiKey::hide_in_output(std::string_view text) const {
  return key_.size() < kMessagePieceBytes ? std::string(text) : hide(text, kOutputPieceBytes);
}

std::string ApiKey::hide(std::string_view text, size_t piece_bytes) const {
  if (key_.empty()) return std::string(text);
  const size_t size = std::min(piece_bytes, key_.size());
  std::set<std::string_view> pieces;
  for (size_t at = 0; at + size <= key_.size(); ++at) {
    pieces.insert(std::string_view(key_).substr(at, size));
  }
  std::string shown;
  size_t hidden_until = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (pieces.contains(text.substr(at, size))) {
      if (at >= hidden_until) shown += "***";
      hidden_until = at + size;
    } else if (at >= hidden_until) {
      shown += text[at];
    }
  }
  return shown;
}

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
        Json body = greedy_request(query, endpoint, settings);
        if (endpoint.api == ServerApi::kChat) {
          put_as_messages(body, query, sample, endpoint, settings);
        } else if (endpoint.api == ServerApi::kText) {
          put_as_text(body, query, ids, settings.format.tokenizer());
        } else {
          body["prompt"] = ids;
          query.prompt_tokens = static_cast<int>(ids.size());
        }
        query.body = dump_json(body);
      }
    }
  } catch (const Error& error) {
    throw Error("endpoint {}, {}: {}", endpoint.name, place, error.what());
  }
  return queries;
}

std::string request_body(const ServerQuery& query, OptionalFields fields) {
  Json body = parse_json(query.body, "the request");
  if (!fields.logprobs) {
    body.erase("logprobs");
    body.erase("top_logprobs");
  }
  if (!fields.stop_strings) body.erase("stop");
  return dump_json(body);
}

bool has_stop_strings(const ServerQuery& query) {
  return parse_json(query.body, "the request").contains("stop");
}

std::string route_url(const Endpoint& endpoint) {
  return endpoint.url + (endpoint.api == ServerApi::kChat ? "/chat/completions" : "/completions");
}

}  // namespace kvstress
