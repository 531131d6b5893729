// An HTTP server on the loopback interface, inside the test program, that misbehaves on request.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "datasets/download_settings.h"
#include "tests/support/support.h"

namespace kvstress::test {

struct Request {
  std::string method;
  std::string path;  // As sent, without the query.
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // Names in lower case.
  std::string body;

  std::string header(const std::string& name) const;
};

struct Response {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  std::optional<size_t> cut_after;  // Sends only this much of the body.
  bool stall = false;               // Then stays silent until the client leaves.
  bool announce_length = true;
  int delay_ms = 0;  // Before anything is sent. Other requests are served meanwhile.
};

using Handler = std::function<Response(const Request&)>;

// Serves one request on each connection. The handler is called for one at a time.
class LocalServer {
 public:
  explicit LocalServer(Handler handler);
  ~LocalServer();

  std::string url() const;
  std::vector<Request> requests() const;
  size_t count(std::string_view method) const;
  // The most requests that have waited for their replies at one time.
  int most_waiting() const;
  // Afterwards the port refuses connections.
  void stop();

 private:
  void serve(int connection);

  Handler handler_;
  int socket_;
  int port_ = 0;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  int waiting_ = 0;
  int most_waiting_ = 0;
  std::thread thread_;
};

// The whole content, or the part that a Range header asks for.
Response serve_bytes(const Request& request, const std::string& content);

// Settings with caches of their own, whose waits take no time. Both services are at `url`.
struct Downloads {
  explicit Downloads(const std::string& url);

  TempDir home;
  DownloadSettings settings;
  std::vector<double> waits;
  std::string notices;
};

std::string random_bytes(size_t count, uint64_t seed);

}  // namespace kvstress::test
