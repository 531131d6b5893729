// One connection to an endpoint: a query goes out, with retries, and a checked reply comes back.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "datasets/net/http.h"
#include "evaluator/runners/server/protocol.h"
#include "evaluator/settings/config.h"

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

// Keeps a bounded number of requests under way at each endpoint. Its threads only talk to servers:
// samples are made, scored and journaled by the one thread that uses the pool.

// One sample at one endpoint.
struct ServerJob {
  std::string endpoint;
  int sample = 0;
  int cell = 0;
  std::string place;  // For messages.
  std::vector<ServerQuery> queries;
  std::vector<ServerReply> replies;  // The pool adds one for each query.
};

struct ServerNews {
  std::vector<ServerJob> finished;
  std::vector<std::string> notices;
  std::exception_ptr failure;  // The first. The pool has then stopped.
};

class ServerPool {
 public:
  explicit ServerPool(const RunConfig& config);
  ~ServerPool();

  const ApiKey& key(std::string_view endpoint) { return station(endpoint).access.key; }
  void submit(ServerJob job);
  // What has happened since the last call. It waits a moment if nothing has.
  ServerNews collect();
  // Abandons the jobs that are not finished.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;

  struct Station {
    ServerAccess access;
    std::deque<ServerJob> queue;
    // When one request must wait, all do: an overloaded server gets no new ones meanwhile.
    Clock::time_point quiet_until;
    int threads = 0;
  };

  Station& station(std::string_view endpoint);
  void work(Station& station);
  std::optional<ServerJob> next_job(Station& station);
  void keep_quiet(Station& station, double seconds);

  int concurrency_;
  std::list<Station> stations_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;  // Guards what follows, and the stations' queues and times.
  std::condition_variable changed_;
  ServerNews news_;
  bool stopped_ = false;
};

}  // namespace kvstress
