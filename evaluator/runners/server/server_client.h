// One connection to an endpoint: a query goes out, with retries, and a checked reply comes back.
#pragma once

#include "datasets/net/http.h"
#include "evaluator/runners/server/protocol.h"

namespace kvstress {

constexpr size_t kMaxServerReplyBytes = size_t{8} << 20;

// What an endpoint's connections share. `network` has the retries, and hears of them.
struct ServerAccess {
  Endpoint endpoint;
  ApiKey key;
  DownloadSettings network;
  double timeout_seconds = 0;
  std::function<bool()> is_cancelled;
  std::function<void()> await_turn;  // Returns when the server may be asked again.
};

class ServerClient {
 public:
  explicit ServerClient(const ServerAccess& access)
      : access_(access), http_(access.network, /*with_token=*/false) {}

  // Its errors and notices name the endpoint and `place`, and never hold the key.
  ServerReply ask(const ServerQuery& query, std::string_view place);

  const Endpoint& endpoint() const { return access_.endpoint; }
  // Not known before its first reply.
  std::optional<bool> is_llama_cpp() const { return is_llama_cpp_; }

 private:
  HttpReply post(const ServerQuery& query, int listed, std::string_view place);
  HttpReply send(const std::string& url, const std::string& body,
                 size_t max_bytes = kMaxServerReplyBytes);
  std::string explain(const HttpReply& reply);

  const ServerAccess& access_;
  HttpClient http_;
  // The longest list of the most probable tokens that the server has taken, and that it may take.
  int known_list_ = 0;
  int longest_list_ = INT32_MAX;
  bool sends_stop_strings_ = true;
  std::optional<bool> is_llama_cpp_;
};

}  // namespace kvstress
