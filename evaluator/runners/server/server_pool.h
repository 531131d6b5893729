// Keeps a bounded number of requests under way at each endpoint. Its threads only talk to servers:
// samples are made, scored and journaled by the one thread that uses the pool.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "evaluator/runners/server/server_client.h"
#include "evaluator/settings/config.h"

namespace kvstress {

// Requests to one endpoint, one after another.
struct ServerJob {
  std::string endpoint;
  std::function<void(ServerClient&)> ask;  // For one of the pool's threads,
  std::function<void()> take;              // and then for the one that uses the pool.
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
