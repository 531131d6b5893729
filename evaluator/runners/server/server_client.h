// One connection to an endpoint: a query goes out, with retries, and a checked reply comes back.
#pragma once

#include "datasets/net/http.h"
#include "evaluator/runners/server/replies.h"

namespace kvstress {

constexpr size_t kMaxServerReplyBytes = size_t{8} << 20;

// What an endpoint's connections share. `network` has the retries, and hears of them.
struct ServerAccess {
  Endpoint endpoint;
  ApiKey key;
  DownloadSettings network;
  double timeout_seconds = 0;
  std::function<bool()> is_cancelled;
};

class ServerClient {
 public:
  explicit ServerClient(const ServerAccess& access)
      : access_(access), http_(access.network, /*with_token=*/false) {}

  // Its errors and notices name the endpoint and `place`, and never hold the key.
  ServerReply ask(const ServerQuery& query, std::string_view place);

 private:
  HttpReply post(const ServerQuery& query, std::string_view place);
  HttpReply send(const std::string& url, const std::string& body);
  std::string explain(const HttpReply& reply);

  const ServerAccess& access_;
  HttpClient http_;
  OptionalFields fields_;
  bool has_been_answered_ = false;
};

}  // namespace kvstress
