// A sample as requests to an OpenAI-compatible server.
#pragma once

#include "evaluator/settings/endpoint.h"
#include "tasks/reply.h"
#include "tokenizer/chat.h"

namespace kvstress {

// One request, and what its reply is checked against.
struct ServerQuery {
  std::string body;  // JSON.
  int prompt_tokens = 0;
  int max_new_tokens = 0;
  std::string prefill;  // On the chat route: the start of the reply, which some servers send back.
  SampleText sample;
  ReplyForm form;
  std::vector<std::string> warnings;  // For the sample's record.
};

struct QuerySettings {
  const PromptFormat& format;
  std::string model;
  bool thinking = false;
};

// One for each turn of each request, in order. Each holds its whole prompt, since a server keeps
// nothing. It throws, naming `place`, if the endpoint's route cannot carry the sample.
std::vector<ServerQuery> queries_of(const Sample& sample, const Endpoint& endpoint,
                                    const QuerySettings& settings, std::string_view place);

// What a query asks for unless its server has shown that it should not.
struct OptionalFields {
  bool logprobs = true;
  bool stop_strings = true;
};
std::string request_body(const ServerQuery& query, OptionalFields fields);
bool has_stop_strings(const ServerQuery& query);

// Where the queries go.
std::string route_url(const Endpoint& endpoint);

}  // namespace kvstress
