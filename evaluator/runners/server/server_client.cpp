#include "evaluator/runners/server/server_client.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

// The statuses with which servers turn down a field that they lack, or that a flag has shut off.
bool may_reject_a_field(const HttpReply& reply) {
  return reply.fault == HttpReply::Fault::kNone &&
         holds(std::vector{400, 403, 422, 500, 501}, reply.status);
}

// vLLM, Ollama and OpenAI's chat route list up to 20 tokens, and OpenAI's /completions up to 5.
int shorter_list(int listed) { return listed > 20 ? 20 : listed > 5 ? 5 : listed > 1 ? 1 : 0; }

constexpr size_t kBytesPerListedToken = 256;

std::string hint_for_rejection(const std::string& words, const Endpoint& endpoint) {
  const std::string lower = ascii_lower(words);
  const auto says = [&](std::string_view part) { return lower.find(part) != std::string::npos; };
  if (says("completionrequest.prompt")) {
    return "\nOllama takes no token ids, and puts a text into its chat template once more, so it "
           "needs the endpoint's key api=chat";
  }
  if (says("context") || says("too long")) {
    return "\nGive the server a longer context, or use shorter prompts";
  }
  if (says("tool")) return "\nOn /completions, with api=ids, a server need not know of tools";
  std::string hint;
  if (endpoint.api == ServerApi::kIds) {
    hint += "\nA server that takes no token ids needs the endpoint's key api=text or api=chat";
  }
  if (endpoint.extras) hint += "\nA server that takes only OpenAI's fields needs extras=off";
  return hint;
}

}  // namespace

ServerReply ServerClient::ask(const ServerQuery& query, std::string_view place) {
  const Endpoint& endpoint = access_.endpoint;
  access_.await_turn();
  int listed = std::min(query.listed, longest_list_);
  HttpReply reply = post(query, listed, place);
  while (listed > known_list_ && may_reject_a_field(reply)) {
    listed = longest_list_ = shorter_list(listed);
    reply = post(query, listed, place);
  }
  known_list_ = std::max(known_list_, listed);
  ServerReply read = within(place_at(endpoint, place), [&] {
    if (!reply.ok()) throw Error("{}", explain(reply));
    return read_server_reply(reply.body, query, endpoint, access_.key);
  });
  is_llama_cpp_ = read.is_from_llama_cpp;
  // The model thinks unasked, and a stop string may be what ended its thoughts.
  if (read.said.ends_in_thoughts && !read.hit_cap && query.body.contains("stop") &&
      std::exchange(sends_stop_strings_, false)) {
    return ask(query, place);
  }
  return read;
}

HttpReply ServerClient::post(const ServerQuery& query, int listed, std::string_view place) {
  const std::string url = route_url(access_.endpoint);
  const std::string body = request_body(query, listed, sends_stop_strings_);
  const size_t places =
      query.max_new_tokens + (query.body.contains("echo") ? query.prompt.size() : 0);
  const size_t max_bytes = kMaxServerReplyBytes + places * (listed + 1) * kBytesPerListedToken;
  Retries retries(http_, fmt::format("endpoint {}, {}", access_.endpoint.name, place));
  HttpReply reply = send(url, body, max_bytes);
  while (retries.wait_after(reply)) reply = send(url, body, max_bytes);
  return reply;
}

HttpReply ServerClient::send(const std::string& url, const std::string& body, size_t max_bytes) {
  // A redirect would take the prompt and the key to where the user did not send them.
  HttpRequest request{.url = url,
                      .json = body,
                      .follows_redirects = false,
                      .max_body_bytes = max_bytes,
                      .deadline_seconds = access_.timeout_seconds,
                      .is_cancelled = access_.is_cancelled};
  const ApiKey& key = access_.key;
  if (!key.empty()) request.headers.push_back(key.header());
  HttpReply reply = http_.send(request);
  if (reply.ok()) return reply;
  // All that a message may quote.
  reply.body = key.hide_in_message(error_message_in(reply.body));
  reply.cause = key.hide_in_message(reply.cause);
  reply.headers.erase("x-error-message");
  reply.headers.erase("x-error-code");
  return reply;
}

std::string ServerClient::explain(const HttpReply& reply) {
  const Endpoint& endpoint = access_.endpoint;
  const ApiKey& key = access_.key;
  std::string words = reply.describe();
  if (reply.fault == HttpReply::Fault::kBroken && reply.timed_out) {
    return words + "\nRaise --timeout, or lower --concurrency";
  }
  if (reply.fault != HttpReply::Fault::kNone) return words;
  if (!reply.redirect.empty()) {
    return fmt::format("HTTP {}, a redirect, which is not followed; give the final address",
                       reply.status);
  }
  if (reply.status == 401 || reply.status == 403) {
    if (!key.empty()) return words + "\nThe key came from " + key.variable();
    return fmt::format(
        "{}\nNo key was sent{} Put it in KVSTRESS_API_KEY and type --endpoint {}=URL, or name "
        "its variable, as in --endpoint {}:key-env=OPENAI_API_KEY=URL",
        words, endpoint.is_typed ? "." : ", since a file named this endpoint.", endpoint.name,
        endpoint.name);
  }
  if (reply.status == 404 || reply.status == 405) {
    const HttpReply listing = send(endpoint.url + "/models", "");
    const std::string models = listing.ok() ? join(models_in(listing.body), ", ") : "";
    // Then the route exists.
    const bool lacks_model = ascii_lower(reply.body).find("model") != std::string::npos;
    if (models.empty()) {
      return words + (lacks_model ? "" : "\nCheck the URL, which usually ends in /v1");
    }
    return fmt::format(
        "{}\nIt serves: {}. Name one as in --endpoint {}:model=NAME=URL{}", words,
        server_text(key.hide_in_message(models)), endpoint.name,
        endpoint.api == ServerApi::kChat ? "" : ". If it has only the chat route, add :api=chat");
  }
  if (reply.status != 400 && reply.status != 422) return words;
  return words + hint_for_rejection(words, endpoint);
}

}  // namespace kvstress
