// A sample as requests to an OpenAI-compatible server, and its replies, checked against them.
#pragma once

#include <string>
#include <string_view>

#include "common/json.h"
#include "evaluator/runners/server/api_key.h"
#include "evaluator/runners/server/top_lists.h"
#include "evaluator/settings/endpoint.h"
#include "tasks/reply.h"
#include "tokenizer/chat.h"

namespace kvstress {

// Longer lists of the most probable tokens would add little to a divergence, and much to a reply.
constexpr int kLongestList = 100;
// Of a probability that has underflowed in f32, for which each server has a number of its own.
constexpr double kLeastLogprob = -104;

// One request, and what its reply is checked against.
struct ServerQuery {
  Json body;                // Without the cap and the fields that ask for log-probabilities.
  std::vector<int> prompt;  // As the server should read it.
  int tool_slack = 0;       // What its own wording of tools may add to that count, or take away.
  int max_new_tokens = 0;
  int listed = 1;  // Of the most probable tokens at each place. llama.cpp takes 0 to mean none.
  std::string prefill;  // On the chat route: the start of the reply, which some servers send back.
  SampleText sample;
  ReplyForm form;
  std::optional<Thinking> thinking;
  std::vector<std::string> warnings;  // For the sample's record.
};

struct QuerySettings {
  const PromptFormat& format;
  std::string model;
  bool thinking = false;
  // If there is one, a server's prompt cache serves only other requests with the same.
  std::string cache_salt;
  Sampling sampling;
  int seed = 0;  // Of the server's draws.
};

// One for each turn of each request, in order. Each holds its whole prompt, since a server keeps
// nothing. It throws, naming `place`, if the endpoint's route cannot carry the sample.
std::vector<ServerQuery> queries_of(const Sample& sample, const Endpoint& endpoint,
                                    const QuerySettings& settings, std::string_view place);

// For the one token after these.
ServerQuery query_after(std::span<const int> prompt, const Endpoint& endpoint,
                        const QuerySettings& settings);

// A query to /completions, with a start of its reply in the prompt. None if that must travel as
// text, and would then split into other tokens.
std::optional<ServerQuery> continued(ServerQuery query, std::span<const int> start,
                                     size_t max_new_tokens, const Endpoint& endpoint,
                                     const Tokenizer& tokenizer);

// `listed` stands in for the query's own, which its server may have refused.
std::string request_body(const ServerQuery& query, int listed, bool with_stop_strings);

// Where the queries go.
std::string route_url(const Endpoint& endpoint);
// For errors: "endpoint full (http://host/v1/completions), uuid at length 2048, sample 3".
std::string place_at(const Endpoint& endpoint, std::string_view place);

struct ServerReply {
  Reply said;
  std::vector<int> ids;             // If the server gave them.
  std::optional<double> logprob;    // Summed over the tokens, if the server gave that of each.
  std::vector<ServerToken> tokens;  // If it gave either.
  std::optional<int> read;          // Its counts of tokens, if it gave them.
  std::optional<int> written;
  std::string model;  // As the server names it, if it does.
  bool is_from_llama_cpp = false;
  bool hit_cap = false;
  bool is_blank = false;
  std::vector<std::string> warnings;  // For the sample's record.
};

// Reads the body of a 2xx reply. It throws for all that must not be scored: a malformed reply, a
// prompt that was cut or added to, a reply that was filtered, aborted or ended early, and one that
// is the prompt or an error message.
ServerReply read_server_reply(std::string_view body, const ServerQuery& query,
                              const Endpoint& endpoint, const ApiKey& key);

// The tokens of a choice's `logprobs`, in any server's form. Nothing is made of a malformed one.
std::vector<ServerToken> tokens_in(const Json& logprobs);

// Null if `object` is no object or lacks it.
const Json& member(const Json& object, const char* name);

// The message in an error's body, or else the body. It may hold the key.
std::string error_message_in(std::string_view body);

// The ids in a reply from /models. None if it is anything else.
std::vector<std::string> models_in(std::string_view body);

}  // namespace kvstress
