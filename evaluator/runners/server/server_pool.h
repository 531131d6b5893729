// Keeps a bounded number of requests under way at each endpoint. Its threads only talk to servers:
// samples are made, scored and journaled by the one thread that uses the pool.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "evaluator/runners/server/server_client.h"
#include "evaluator/settings/config.h"

namespace kvstress {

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
