// What a server sent back, checked against what was asked.
#pragma once

#include "evaluator/runners/server/api_key.h"
#include "evaluator/runners/server/queries.h"

namespace kvstress {

struct ServerReply {
  Reply said;
  std::vector<int> ids;           // If the server gave them.
  std::optional<double> logprob;  // Summed over the tokens, if the server gave that of each.
  std::string model;              // As the server names it, if it does.
  bool hit_cap = false;
  std::vector<std::string> warnings;  // For the sample's record.
};

// Reads the body of a 2xx reply. It throws for all that must not be scored: a malformed reply, a
// prompt that was cut or added to, a reply that was filtered, aborted or ended early, and one that
// is the prompt or an error message.
ServerReply read_server_reply(std::string_view body, const ServerQuery& query,
                              const Endpoint& endpoint, const ApiKey& key);

// The message in an error's body, or else the body. It may hold the key.
std::string error_message_in(std::string_view body);

// The ids in a reply from /models. None if it is anything else.
std::vector<std::string> models_in(std::string_view body);

}  // namespace kvstress
